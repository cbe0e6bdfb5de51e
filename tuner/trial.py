"""What is known about one config."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

COMPILE_MODE = "max-autotune-no-cudagraphs"


class Status(StrEnum):
    OK = "ok"  # passed its check, and was timed
    COMPILED = "compiled"  # built, with no GPU to run it on
    REFUSED = "refused"  # broke a rule, and was never compiled
    BUILD_FAILED = "build_failed"
    WRONG = "wrong"
    FAULT = "fault"
    TIMEOUT = "timeout"
    IMPLAUSIBLE = "implausible"  # timed faster than the hardware can be


@dataclass(frozen=True)
class Timing:
    """Microseconds a launch: the median, and the distance from the 10th to the 90th percentile."""

    median: float
    spread: float

    def ties(self, other: "Timing") -> bool:
        return abs(self.median - other.median) <= max(self.spread, other.spread)

    def beats(self, other: "Timing") -> bool:
        return self.median < other.median and not self.ties(other)

    def verdict(self, other: "Timing") -> str:
        return "tie" if self.ties(other) else "win" if self.beats(other) else "loss"


@dataclass(frozen=True)
class Rival:
    """What `torch.compile` or bitsandbytes made of a product, or why it made nothing."""

    contiguous: bool | None = None
    error: float | None = None
    failure: str = ""


@dataclass(frozen=True)
class Trial:
    """A figure that was not measured is None."""

    config: str
    status: Status
    reason: str = ""
    # From the bank model.
    conflict_ways: int | None = None
    excess_wavefronts: int | None = None
    ideal_wavefronts: int | None = None
    # From the compiler.
    shared_bytes: int | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    blocks_per_sm: int | None = None
    occupancy: float | None = None
    compile_s: float | None = None
    # From the GPU.
    error: float | None = None
    cublas_error: float | None = None
    bound_used: float | None = None
    latency: Timing | None = None
    cublas: Timing | None = None
    compiled: Timing | None = None  # the rival's, where it was in the race, and in its fastest form
    rival_as_given: Timing | None = None  # on our very operands

    @property
    def ok(self) -> bool:
        return self.status is Status.OK

    @property
    def failed(self) -> bool:
        return self.status not in (Status.OK, Status.COMPILED)

    @property
    def timing(self) -> Timing:
        """The latency of a trial that is known to have one."""
        assert self.latency is not None
        return self.latency


def by_speed(trials: Iterable[Trial]) -> list[Trial]:
    """Those that passed and were timed, the fastest first."""
    return sorted((trial for trial in trials if trial.ok), key=lambda trial: trial.timing.median)
