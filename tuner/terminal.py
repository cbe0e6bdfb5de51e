"""Messages and progress, on standard error."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn


def plain_console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def progress_bars(console: Console) -> Progress:
    return Progress("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=console)
