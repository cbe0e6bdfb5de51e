"""`python -m tuner`: sweep a GEMM's configs and write the report."""

import gc
import sys
from argparse import _ActionsContainer
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cute_gemm.cli import Once, Parser, exit_status
from cute_gemm.problem import ACCUMULATORS, DTYPES, LAYOUTS, OPS, Problem, parse_extents
from tuner import defaults
from tuner.bench.cases import ALL_FUSED, FUSED, GROUPS, USUAL, read_groups
from tuner.job import tune, tune_file


def add_storage_options(parser: _ActionsContainer) -> None:
    parser.add_argument(
        "--layout",
        default=Problem.layout,
        type=str.upper,
        choices=LAYOUTS,
        help="TN has K contiguous in A and B, as in F.linear; TT is two contiguous tensors; default: %(default)s",
    )
    parser.add_argument("--batch", default=1, type=int, metavar="N", help="products a launch; default: %(default)s")
    parser.add_argument(
        "--op",
        default=Problem.op,
        type=str.lower,
        choices=OPS,
        help="a plain product, one by NF4 weights, or a fused one; default: %(default)s",
    )


def make_parser() -> Parser:
    parser = Parser(
        prog="python -m tuner",
        description="Builds CuTe GEMM configs, checks and times them against cuBLAS, and writes a report. "
        "The same command again resumes. Without a GPU it reports what the compiler and the bank model know.",
        epilog="`python -m tuner bench` tunes and times a set of shapes beside cuBLAS. "
        "`python -m tuner report DIR` rebuilds a report. "
        "`python -m tuner accumulator` measures fp16 against fp32 sums.",
    )
    problem = parser.add_argument_group("problem")
    shapes = problem.add_mutually_exclusive_group()
    shapes.add_argument("--shape", action=Once, metavar="MxNxK", help=f"default: {defaults.SHAPE}")
    shapes.add_argument(
        "--shapes",
        action=Once,
        type=Path,
        metavar="FILE",
        help="a CSV with m, n, k and optionally batch, dtype, layout, op and name",
    )
    problem.add_argument("--dtype", default="fp16", type=str.lower, choices=DTYPES, help="default: %(default)s")
    add_storage_options(problem)

    space = parser.add_argument_group(
        "search space",
        "Each option narrows the search and the one-factor rows, and leaves out the families that lack it.",
    )
    space.add_argument(
        "--family",
        action=Once,
        metavar="NAME",
        help="such as multistage, hopper or tiny; default: all that suit",
    )
    for option, metavar, description in (
        ("--stages", "3..5", "ranges or counts"),
        ("--tile", "MxNxK", "block tiles"),
        ("--warps", "MxN", "warps along M and N"),
        ("--permutation", "MxNxK", "sizes such as 32x32x16, or an order of N such as '(2,4,4):(1,8,2)'"),
        ("--swizzle", "B,M,S", "for A and B, on element offsets; B = 0 or none means no swizzle"),
        ("--swizzle-b", "B,M,S", "for B alone"),
        ("--swizzle-c", "B,M,S", "for the epilogue; direct stores from registers"),
        ("--warpgroups", "NAME", "single, cooperative or pingpong, each also with _swapped"),
        ("--cluster", "MxNxK", "blocks that multicast along M and N, or that split K"),
        ("--split", "N", "parts of K"),
    ):
        space.add_argument(option, default=[], nargs="+", action="extend", metavar=metavar, help=description)
    space.add_argument(
        "--accumulator", default="fp32", type=str.lower, choices=ACCUMULATORS, help="default: %(default)s"
    )

    run = parser.add_argument_group("run")
    run.add_argument("--quick", action="store_true", help="seek only the winner, in seconds")
    run.add_argument("--exhaustive", action="store_true", help="try every sensible config: some hundreds")
    run.add_argument(
        "--trials",
        type=int,
        metavar="N",
        help=f"distinct configs to search; default: {defaults.TRIALS}, or {defaults.TRIALS_WITHOUT_GPU} without a GPU. "
        f"With --quick, kernels to build; default: {defaults.QUICK_KERNELS}",
    )
    run.add_argument("--arch", metavar="sm_90", help="what to compile for when no such GPU is here; default: sm_90")
    run.add_argument("--out", default=defaults.OUT, type=Path, metavar="DIR", help="default: %(default)s")
    run.add_argument("--seed", default=0, type=int, metavar="N", help="of the search; default: %(default)s")
    run.add_argument("--counters", action="store_true", help="also count wavefronts with Nsight Compute")
    run.add_argument("--fresh", action="store_true", help="measure anew; the old journal is set aside")
    run.add_argument("--devices", metavar="0,1", help="GPUs of one model, each with a timing worker; default: 0")
    run.add_argument("--storage", metavar="URL", help="a database, to share one study among machines")
    return parser


