"""The top of the report, and the lines that the command prints."""

from cute_gemm.problem import FP8, NORM, Problem, extents_text
from tuner.findings import Study
from tuner.names import function_name, peer_name
from tuner.report.markdown import Blocks, code, comparison, counted, microseconds, table, ways_text
from tuner.result import Result
from tuner.trial import Trial

NO_WINNER = "There is no winner."


def _standing(best: Trial, problem: Problem) -> str:
    assert best.cublas is not None
    ratio = best.cublas.median / best.timing.median
    return f"{ratio:.2f}x the speed of {peer_name(problem)}, a {best.timing.verdict(best.cublas)}"


def _call(best: Trial, problem: Problem) -> str:
    if problem.op == "nf4":
        return f'cute_gemm.nf4.linear(a, w, config="{best.config}")'
    flip = ".T" if problem.batch == 1 else ".mT"
    a, w = "a" + flip * problem.form.transposed("A"), "w" + flip * (not problem.form.transposed("B"))
    stored = "w" + flip * problem.form.transposed("B")
    arguments = {
        "matmul": f"{a}, {w}",
        NORM: f"{a}, norm_weight, {stored}",
        FP8: f"{a}, {w}, scale_a, scale_b, out_dtype=torch.{'float16' if problem.dtype == 'fp16' else 'bfloat16'}",
    }.get(problem.op, f'{a}, {stored}, activation="{problem.op}"')
    return f'cute_gemm.{function_name(problem)}({arguments}, config="{best.config}")'


def _stored_shape(problem: Problem, rows: int, transposed: bool) -> str:
    matrix = (problem.k, rows) if transposed else (rows, problem.k)
    return extents_text(matrix if problem.batch == 1 else (problem.batch, *matrix))


def headline(result: Result) -> str:
    if best := result.findings.confirmation:
        return f"{result.problem} on {result.gpu.name}: {microseconds(best.timing)}, {_standing(best, result.problem)}"
    if result.sound:
        built = sum(not trial.failed for trial in result.findings.trials.values())
        return f"Compiled {counted(built, 'config')} of {result.problem} for {result.gpu.arch}; nothing was timed."
    return f"{NO_WINNER} The commonest failure for {result.problem} (--fresh tries again): {result.failure}"


def summary(result: Result) -> str:
    best = result.findings.confirmation
    lines = [headline(result), _call(best, result.problem) if best else None, result.adoption]
    return "\n".join([*filter(None, lines), f"Report: {result.folder / 'report.md'}"])


def answer(result: Result) -> Blocks:
    problem, findings = result.problem, result.findings
    yield f"# {problem} {'for' if result.unmeasured else 'on'} {result.gpu.name}"
    if result.unmeasured:
        yield (
            f"**Nothing was run or timed** ({result.unmeasured}). Registers and spills come from the compiler. "
            "Conflicts and occupancy are predicted."
        )
        if findings.studies:
            yield "The tables vary one thing at a time around the cost model's choice in each family."
        return
    best = findings.confirmation
    if best is None or best.cublas is None:
        yield f"**{NO_WINNER}** The failures are below."
        return

    yield f"**Best config:** {code(best.config)}, at **{_standing(best, result.problem)}**."
    yield table(
        [
            {
                "": name,
                "Time": microseconds(timing),
                "TFLOP/s": f"{problem.flops / timing.median / 1e6:,.1f}",
                "GB/s": f"{problem.bytes / timing.median / 1e3:,.0f}",
                "Error against fp32": f"{error:.2e}",
            }
            for name, timing, error in (
                ("Best config", best.timing, best.error),
                (peer_name(problem), best.cublas, best.cublas_error),
            )
        ]
    )
    if problem.op == "nf4":
        yield (
            f"cuBLAS gets the weights dequantised to {problem.dtype} beforehand. For a config of a dense family, "
            "dequantising them is part of the time. Both rates count the packed weights' bytes."
        )
    elif problem.form.fusion:
        yield (
            "Wherever this report and its CSV say cuBLAS, they mean eager torch: cuBLAS, and the op's own kernels "
            "around it. For a config of a dense family, any kernel that normalises or gates is part of the time."
        )
    a = _stored_shape(problem, problem.m, problem.form.transposed("A"))
    w = _stored_shape(problem, problem.n, problem.form.transposed("B"))
    yield f"```python\nc = {_call(best, problem)}  # a is {a}, w is {w}\n```"
    winner = findings.trials[best.config]
    rivals = [findings.trials[name] for name in findings.studies[0].raced if name != best.config]
    ties = sum(rival.ok and rival.timing.ties(winner.timing) for rival in rivals)
    yield (
        f"Timed side by side with {counted(len(rivals), 'other config')}, it ties with {ties or 'none'} of them. "
        f"It takes {best.registers} registers a thread and {best.shared_bytes:,} bytes of shared memory a block, "
        f"and runs {counted(best.blocks_per_sm or 0, 'block')} an SM. Bank conflicts: {ways_text(best.conflict_ways)}."
    )
    if len(findings.studies) > 1:
        yield table([_family_row(study, best) for study in findings.studies])


def _family_row(study: Study, best: Trial) -> dict[str, object]:
    trial = study.confirmation
    assert trial is not None
    assert trial.cublas is not None
    return {
        "Family": f"[{study.family}](#the-{study.family}-family)",
        "Its best config": code(trial.config),
        "Time": microseconds(trial.timing),
        "Speed against cuBLAS": f"{trial.cublas.median / trial.timing.median:.2f}x",
        "Against the best": "" if trial is best else comparison(trial.timing, best.timing),
    }
