"""How the benchmark's sections word a time, a ratio and a count of verdicts."""

from collections import Counter

from tuner.report.markdown import listing

WORDS = {"win": "won", "tie": "tied", "loss": "lost", "failed": "failed", "unfinished": "did not finish"}


def tally(verdicts: Counter[str]) -> str:
    return listing([f"{verdicts[name]} {word}" for name, word in WORDS.items() if verdicts[name]])


def time_text(median: float, spread: float) -> str:
    return f"{median:,.2f} ({spread:,.2f})"


def speed_text(ratio: float, verdict: str) -> str:
    return f"{ratio:.2f}x" + {"win": "", "tie": ", a tie", "loss": ", **a loss**"}[verdict]
