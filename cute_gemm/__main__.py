"""`python -m cute_gemm`: the study commands, export, nf4 and doctor. Each imports only what it needs."""

import json
import signal
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from cute_gemm.cli import Once, Parser, exit_status
from cute_gemm.errors import UsageError
from cute_gemm.layout.mma import TiledMma
from cute_gemm.layout.notation import parse_layout, parse_tiler
from cute_gemm.layout.swizzle import NO_SWIZZLE, Swizzle
from cute_gemm.problem import DTYPES, GROUP, LAYOUTS, Form, parse_extents
from cute_gemm.study.accumulator import DEPTHS, explain_accumulator
from cute_gemm.study.answer import Answer
from cute_gemm.study.permutation import explain_permutation
from cute_gemm.study.shared_tile import ACCESS_BYTES, DTYPE_BYTES, MATRIX_ACCESSES, SharedTile, own_access, usual_access
from cute_gemm.study.swizzles import explain_swizzles

PICTURE_FORMATS = (".png", ".svg", ".pdf")
MAX_LAUNCHES = 100_000


def swizzle(options: Namespace) -> Answer:
    if options.layout is None:
        tile, given = SharedTile.of_rows(options.cols, options.rows, options.pad or 0, options.dtype), None
    elif options.rows or options.pad:
        raise UsageError("--rows and --pad go with --cols; a --layout has its own")
    else:
        tile, given = SharedTile.parse(options.layout, options.dtype)
    if options.swizzle is not None:
        given = Swizzle.parse(options.swizzle)
        given = given.from_bytes(tile.element_bytes) if options.unit == "bytes" else given
    elif options.unit == "bytes":
        raise UsageError("--unit goes with --swizzle; in a --layout, a swizzle acts on bytes only before smem_ptr")
    if options.across and set(options.access or ()) <= set(MATRIX_ACCESSES):
        raise UsageError("--across goes with --access 4B, 8B or 16B")
    if options.tv is None:
        if options.tiler:
            raise UsageError("--tiler goes with --tv")
        accesses = [usual_access(tile, name, options.across) for name in options.access or ["ldmatrix"]]
    else:
        tiler = None if options.tiler is None else parse_tiler(options.tiler)
        accesses = [own_access(tile, name, parse_layout(options.tv), tiler) for name in options.access or [None]]
    return explain_swizzles(tile, accesses, given or (NO_SWIZZLE if options.pad else None))


def mma(options: Namespace) -> Answer:
    return explain_permutation(_tiled_mma(options))


def pipeline(options: Namespace) -> Answer:
    from cute_gemm.families.multistage.config import MultistageConfig
    from cute_gemm.runtime.gpu import MEMORY_LATENCY_NS, Gpu
    from cute_gemm.study.pipeline import explain_pipeline

    m, n, k = parse_extents(options.tile, "MxNxK")
    config = MultistageConfig((m, n, k), _tiled_mma(options), options.stages, NO_SWIZZLE, NO_SWIZZLE, None)
    return explain_pipeline(config, Gpu.typical(options.arch), options.latency or MEMORY_LATENCY_NS)


def accumulator(options: Namespace) -> Answer:
    return explain_accumulator(options.k)


def export(options: Namespace) -> int:
    from cute_gemm.families import FAMILIES, parse_config
    from cute_gemm.runtime.driver import target_gpu
    from cute_gemm.study.export import standalone_source

    config, (gpu, _) = parse_config(options.config), target_gpu(options.arch)
    form = Form(options.dtype, options.layout)
    if not (declarations := FAMILIES[config.family].declarations):
        raise UsageError(f"only the plain product's kernels can be exported, and not those of {config.family}")
    if reason := config.rejection(form, gpu):
        raise UsageError(reason)
    if options.cute:
        text = declarations(config, form)
    else:
        text = standalone_source(config, form, gpu, options.output.name if options.output else "gemm.cu")
    if options.output:
        options.output.write_text(text, encoding="utf-8")
    else:
        print(text, end="")
    return 0


def nf4(options: Namespace) -> int:
    from cute_gemm.nf4.command import convert

    convert(options.weight_file, options.output_file, options.dtype, options.warmup, options.repeats, options.group)
    return 0


def doctor(options: Namespace) -> int:
    from cute_gemm.doctor import diagnose

    findings = diagnose()
    can_run = findings[-1].status == "ok"
    if options.json:
        print(json.dumps({"can_run": can_run, "checks": list(map(asdict, findings))}))
    else:
        for finding in findings:
            remedy = f"\n{'':<18}Remedy: {finding.remedy}" if finding.remedy else ""
            print(f"{finding.status:<8} {finding.check:<8} {finding.detail}{remedy}")
        print("\nKernels run here." if can_run else "\nKernels cannot run here. The study commands need no GPU.")
    return 0 if can_run else 1


def _tiled_mma(options: Namespace) -> TiledMma:
    warps_m, warps_n = parse_extents(options.warps, "MxN")
    if options.permutation is None:
        return TiledMma.repeating((warps_m, warps_n), (1, 2, 1))
    return TiledMma.parse((warps_m, warps_n), options.permutation)


def _show(study: Callable[[Namespace], Answer], options: Namespace) -> int:
    if options.plot and options.plot.suffix.lower() not in PICTURE_FORMATS:
        raise UsageError(f"--plot takes a file that ends in {', '.join(PICTURE_FORMATS)}, not {str(options.plot)!r}")
    answer = study(options)
    if options.plot:
        answer.plot(options.plot)
    print(json.dumps(answer.data) if options.json else "\n\n".join(answer.blocks))
    return 0


