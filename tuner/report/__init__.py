"""A sweep's Markdown report, with its pictures and CSV."""

from collections.abc import Callable

from cute_gemm.families import FAMILIES
from tuner.options import Mode
from tuner.report.answer import answer
from tuner.report.counters import counters
from tuner.report.markdown import Blocks, save_csv, save_report
from tuner.report.method import failures, method
from tuner.report.searches import cost_model, finalists
from tuner.result import Result


def write_report(result: Result) -> None:
    for name in ("overview", *(f"{family}-*" for family in FAMILIES)):
        for picture in result.folder.glob(f"{name}.png"):  # an earlier report's
            picture.unlink()
    save_csv(result.trials, result.folder / "trials.csv")
    sections = (answer, *_findings(result), counters, failures, method)
    blocks = [block for section in sections for block in section(result)]
    save_report(blocks, result.folder)


def _findings(result: Result) -> list[Callable[[Result], Blocks]]:
    if result.mode is Mode.QUICK and not result.unmeasured:
        return [finalists]
    # Here, since matplotlib takes a second that a quick search does not have.
    from tuner.report.overview import overview
    from tuner.report.studies import studies

    return [overview, cost_model, studies]
