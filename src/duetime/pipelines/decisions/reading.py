"""Reads decision logs a line at a time: files, gzipped or not, and folders of them."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import msgspec

from duetime.errors import SetupError, one_line
from duetime.pipelines.decisions.format import FORMAT, Decision, GapRecord

MAX_LINE = 2**28

_SUFFIXES = (".jsonl", ".jsonl.gz")
_decode = msgspec.json.Decoder(Decision | GapRecord).decode


class Place(NamedTuple):
    file: Path
    line: int
    length: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class BadLine(NamedTuple):
    cause: str
    is_torn: bool = False
    """It is the last of its file, and its end was never written."""


class _Head(msgspec.Struct):
    format: int
    kind: str


def log_files(paths: Iterable[Path]) -> list[Path]:
    """Each once, and a folder's in the order of their names."""
    found: dict[Path, Path] = {}
    for path in paths:
        try:
            if not path.is_dir():
                path.stat()
                files = [path]
            elif not (files := sorted(each for each in path.iterdir() if _is_log(each))):
                raise SetupError(
                    f"{path} holds no .jsonl or .jsonl.gz file; give the folder of the log's path"
                )
        except OSError as error:
            raise SetupError(f"cannot read {path}: {error.strerror}") from None
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def _is_log(path: Path) -> bool:
    """While gzip is at work, both files are there."""
    is_copy = path.suffix == ".gz" and path.with_suffix("").exists()
    return path.name.lower().endswith(_SUFFIXES) and not path.name.startswith(".") and not is_copy


def records_of(file: Path) -> Iterator[tuple[Place, Decision | GapRecord | BadLine]]:
    number = 0
    try:
        with file.open("rb") as raw, _as_text(raw) as text:
            while line := text.readline(MAX_LINE):
                number += 1
                if len(line) >= MAX_LINE:
                    yield Place(file, number), BadLine("the line is over 256MiB, so the rest is not read")
                    return
                if not line.isspace() and (record := _parsed(line)) is not None:
                    yield Place(file, number, len(line)), record
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or one_line(error, 100)
        yield Place(file, number + 1), BadLine(f"the file cannot be read from here on: {cause}")


def _as_text(raw: io.BufferedReader) -> TextIO:
    content = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    is_wide = content.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(content, "utf-16" if is_wide else "utf-8-sig", "surrogateescape")


def _parsed(line: str) -> Decision | GapRecord | BadLine | None:
    """None for a kind of line that a later release has added to this format."""
    try:
        if (record := _decode(line)).format == FORMAT:
            return record
        cause = ""
    except (ValueError, RecursionError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else one_line(error, 100)
    try:
        head = msgspec.json.decode(line, type=_Head)
    except (ValueError, RecursionError):
        is_torn = not line.endswith("\n") and '{"kind":"'.startswith(line[:9].rstrip("\0"))
        return BadLine(f"it is not a record of a decision log ({cause})", is_torn)
    if head.format != FORMAT:
        return BadLine(f"it is of format {head.format}, and this release reads {FORMAT}; upgrade Duetime")
    return BadLine(f"the record is damaged ({cause})") if head.kind in ("decision", "gap") else None
