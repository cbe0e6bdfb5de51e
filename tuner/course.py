"""One problem, from its order to its report."""

import time
from datetime import date
from importlib import import_module
from threading import Thread

from cute_gemm import winners
from tuner import exhaustive, quick
from tuner.adoption import adopt
from tuner.counters.comparison import chosen_configs, count
from tuner.findings import Findings
from tuner.journal import quiet_optuna
from tuner.options import Mode, command_line
from tuner.report import write_report
from tuner.result import Result
from tuner.runner import Runner
from tuner.search import Search
from tuner.stored import save
from tuner.sweep import Sweep, search
from tuner.workshop import Order, Workshop


def run_course(workshop: Workshop, order: Order) -> Result:
    problem, gpu, options, measurers = order.problem, workshop.gpu, workshop.options, workshop.measurers
    if workshop.unmeasured:
        workshop.console.print(f"Nothing will be timed ({workshop.unmeasured}). Compiling for {gpu.arch}.")
    for config in order.offer.refused:
        workshop.console.print(f"Refused {config.name}: {config.rejection(problem.form, gpu)}")

    with quiet_optuna(), workshop.journal(order) as journal, workshop.progress as progress:
        recalled, adoption = set(journal.trials), None
        while True:
            runner = Runner(problem, workshop.builder, measurers, journal, progress)
            findings = _find(workshop, order, runner)
            if measurers:
                race, trials = findings.last_race, journal.trials.values()
                adoption = adopt(findings.winner, problem, workshop.builder, measurers[0], race, trials)
            if not (adoption and adoption.failure):
                break
            runner.disqualify(adoption.failure)  # and the others race again
        seconds = time.perf_counter() - workshop.start
        counts = None
        if options.counters:
            counts = count(chosen_configs(findings, problem), problem, next(iter(measurers), None), journal, progress)

    result = Result(
        problem=problem,
        gpu=gpu,
        unmeasured=workshop.unmeasured,
        findings=findings,
        counters=counts,
        folder=order.folder,
        command=command_line(problem, options, [measurer.device for measurer in measurers]),
        versions=workshop.versions,
        day=date.today(),
        seconds=seconds,
        cores=workshop.builder.size,
        resumed=len(recalled & set(findings.trials)),
        adoption=adoption.line if adoption else None,
        mode=options.mode,
        narrowed=order.offer.narrowed,
    )
    save(result)
    write_report(result)
    workshop.start = time.perf_counter()
    return result


def _find(workshop: Workshop, order: Order, runner: Runner) -> Findings:
    options, offer = workshop.options, order.offer
    if options.mode is Mode.QUICK:
        present = winners.choose(order.problem, workshop.gpu)
        return quick.quick_search(runner, [*order.shortlist, *offer.refused], options.space, present.name)
    Thread(target=import_module, args=["matplotlib.figure"]).start()  # for the report, while this thread waits
    if options.mode is Mode.EXHAUSTIVE:
        families = offer.candidates
        configs = list(dict.fromkeys([*offer.untuned, *(config for family in families for config in family)]))
        workshop.console.print(exhaustive.forecast(runner, configs))
        runner.try_all(configs, "Searching")
        leaders = exhaustive.LEADERS
    else:
        shares = offer.shares(order.budget)
        families = [configs for configs, _ in shares]
        search(runner, [Search(configs, share, options.seed) for configs, share in shares])
        leaders = quick.LEADERS
    return Sweep(runner, options.space).run([configs[0] for configs in families], offer.refused, leaders)
