"""`python -m tuner report`: a report made again from the results beside it, with no GPU and no compiler."""

from pathlib import Path

from tuner.report import write_report
from tuner.report.shapes import write_summary
from tuner.result import Result
from tuner.stored import load
from tuner.summary import Summary


def rebuild(folder: Path) -> None:
    kinds: tuple[type[Result | Summary], ...] = (Result, Summary)
    if isinstance(contents := load(folder, *kinds), Result):
        write_report(contents)
    else:
        write_summary(contents)
