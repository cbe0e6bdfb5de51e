"""What a report is made from, kept beside it so that any machine can make it again."""

import gzip
import zlib
from pathlib import Path
from typing import Protocol

import msgspec

from cute_gemm.errors import UsageError
from cute_gemm.runtime.cache import replaced

FORMAT = 1
FILE = "results.json.gz"


class Stored(Protocol):
    """A dataclass."""

    @property
    def folder(self) -> Path: ...


def save(contents: Stored) -> None:
    fields = msgspec.to_builtins(contents, enc_hook=lambda _: "")  # a folder is wherever the file is found
    text = msgspec.json.encode({"format": FORMAT, "kind": type(contents).__name__, "contents": fields})
    with replaced(contents.folder / FILE) as draft:
        draft.write_bytes(gzip.compress(text, compresslevel=6, mtime=0))


def load[S: Stored](folder: Path, *kinds: type[S]) -> S:
    if not (path := folder / FILE).is_file():
        unfinished = "; the command that began it resumes and finishes it" * (folder / "study").is_dir()
        raise UsageError(f"{folder} is not a folder with the {FILE} that a finished sweep leaves{unfinished}")
    try:
        file = msgspec.json.decode(gzip.decompress(path.read_bytes()))
        if file["format"] != FORMAT:
            raise ValueError(f"its format is {file['format']}, and this version reads {FORMAT}")
        kind = {kind.__name__: kind for kind in kinds}[file["kind"]]
        contents: S = msgspec.convert(file["contents"], kind, dec_hook=lambda *_: folder)
    except (gzip.BadGzipFile, zlib.error, EOFError, msgspec.MsgspecError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    return contents
