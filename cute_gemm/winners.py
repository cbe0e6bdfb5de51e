"""Tuned configs on disk, one file for each GPU model and problem, where the torch functions find them."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote_plus

from cute_gemm.families import FAMILIES, Config, default_config, parse_config
from cute_gemm.problem import Problem
from cute_gemm.runtime.cache import cache_folder, replaced
from cute_gemm.runtime.gpu import Gpu

FORMAT = 1
listeners: list[Callable[[], object]] = []  # told of a new winner, so that a running program takes it up


def _path(problem: Problem, gpu: Gpu) -> Path:
    slug = replace(problem, layout=problem.form.layout).slug
    return cache_folder() / f"winners-v{FORMAT}" / quote_plus(gpu.name) / f"{slug}.json"


def store(problem: Problem, gpu: Gpu, config: Config) -> None:
    with replaced(_path(problem, gpu)) as draft:
        draft.write_text(json.dumps({"config": config.name}) + "\n", encoding="utf-8")
    _announce()


def forget(problem: Problem, gpu: Gpu) -> None:
    _path(problem, gpu).unlink(missing_ok=True)
    _announce()


def _announce() -> None:
    for listener in listeners:
        listener()


def stored(problem: Problem, gpu: Gpu) -> Config | None:
    """A winner that is damaged, or that this version or GPU cannot run, counts as none."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        config = parse_config(str(json.loads(_path(problem, gpu).read_bytes())["config"]))
        serves = FAMILIES[config.family].serves(problem.op)
        if serves and config.accumulator == "fp32" and not config.rejection(problem.form, gpu):
            return config
    return None


def choose(problem: Problem, gpu: Gpu) -> Config:
    return stored(problem, gpu) or default_config(problem, gpu)
