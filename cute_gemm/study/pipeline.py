"""Why three stages? The multi-stage kernel's schedule, played through with a fixed memory latency."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from cute_gemm.errors import UsageError
from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.families.multistage.estimate import mma_clocks
from cute_gemm.families.space import STAGES
from cute_gemm.problem import Form, extents_text
from cute_gemm.runtime.gpu import Gpu
from cute_gemm.study.answer import Answer, prose, table

COLUMNS = 72
GEFORCE = (86, 89, 120)
HALF_RATE = "These times are for tensor cores at full rate. A GeForce sums in fp32 at half of it, which doubles them."
LOADS, MMAS, STALLS = "shared to registers", "MMA", "waiting"


@dataclass(frozen=True)
class Span:
    lane: str
    k_tile: int
    start_ns: float
    end_ns: float


@dataclass(frozen=True)
class Budget:
    """What a stage count costs and buys."""

    stages: int
    wait_count: int
    shared_bytes: int
    blocks_per_sm: int  # 0 if it does not fit
    bytes_in_flight: int  # an SM
    step_ns: float  # the blocks of an SM take turns on its tensor cores
    hidden_ns: float  # from a copy's start to the wait that needs it

    @classmethod
    def of(cls, config: MultistageConfig, gpu: Gpu) -> "Budget":
        blocks, ahead = config.expected_blocks(gpu), config.stages - 1
        step_ns = blocks * mma_clocks(config, gpu) / config.steps / gpu.clock_ghz
        in_flight, hidden_ns = ahead * config.slot_bytes * blocks, (ahead * config.steps - 1) * step_ns
        return cls(config.stages, config.stages - 2, config.shared_bytes, blocks, in_flight, step_ns, hidden_ns)


def schedule(stages: int, steps: int, k_tiles: int, step_ns: float, latency_ns: float) -> list[Span]:
    """The main loop of templates/multistage.cuh, statement for statement."""
    copies: list[Span] = []
    spans: list[Span] = []

    def fetch(now: float) -> None:
        if (tile := len(copies)) < k_tiles:
            copies.append(Span(f"global to slot {tile % stages}", tile, now, now + latency_ns))

    def wait(tile: int, now: float) -> float:
        if tile < k_tiles and copies[tile].end_ns > now:
            spans.append(Span(STALLS, tile, now, copies[tile].end_ns))
            return copies[tile].end_ns
        return now

    for _ in range(stages - 1):
        fetch(0.0)
    now = wait(0, 0.0)
    spans.append(Span(LOADS, 0, now, now := now + step_ns / 2))
    for tile in range(k_tiles):
        for step in range(steps):
            loading = tile + (step == steps - 1)
            now = wait(loading, now)
            if loading < k_tiles:
                spans.append(Span(LOADS, loading, now, now + step_ns / 2))
            if step == 0:
                fetch(now)
            spans.append(Span(MMAS, tile, now, now := now + step_ns))
    return copies + sorted(spans, key=lambda span: (LOADS, MMAS, STALLS).index(span.lane))


def explain_pipeline(config: MultistageConfig, gpu: Gpu, latency_ns: float) -> Answer:
    if reason := config.rejection(Form(), gpu):
        raise UsageError(reason)
    budgets = [Budget.of(replace(config, stages=stages), gpu) for stages in STAGES]
    chosen = budgets[STAGES.index(config.stages)]
    spans = schedule(config.stages, config.steps, max(6, config.stages + 2), chosen.step_ns, latency_ns)
    needed = round(gpu.bandwidth_gbs * latency_ns / gpu.sms)
    enough = next((budget.stages for budget in budgets if budget.hidden_ns >= latency_ns), None)
    title = f"{config.stages} stages of {extents_text(config.tile)} on {gpu.name}"
    data = asdict(chosen) | {
        "predicted": True,
        "latency_ns": latency_ns,
        "bytes_to_hide_latency": needed,
        "fewest_stages_that_hide_it": enough,
        "all_stages": list(map(asdict, budgets)),
        "timeline": list(map(asdict, spans)),
    }
    blocks = [
        prose(f"{title}, predicted for a memory latency of {latency_ns:g} ns. Digits count K tiles."),
        _timeline(spans),
        prose(
            f"One slot is read while {config.stages - 1} {'is' if config.stages == 2 else 'are'} filled, so",
            f"cp_async_wait<{chosen.wait_count}> lets {chosen.wait_count} stay in flight and holds for the oldest.",
            f"A copy has {chosen.hidden_ns:,.0f} ns of MMA work to land in, which",
            "hides the latency." if chosen.hidden_ns >= latency_ns else "does not hide the latency.",
            f"The fewest stages that hide it are {enough}." if enough else "No stage count does.",
            HALF_RATE * (gpu.capability in GEFORCE),
            f"Memory's own need is another: to deliver {gpu.bandwidth_gbs:,.0f} GB/s it must have {needed:,} bytes",
            "in flight an SM at all times. The table has the peak, which lasts only until a copy lands.",
        ),
        table([_row(budget, latency_ns, budget is chosen) for budget in budgets]),
    ]

    def plot(path: Path) -> None:
        _plot(spans, f"{title} (predicted)", path)

    return Answer(data, blocks, plot)


def _row(budget: Budget, latency_ns: float, chosen: bool) -> dict[str, object]:
    row: dict[str, object] = {
        "Stages": f"{budget.stages}{' <' * chosen}",
        "Wait count": budget.wait_count,
        "Shared bytes": f"{budget.shared_bytes:,}",
        "Blocks an SM": budget.blocks_per_sm or "does not fit",
    }
    if budget.blocks_per_sm:
        row["In flight an SM"] = f"{budget.bytes_in_flight:,}"
        row["Hides"] = f"{budget.hidden_ns:,.0f} ns{' (too little)' * (budget.hidden_ns < latency_ns)}"
    return row


def _timeline(spans: list[Span]) -> str:
    end = max(span.end_ns for span in spans)
    lanes = {span.lane: ["."] * COLUMNS for span in spans}
    for span in spans:
        first, last = (round(COLUMNS * time / end) for time in (span.start_ns, span.end_ns))
        for column in range(min(first, COLUMNS - 1), max(last, min(first + 1, COLUMNS))):
            lanes[span.lane][column] = str(span.k_tile)
    rows = [f"  {lane:<20} {''.join(cells)}" for lane, cells in lanes.items()]
    return "\n".join([*rows, f"  {'':<20} 0{f'{end:,.0f} ns':>{COLUMNS - 1}}"])


def _plot(spans: list[Span], title: str, path: Path) -> None:
    from cute_gemm.plotting import new_axes, save

    (axes,) = new_axes(10, 1.2 + 0.35 * len({span.lane for span in spans}))
    bars = axes.barh(
        [span.lane for span in spans],
        [span.end_ns - span.start_ns for span in spans],
        left=[span.start_ns for span in spans],
        color=["0.6" if span.lane == STALLS else f"C{span.k_tile}" for span in spans],
        edgecolor="w",
    )
    axes.bar_label(bars, [span.k_tile for span in spans], label_type="center", color="w", fontsize=8)
    axes.invert_yaxis()
    axes.set(xlabel="Nanoseconds; numbers count K tiles", title=title)
    save(axes, path)
