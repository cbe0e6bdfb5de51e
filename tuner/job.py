"""`tune` and `tune_file`. Each starts its workers first, and imports the rest of the tuner while they load."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cute_gemm.errors import UsageError
from cute_gemm.problem import Problem
from tuner import defaults
from tuner.crew import Crew, parse_devices
from tuner.shapes import read_shapes

if TYPE_CHECKING:
    from tuner.result import Result
    from tuner.summary import Summary
    from tuner.workshop import Workshop

Devices = int | str | Iterable[int] | None


def tune(problem: Problem, *, devices: Devices = None, **options: Any) -> "Result":
    """Does what `python -m tuner` does, and takes its options. A faster winner becomes `matmul`'s choice.

    `options` are those of `tuner.options.read_options`, such as `quick=True`, `stages=range(3, 6)` or `out="reports"`.
    """
    if not isinstance(problem, Problem):
        raise UsageError(f"problem must be a cute_gemm.Problem, such as Problem(4096, 4096, 1024); not {problem!r}")
    with _workshop(devices, options) as workshop:
        order = workshop.accept(problem)
        from tuner.course import run_course

        return run_course(workshop, order)


def tune_file(
    path: str | Path,
    dtype: str = "fp16",
    layout: str = "TN",
    batch: int = 1,
    devices: Devices = None,
    op: str = "matmul",
    **options: Any,
) -> "Summary":
    """Does what `python -m tuner --shapes` does. `dtype`, `layout`, `batch` and `op` stand in for empty cells."""
    usual = Problem(16, 16, 16, dtype, layout, batch, op)  # sizes that every op takes
    rows = read_shapes(Path(path), usual)
    with _workshop(devices, options) as workshop:
        from tuner.many import tune_rows

        return tune_rows(workshop, Path(path), rows, usual)


@contextmanager
def _workshop(devices: Devices, options: dict[str, Any]) -> Iterator["Workshop"]:
    with closing(Crew((0,) if devices is None else parse_devices(devices))) as crew:
        crew.start(defaults.QUICK_KERNELS if options.get("quick") else None)
        from tuner.options import read_options
        from tuner.workshop import Workshop

        with Workshop(crew, read_options(**options), needs_gpu=devices is not None) as workshop:
            yield workshop
