"""A compiler and a GPU that answer at once, so that the sweep's logic can be tested alone."""

from concurrent.futures import Future
from dataclasses import replace

from rich.progress import Progress

from cute_gemm import Problem
from cute_gemm.families import FAMILIES
from cute_gemm.layout.banks import Conflicts
from cute_gemm.runtime.compiler import Binary
from cute_gemm.runtime.gpu import Gpu
from tuner.builder import Built
from tuner.journal import local_journal
from tuner.offer import gather
from tuner.options import parse_space
from tuner.quick import LEADERS
from tuner.runner import Runner
from tuner.search import Search
from tuner.sweep import Sweep, search
from tuner.trial import Status, Timing, Trial

PROBLEM = Problem(4096, 256, 256)
GPU = Gpu.typical("sm_90")


class FakeBuilder:
    size, gpu = 1, GPU

    def close(self):
        pass

    def expect(self, kernels):
        pass

    def prefetch(self, configs, form):
        pass

    def submit(self, config, problem):
        future = Future()
        if reason := config.rejection(problem.form, GPU):
            future.set_result(Built(config, Trial(config.name, Status.REFUSED, reason)))
            return future
        banks = Conflicts.of(FAMILIES[config.family].shared_accesses(config, problem))
        trial = Trial(config.name, Status.COMPILED, "", banks.ways, banks.excess_wavefronts, banks.ideal_wavefronts)
        trial = replace(trial, shared_bytes=config.shared_bytes, registers=200, spill_bytes=0, blocks_per_sm=2)
        future.set_result(Built(config, replace(trial, occupancy=0.125, compile_s=1.0), Binary(b"", "", 1.0)))
        return future


class FakeGpu:
    """Hopper and four stages are fastest, conflicts cost time, and 64-row tiles are fastest of all but wrong."""

    device = 0

    def __init__(self, stop_after=None):
        self.calls = []
        self.stop_after = stop_after

    def prepare(self, problem):
        pass

    def close(self):
        pass

    def measure(self, problem, builds, rounds):
        if len(self.calls) == self.stop_after:
            raise KeyboardInterrupt
        self.calls.append([built.config.name for built in builds])
        return [self.trial(built) for built in builds]

    def trial(self, built):
        if built.config.tile[0] == 64:
            return replace(built.trial, status=Status.WRONG, reason="3 of 9 elements | are `outside` <b>")
        latency = Timing(
            40 + 2 * abs(built.config.knobs.get("stages", 9) - 4) + 5 * (built.trial.conflict_ways - 1), 0.2
        )
        latency = replace(latency, median=latency.median - 10 * (built.config.family == "hopper"))
        errors = {"error": 2e-4, "cublas_error": 3e-4, "bound_used": 0.9}
        return replace(built.trial, status=Status.OK, latency=latency, cublas=Timing(36, 0.1), **errors)


def runner(journal, *gpus):
    return Runner(PROBLEM, FakeBuilder(), gpus, journal, Progress(disable=True))


def sweep(folder, *gpus, budget=20, fresh=False, identity="one", **choices):
    space = parse_space(**{"stages": "3..5", "tile": ["128x128x32", "64x128x32"], "warps": "2x2"} | choices)
    shares = gather(None, PROBLEM, GPU, space).shares(budget)
    with local_journal(folder / "study", identity, fresh=fresh) as journal:
        search(ours := runner(journal, *gpus), [Search(configs, share, seed=0) for configs, share in shares])
        return Sweep(ours, space).run([configs[0] for configs, _ in shares], [], LEADERS)


def install(monkeypatch, make_gpu):
    """Puts the fakes under `tuner.tune` and the command."""
    monkeypatch.setattr("tuner.crew.Crew.start", lambda *_: None)
    monkeypatch.setattr("tuner.workshop.target_gpu", lambda *_: (GPU, None))
    monkeypatch.setattr("tuner.workshop.Builder", lambda *_: FakeBuilder())
    monkeypatch.setattr("tuner.workshop.GpuWorker", lambda *_: make_gpu())
    monkeypatch.setattr("tuner.report.pictures._shown", lambda *_: "")