def accumulator(arguments: Sequence[str]) -> int:
    parser = Parser(prog="python -m tuner accumulator", description="Measures fp16 against fp32 sums as K grows.")
    parser.add_argument("--out", default=defaults.OUT, type=Path, metavar="DIR", help="default: %(default)s")
    out = parser.parse_args(arguments).out

    from tuner.accumulator import compare_accumulators

    print(f"Report: {compare_accumulators(out)}")
    return 0


def bench(arguments: Sequence[str]) -> int:
    parser = Parser(prog="python -m tuner bench", description="Tunes each case briefly, and times it beside its peers.")
    parser.add_argument(
        "groups",
        nargs="*",
        metavar="GROUP",
        help=f"{', '.join(GROUPS)}; {ALL_FUSED} stands for {FUSED[0]} to {FUSED[-1]}; "
        f"default without --shape: {USUAL[0]} to {USUAL[-1]}",
    )
    parser.add_argument("--shape", default=[], nargs="+", action="extend", metavar="MxNxK", help="cases of your own")
    add_storage_options(parser)
    parser.add_argument("--dtype", default="bf16", type=str.lower, choices=DTYPES, help="default: %(default)s")
    parser.add_argument(
        "--trials", default=defaults.BENCH_KERNELS, type=int, metavar="N", help="kernels a case; default: %(default)s"
    )
    parser.add_argument("--out", default=defaults.OUT, type=Path, metavar="DIR", help="default: %(default)s")
    parser.add_argument("--recorded", type=Path, metavar="DIR", help="for tuning: an earlier run's exhaustive sweeps")
    options = parser.parse_args(arguments)
    groups = read_groups(options.groups, options.shape, options.dtype, options.layout, options.batch, options.op)

    from tuner.bench.report import summary
    from tuner.bench.run import benchmark

    result = benchmark(groups, options.dtype, options.trials, options.out, options.recorded)
    print(summary(result))
    return 0 if result.sound else 1


def report(arguments: Sequence[str]) -> int:
    parser = Parser(prog="python -m tuner report", description="Rebuilds a report from its results. Needs no GPU.")
    parser.add_argument("folder", type=Path, metavar="DIR", help="of a sweep's report, or of a summary of --shapes")
    folder = parser.parse_args(arguments).folder

    from tuner.report.rebuild import rebuild

    rebuild(folder)
    print(f"Report: {folder / 'report.md'}")
    return 0


def sweep(arguments: Sequence[str]) -> int:
    """The report's modules are imported last, since the workers should start first."""
    options = vars(make_parser().parse_args(arguments))
    shape, path = options.pop("shape"), options.pop("shapes")
    if path:
        outcome = tune_file(path, **options)
        from tuner.report.shapes import standing

        print(f"{standing(outcome)}\nSummary: {outcome.folder / 'report.md'}")
        return 0 if outcome.sound else 1

    m, n, k = parse_extents(defaults.SHAPE if shape is None else shape, "MxNxK")
    result = tune(Problem(m, n, k, *map(options.pop, ("dtype", "layout", "batch", "op"))), **options)
    from tuner.report.answer import summary

    print(summary(result))
    return 0 if result.sound else 1


def main(arguments: Sequence[str]) -> int:
    for command in (accumulator, bench, report):
        if arguments and arguments[0] == command.__name__:
            return exit_status("tuner", partial(command, arguments[1:]))
    return exit_status("tuner", lambda: sweep(arguments))


if __name__ == "__main__":
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    status = main(sys.argv[1:])
    gc.freeze()  # or leaving would sweep them all once more
    sys.exit(status)
