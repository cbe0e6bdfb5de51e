"""A sweep's Markdown report, with its pictures and CSV."""

from cute_gemm.families import FAMILIES
from tuner.report.answer import answer
from tuner.report.counters import counters
from tuner.report.factors import FACTORS
from tuner.report.method import failures, method
from tuner.report.overview import overview
from tuner.report.searches import cost_model, finalists
from tuner.report.studies import studies
from tuner.result import Result


def write_report(result: Result) -> None:
    for picture in ("overview", *(f"{family}-{factor}" for family in FAMILIES for factor in FACTORS)):
        (result.folder / f"{picture}.png").unlink(missing_ok=True)  # an earlier report's
    result.trials.to_csv(result.folder / "trials.csv", index=False, float_format="%.6g")
    sections = (answer, finalists, overview, cost_model, studies, counters, failures, method)
    blocks = [block for section in sections for block in section(result)]
    (result.folder / "report.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
