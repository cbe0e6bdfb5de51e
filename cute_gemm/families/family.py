"""What the tuner and the torch functions may ask of a kernel family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from cute_gemm.families.rules import covering_tiles
from cute_gemm.problem import ELEMENTWISE, FP8
from cute_gemm.runtime.arguments import Entry

if TYPE_CHECKING:
    from cute_gemm.families.space import Space
    from cute_gemm.families.stock import Stock
    from cute_gemm.layout.banks import SharedAccess
    from cute_gemm.problem import Form, Problem
    from cute_gemm.runtime.arguments import Launch, Operands
    from cute_gemm.runtime.gpu import Gpu


class Config(ABC):
    """The base of a frozen dataclass that chooses every parameter of one family."""

    family: ClassVar[str]
    tile: tuple[int, int, int]
    accumulator: str = "fp32"

    @property
    @abstractmethod
    def name(self) -> str:
        """Starts with the family's name and an underscore, and parses back to this config."""

    def __str__(self) -> str:
        return self.name

    @property
    @abstractmethod
    def knobs(self) -> dict[str, str | int]:
        """The parameters, as optuna and `trials.csv` see them."""

    @property
    @abstractmethod
    def threads(self) -> int: ...

    @property
    @abstractmethod
    def shared_bytes(self) -> int: ...

    @property
    def entries(self) -> tuple[Entry, ...]:
        """The kernels that one product launches, the main one first."""
        return (Entry(self.threads, self.shared_bytes),)

    def tile_count(self, problem: Problem) -> int:
        return covering_tiles(problem, *self.tile[:2])

    def workspace_bytes(self, problem: Problem) -> int:
        return 0

    @abstractmethod
    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        """Why this config cannot be compiled for `form` and `gpu`, or None."""


@dataclass(frozen=True)
class Family[C: Config]:
    name: str
    parse: Callable[[str], C]
    options: tuple[str, ...]  # the fields of Space that mean something to it
    # The most promising first. A choice of the user's that cannot run comes too, to be refused with its reason.
    candidates: Callable[[Problem, Gpu, Space], Iterator[C]]
    # In the same way, but only the conflict-free ones that may win: some hundreds at most.
    sensible: Callable[[Problem, Gpu, Space], Iterator[C]]
    # For each factor, the configs that differ from the given one in that factor alone, and itself.
    variations: Callable[[C, Problem, Gpu, Space], dict[str, list[C]]]
    # The same kernels whatever M is, estimated for each of the given Ms. None where it has none to offer.
    stock: Callable[[Problem, Gpu, Sequence[int]], Stock | None]
    estimate_us: Callable[[C, Problem, Gpu], float]
    shared_accesses: Callable[[C, Problem], list[SharedAccess]]
    source: Callable[[C, Form, Gpu], str]
    # The last argument is the number of blocks that the device holds at once.
    launch: Callable[[C, Problem, Form, Operands, int], Launch]
    # For `export`, which only the plain product has: the config in CuTe's usual terms, and the kernel's host side.
    declarations: Callable[[C, Form], str] | None = None
    launcher: Callable[[C, Form], str] | None = None
    op: str = "matmul"  # what its main loop is for

    def serves(self, op: str) -> bool:
        return op == self.op or (self.op == "matmul" and op != FP8)

    def needs_copy(self, op: str) -> bool:
        """Whether another kernel must do the op's own part: dequantise B, normalise A, or gate the product."""
        return op != self.op and op not in ELEMENTWISE

    def own_part(self, problem: Problem) -> Problem:
        return problem.dense if self.needs_copy(problem.op) else problem
