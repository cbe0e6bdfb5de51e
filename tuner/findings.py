"""What a sweep has found."""

from dataclasses import dataclass, field

from cute_gemm.families import Config, parse_config
from tuner.trial import Trial


@dataclass(frozen=True)
class Study:
    """One family's part."""

    centre: str  # its winner, or without a GPU the cost model's choice
    factors: dict[str, list[str]]
    raced: list[str] = field(default_factory=list)  # timed side by side, with the winner
    confirmation: Trial | None = None
    rival: Trial | None = None  # what `matmul` ran until then, if it was timed beside the confirmation

    @property
    def family(self) -> str:
        return parse_config(self.centre).family


@dataclass(frozen=True)
class Findings:
    trials: dict[str, Trial]  # each config's most careful measurement
    studies: list[Study]  # the overall winner's first

    @property
    def centre(self) -> str | None:
        return self.studies[0].centre if self.studies else None

    @property
    def confirmation(self) -> Trial | None:
        return self.studies[0].confirmation if self.studies else None

    @property
    def last_race(self) -> list[Trial]:
        return [trial for study in self.studies[:1] for trial in (study.confirmation, study.rival) if trial]

    @property
    def winner(self) -> Config | None:
        return parse_config(self.confirmation.config) if self.confirmation else None
