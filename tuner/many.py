"""`--shapes`: the rows of a file, tuned in turn on one set of workers and one kernel cache."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from cute_gemm.errors import SetupError, UsageError
from cute_gemm.problem import Problem
from tuner.course import run_course
from tuner.limits import require_memory
from tuner.report.answer import headline
from tuner.report.shapes import write_summary
from tuner.shapes import Row
from tuner.stored import load, save
from tuner.summary import Outcome, Summary
from tuner.workshop import Order, Workshop


def tune_rows(workshop: Workshop, path: Path, rows: list[Row], defaults: Problem) -> Summary:
    """Rows with the same problem share one report."""
    for row in rows:
        try:
            require_memory(row.problem, workshop.gpu)
            if workshop.options.family or workshop.options.space.pinned:  # otherwise some family takes anything
                workshop.offer(row.problem)
        except UsageError as error:
            raise UsageError(f"{path}: line {row.line}: {error}") from None
    parent = "" if path.absolute().parent == Path.cwd() else f"{path.absolute().parent.name}-"
    stem = re.sub(r"[^\w.]+", "-", parent + path.stem)[-50:]
    folder = workshop.folder(f"shapes-{stem}-{defaults.kind_slug}")
    summary = Summary(path.name, workshop.gpu.name, _earlier(rows, folder), folder)

    problems = list(dict.fromkeys(row.problem for row in rows))
    orders = map(workshop.accept, problems)
    upcoming = next(orders, None)
    while order := upcoming:
        upcoming = next(orders, None)  # its kernels are built while this one's are timed
        outcome_of = _tune(workshop, order)
        for index, row in enumerate(rows):
            if row.problem == order.problem:
                summary.outcomes[index] = outcome_of(row)
        save(summary)
        write_summary(summary)
    return summary


def _earlier(rows: list[Row], folder: Path) -> list[Outcome]:
    """An earlier run's lines stand until this one replaces them, as their reports do."""
    known = {}
    with suppress(UsageError):  # there is none to read
        known = {outcome.row.problem: outcome for outcome in load(folder, Summary).outcomes}
    return [replace(known.get(row.problem, Outcome(row)), row=row) for row in rows]


def _tune(workshop: Workshop, order: Order) -> Callable[[Row], Outcome]:
    try:
        result = run_course(workshop, order)
    except SetupError as error:  # such as no memory for this one
        workshop.console.print(f"{order.problem}: {error}")
        return partial(Outcome, status="failed", reason=str(error))
    workshop.console.print(headline(result))
    status = "ok" if result.best else "compiled" if result.sound else "failed"
    best, reason = result.findings.confirmation, "" if result.sound else result.failure
    return partial(Outcome, status=status, report=order.folder.name, best=best, reason=reason)
