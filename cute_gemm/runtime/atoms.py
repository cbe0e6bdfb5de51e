"""CuTe keeps the `wgmma` atoms of unusual widths in one header of 2.8 MB. A kernel needs one of them."""

import re
from functools import cache
from pathlib import Path

EXTENDED_SHAPES = "#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED\n"
ATOM = re.compile(r"\bMMA_64x[0-9]+x[0-9]+_\w+")


def with_its_atoms_only(source: str, headers: Path) -> str:
    """The same program, quicker to parse, and with the same precompiled header as the usual widths."""
    if not source.startswith(EXTENDED_SHAPES):
        return source
    includes, _, rest = source.removeprefix(EXTENDED_SHAPES).partition("\n\n")
    text, definitions = _extended_header(headers), []
    for name in dict.fromkeys(ATOM.findall(rest)):
        middle = text.index(f"\nstruct {name}\n")
        definitions.append(text[text.rindex("\ntemplate <", 0, middle) : text.index("\n};", middle)] + "\n};")
    return f"{includes}\n\nnamespace cute::SM90::GMMA {{{''.join(definitions)}\n}}\n\n{rest}"


@cache
def _extended_header(headers: Path) -> str:
    return (headers / "cute/arch/mma_sm90_gmma_ext.hpp").read_text(encoding="utf-8")
