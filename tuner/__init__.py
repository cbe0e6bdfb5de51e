"""Finds the fastest config for a problem by measurement, and reports what the others cost."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tuner.job import tune, tune_file

__all__ = ["tune", "tune_file"]


def __getattr__(name: str) -> object:
    """Imports on first use, so that the worker processes start quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("tuner.job"), name)
