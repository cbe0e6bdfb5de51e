"""The file of `--shapes`: a CSV as a spreadsheet or a person saves it."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from io import StringIO
from itertools import product, zip_longest
from operator import itemgetter
from pathlib import Path

from cute_gemm.errors import UsageError
from cute_gemm.problem import Problem

MAX_BYTES = 1 << 20
MAX_ROWS = 1000
MAX_TITLE_LINES = 50
SIZES = ("m", "n", "k")
COLUMNS = (*SIZES, "batch", "dtype", "layout", "op", "name")
SEPARATORS = ",;\t| "
TOTALS = ("total", "totals", "sum", "subtotal", "grand total")
# By their letters alone.
MISNOMERS = {
    "batch": "b|bs|l|.*batch.*",
    "dtype": "precision|.*dtype.*",
    "layout": "[ab]t|[ab]?trans(posed?)?[ab]?|.*layout.*",
}

Record = tuple[int, list[str]]  # the line that it starts on, and its cells


@dataclass(frozen=True)
class Row:
    line: int
    name: str
    problem: Problem


def read_shapes(path: Path, defaults: Problem) -> list[Row]:
    """`defaults` gives the dtype, layout, batch and op of a row that has none."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"it is larger than {MAX_BYTES >> 20} MiB")
        return parse_shapes(content.decode("utf-8-sig"), defaults)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: it is not UTF-8 text; save it as CSV UTF-8") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def parse_shapes(text: str, defaults: Problem) -> list[Row]:
    lines = StringIO(text, newline="").readlines()
    start, separator, header = _find_header(lines)
    _check_header(header, start + 1)
    rows: list[Row] = []
    for line, cells in _records(lines, start + 1, separator):
        # A Markdown table has a rule under its header.
        if not "".join(cells).strip("-:") or _is_comment(header, cells) or _headings(cells) == header:
            continue
        if len(rows) == MAX_ROWS:
            raise UsageError(f"line {line}: a file may have {MAX_ROWS:,} shapes")
        try:
            rows.append(_row(line, header, cells, separator, defaults))
        except UsageError as error:
            raise UsageError(f"line {line}: {error}") from None
    if not rows:
        raise UsageError(f"there are no shapes under the header on line {start + 1}")
    return rows


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names the three sizes. What stands above it is a title."""
    found = []
    for (index, line), separator in product(enumerate(lines[:MAX_TITLE_LINES]), SEPARATORS):
        with suppress(UsageError):  # a title may have any quotes
            ((_, cells),) = _records([bare := re.sub(r"^#+ *(?=\w)", "", line)], 0, separator)  # as numpy saves it
            if set(SIZES) <= set(headings := _headings(cells)):
                # A title or a comment may speak of m n k, so such a line serves only if there is no other.
                doubt = (bare != line) + 2 * (separator == " " and not set(headings) <= set(COLUMNS))
                found.append((doubt, (index, separator, headings)))
    if not found:
        raise UsageError(f"none of its first {MAX_TITLE_LINES} lines names the columns m, n and k")
    _, (_, *best) = min(found, key=itemgetter(0))
    return next(header for _, header in found if [*header[1:]] == best)  # rows may stand above its repeat


def _is_comment(header: list[str], cells: list[str]) -> bool:
    """A name may start with # too, and then has sizes beside it. So do a spreadsheet's errors."""
    if not cells[0].startswith("#") or re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", cells[0]):
        return False
    sizes = [cell for heading, cell in zip(header, cells, strict=False) if heading in SIZES]
    return header[0] in SIZES or sum(bool(re.fullmatch(r"[0-9][0-9\W_eE]*", cell)) for cell in sizes) < 2


def _records(lines: list[str], start: int, separator: str) -> Iterator[Record]:
    kept = (line.strip() + "\n" if separator == " " else line for line in lines[start:])
    reader, line = csv.reader(kept, delimiter=separator, skipinitialspace=True), start + 1
    try:
        for cells in reader:
            if start + reader.line_num > line and "".join(lines[line - 1 : start + reader.line_num]).count('"') % 2:
                raise csv.Error("a quote is never closed")
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"line {line}: {error}") from None


def _headings(cells: list[str]) -> list[str]:
    return [cell.lower() for cell in cells]


def _check_header(header: list[str], line: int) -> None:
    """Other columns are left alone, but one that was meant as ours must not pass for one."""
    absent = [column for column in COLUMNS if column not in (*header, "op", "name")]
    for heading in header:
        if heading in COLUMNS and header.count(heading) > 1:
            raise UsageError(f"line {line}: there are two columns {heading!r}")
        if heading not in COLUMNS and (meant := _meant(heading, absent)):
            raise UsageError(f"line {line}: is {heading!r} the column {meant!r}? Call it that, or something unlike it")


def _meant(heading: str, columns: list[str]) -> str | None:
    letters = re.sub("[^a-z]", "", heading)
    misnamed = [column for column in columns if column in MISNOMERS and re.fullmatch(MISNOMERS[column], letters)]
    return next(iter(misnamed + get_close_matches(letters, columns, cutoff=0.7)), None)


def _row(line: int, header: list[str], cells: list[str], separator: str, defaults: Problem) -> Row:
    # The first column may have no heading, as pandas saves its index.
    if any(cell and not heading for heading, cell in zip_longest(header[1:], cells[1:])):
        raise UsageError(f"it has a cell under no heading; put text that holds {separator!r} in quotes")
    if separator == " " and len(cells) < len(header) and not set(header) <= set(COLUMNS):
        raise UsageError(
            f"it has {len(cells)} cells under {len(header)} words, so which is which is unclear; use commas"
        )
    given = {heading: cell for heading, cell in zip(header, cells, strict=False) if cell}
    if missing := [size for size in SIZES if size not in given]:
        raise UsageError(f"{missing[0]} is missing")
    if given.get("name", "").lower().rstrip(":") in TOTALS:
        raise UsageError(f"{given['name']!r} looks like a sum of the other rows; delete or rename it")
    m, n, k = (_number(size, given[size], separator) for size in SIZES)
    batch = _number("batch", given["batch"], separator) if "batch" in given else defaults.batch
    dtype, layout, op = (given.get(column, getattr(defaults, column)) for column in ("dtype", "layout", "op"))
    return Row(line, given.get("name", ""), Problem(m, n, k, dtype, layout.upper(), batch, op.lower()))


def _number(column: str, cell: str, separator: str) -> int:
    """Whole numbers only, so 4,096 and 4.096 have one reading each. 4.000 has two."""
    if (scientific := re.fullmatch(r"([1-9])[.,]?([0-9]*)[eE]\+?([0-9]{1,2})", cell)) and (
        len(scientific[2].rstrip("0")) <= (exponent := int(scientific[3])) <= len(scientific[2])  # no digit is lost
    ):
        return int(scientific[1] + scientific[2][:exponent])
    grouped = re.fullmatch(r"([1-9][0-9]{0,2}(?:([.,_'\s])[0-9]{3})(?:\2[0-9]{3}){0,5})(?:(?!\2)[.,]0+)?", cell)
    # Beside commas as separators, only the point can be a decimal mark.
    decimal = re.fullmatch(rf"\+?(0|[1-9][0-9]{{0,17}})(?:[.{',' * (separator != ',')}]0*)?", cell)
    if grouped and decimal:
        raise UsageError(f"{column} is {cell!r}, which may mean {decimal[1]} or {decimal[1]}000; write it plainly")
    if not (match := grouped or decimal):
        raise UsageError(f"{column} must be a whole number such as 4096, not {cell[:40]!r}")
    return int(re.sub("[^0-9]", "", match[1]))