def _whole(least: int, most: int, text: str) -> int:
    if not (text.isascii() and text.isdigit() and least <= float(text) <= most):
        raise ArgumentTypeError(f"expected a whole number from {least} to {most:,}, not {text!r}")
    return int(text)


count = partial(_whole, 1, 10**9 - 1)


def _access_name(text: str) -> str:
    spelled = text.lower().replace("-", ".").replace("_", ".")
    return next((name for name in ACCESS_BYTES if name.lower() in (spelled, f"{spelled}b")), text)


def make_parser() -> Parser:
    parser = Parser(prog="python -m cute_gemm", description="Answers about CuTe GEMM kernels. None needs a GPU.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(function: Callable[..., object], description: str) -> Parser:
        command = commands.add_parser(function.__name__, help=description, description=description)
        command.set_defaults(run=function)
        return command

    def add_study(function: Callable[[Namespace], Answer], description: str) -> Parser:
        command = add(function, description)
        command.set_defaults(run=lambda options: _show(function, options))
        command.add_argument("--json", action="store_true", help="print the answer as JSON")
        command.add_argument("--plot", type=Path, metavar="FILE", help="also draw it, as .png, .svg or .pdf")
        return command

    def add_warps(command: Parser) -> None:
        command.add_argument("--warps", default="2x2", metavar="MxN", help="default: %(default)s")
        command.add_argument(
            "--permutation",
            metavar="MxNxK",
            help="sizes, or an order of N such as '(2,4,2,4):(1,8,32,2)'; default: the warps' own tile, twice along N",
        )

    command = add_study(swizzle, "which Swizzle<B,M,S> frees a tile of bank conflicts")
    tile = command.add_mutually_exclusive_group(required=True)
    tile.add_argument("--cols", type=count, help="contiguous elements a row")
    tile.add_argument("--layout", help="your own, as CuTe prints it: 'Sw<3,3,3> o _0 o (_8,_64):(_64,_1)'")
    command.add_argument("--rows", type=count, help="default: 64, or as many as fit")
    command.add_argument("--pad", type=int, help="elements added to each row")
    command.add_argument("--dtype", default="fp16", type=str.lower, choices=DTYPE_BYTES, help="default: %(default)s")
    command.add_argument("--swizzle", action=Once, metavar="B,M,S", help="judge this one")
    command.add_argument("--unit", default="elements", choices=("elements", "bytes"), help="of --swizzle's offsets")
    command.add_argument(
        "--access",
        nargs="+",
        action="extend",
        type=_access_name,
        choices=ACCESS_BYTES,
        help="default: ldmatrix, or with --tv the widest vector that a thread holds",
    )
    pattern = command.add_mutually_exclusive_group()
    pattern.add_argument("--across", type=count, help="lanes on one row; default: 4 for 4B and 8B, all for 16B")
    pattern.add_argument("--tv", help="your own thread-value layout, as CuTe prints it")
    command.add_argument("--tiler", metavar="MxN", help="the part of the tile that --tv covers: CuTe's Tiler_MN")

    command = add_study(pipeline, "what each pipeline stage costs and buys")
    command.add_argument("--stages", default=3, type=int, help="default: %(default)s")
    command.add_argument("--tile", default="128x128x32", metavar="MxNxK", help="default: %(default)s")
    add_warps(command)
    command.add_argument("--arch", default="sm_90", help="default: %(default)s")
    command.add_argument("--latency", type=count, metavar="NS", help="of global memory; default: 500")

    add_warps(add_study(mma, "which thread holds which element under an MMA permutation"))

    command = add_study(accumulator, "when the epilogue's conversion is redundant, and what fp16 sums cost")
    command.add_argument("--k", default=DEPTHS, nargs="+", type=int, help="default: 64 to 16384")

    command = add(export, "write a config as one CUDA file, or as CuTe declarations")
    command.add_argument("config", help="a name from a report")
    command.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    command.add_argument("--cute", action="store_true", help="only the usual declarations, for your own kernel")
    command.add_argument("--dtype", default="fp16", type=str.lower, choices=DTYPES, help="default: %(default)s")
    command.add_argument("--layout", default="TN", type=str.upper, choices=LAYOUTS, help="default: %(default)s")
    command.add_argument("--arch", help="default: this machine's GPU, or sm_90")

    command = add(nf4, "dequantise an NF4 file to a raw row-major matrix, and time the kernel if there is a GPU")
    command.add_argument("weight_file", type=Path, metavar="WEIGHT_FILE")
    command.add_argument("output_file", type=Path, metavar="OUTPUT_FILE")
    command.add_argument("dtype", nargs="?", default="bf16", type=str.lower, choices=DTYPES, help="default: bf16")
    for name, least, default in (("warmup", 0, 10), ("repeats", 1, 100)):
        kind = partial(_whole, least, MAX_LAUNCHES)
        command.add_argument(
            name, nargs="?", default=default, type=kind, metavar=name.upper(), help="default: %(default)s"
        )
    command.add_argument(
        "--group", default=GROUP, type=count, help="blocks under one group scale; default: %(default)s"
    )

    command = add(doctor, "check that kernels can run here")
    command.add_argument("--json", action="store_true", help="print the findings as JSON")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    def run() -> int:
        options = make_parser().parse_args(arguments)
        return int(options.run(options))

    return exit_status("cute_gemm", run)


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` is no error
    sys.exit(main())
