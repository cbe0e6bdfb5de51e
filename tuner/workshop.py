"""What the problems of one job share: the GPUs, the compilers, the database and the terminal."""

import time
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from cute_gemm.errors import UsageError
from cute_gemm.families import Config, Space
from cute_gemm.problem import Problem
from cute_gemm.runtime.driver import target_gpu
from tuner import defaults
from tuner.builder import Builder
from tuner.crew import Crew
from tuner.gpu_worker import GpuWorker
from tuner.limits import require_memory
from tuner.offer import Offer, gather
from tuner.options import Mode, Options
from tuner.provenance import card_slug, identity_parts, software_versions
from tuner.shortlist import shortlist
from tuner.terminal import plain_console, progress_bars

if TYPE_CHECKING:
    from tuner.database import Database
    from tuner.journal import Journal


@dataclass(frozen=True)
class Order:
    """A problem that has been accepted."""

    problem: Problem
    offer: Offer
    shortlist: list[Config]  # for a quick search
    budget: int  # its kernels, or a full search's configs
    folder: Path


class Workshop(ExitStack):
    def __init__(self, crew: Crew, options: Options, *, needs_gpu: bool) -> None:
        super().__init__()
        self.options, self.console, self.start = options, plain_console(), time.perf_counter()
        self.gpu, self.unmeasured = target_gpu(options.arch, list(crew.timers))
        if self.unmeasured and needs_gpu:
            raise UsageError(f"--devices asks for GPUs to time on ({self.unmeasured})")
        self.measurers = [GpuWorker(*timer) for timer in crew.timers.items() if not self.unmeasured]
        for timer in crew.timers.values() if self.unmeasured else []:
            timer.close()
        self.builder, self.progress = Builder(self.gpu, crew.compilers), progress_bars(self.console)
        self.versions = software_versions(measured=not self.unmeasured)
        self.card = f"predicted-{self.gpu.arch}" if self.unmeasured else card_slug(self.gpu)
        self._database: Database | None = None

    def __enter__(self) -> Self:
        if self.options.storage is not None:
            from tuner.database import Database  # SQLAlchemy takes half a second

            self._database = self.enter_context(closing(Database(self.options.storage)))
        self.callback(self.builder.close)
        return self

    def offer(self, problem: Problem) -> Offer:
        """Refuses what cannot be tuned, with nothing compiled."""
        require_memory(problem, self.gpu)
        options = self.options
        return gather(options.family, problem, self.gpu, options.space, sensible=options.mode is not Mode.SEARCH)

    def accept(self, problem: Problem) -> Order:
        """The compilers start on it at once."""
        options, offer = self.options, self.offer(problem)
        quick = options.mode is Mode.QUICK
        usual = defaults.QUICK_KERNELS if quick else defaults.TRIALS_WITHOUT_GPU if self.unmeasured else defaults.TRIALS
        budget = options.trials or usual
        self.builder.expect(budget)
        folder = self.folder(problem.slug)
        folder.mkdir(parents=True, exist_ok=True)
        configs = shortlist(offer, problem, self.gpu, budget) if quick else []
        self.builder.prefetch(configs or offer.candidates[0][: min(budget // 8, 2 * self.builder.size)], problem.form)
        return Order(problem, offer, configs, budget, folder)

    def folder(self, subject: str) -> Path:
        """Runs that answer different questions keep their reports apart."""
        options = self.options
        sums = "" if options.space.accumulator == Space.accumulator else f"-{options.space.accumulator}sums"
        mode = "" if options.mode is Mode.SEARCH else f"-{options.mode}"
        return options.out / f"{self.card}-{subject}{sums}{mode}"

    def journal(self, order: Order) -> AbstractContextManager["Journal"]:
        from tuner.journal import FORMAT, digest, local_journal

        identity = digest(order.problem, *identity_parts(self.gpu, self.versions))
        if self._database is None:
            return local_journal(order.folder / "study", identity, fresh=self.options.fresh)
        name = f"cute-gemm-v{FORMAT}-{self.card}-{order.problem.slug}-{identity}"
        self.console.print(f"Sharing the study {name}")
        return self._database.journal(name)
