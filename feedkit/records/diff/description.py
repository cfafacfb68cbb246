"""Describes a file for people: its format, records, fields, likely key and encoding. Runs on the calling thread."""

from __future__ import annotations

import re
from contextlib import closing
from typing import BinaryIO

import attrs

from feedkit.records.diff.decoding import UndecodableText, suggested_encoding
from feedkit.records.diff.key_guess import guess_key
from feedkit.records.diff.record_file import RecordFile, UnreadableFile
from feedkit.records.formats import syntax_of
from feedkit.records.layout import find_layout
from feedkit.records.shape import FeedFormat
from feedkit.records.text import Checkpoint, FeedText

MOST_FIELDS = 1000

# How binary feeds and web pages begin. The first that matches counts.
_BEGINNINGS = {
    "xlsx": rb"PK\x03\x04(?:.{26}|.*PK\x03\x04.{26})xl/",
    "docx": rb"PK\x03\x04(?:.{26}|.*PK\x03\x04.{26})word/",
    "ods": rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis\.opendocument\.spreadsheet",
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "pdf": rb"%PDF-",
    "xls": rb"\xd0\xcf\x11\xe0",
    "gz": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]1AY",
    "xz": rb"\xfd7zXZ\0",
    "zst": rb"\x28\xb5\x2f\xfd",
    "7z": rb"7z\xbc\xaf",
    "rar": rb"Rar!\x1a",
    "parquet": rb"PAR1\x15",
    "tar": rb".{257}ustar[ \0]",
}
_FORMATS: dict[str, FeedFormat] = {
    "csv": "table",
    "tsv": "table",
    "xml": "xml",
    "json": "json",
    "jsonl": "json lines",
    "txt": "list",
}
_PAGE = re.compile(rb"\s*<(?:!DOCTYPE\s*)?html", re.I)
_TWO_JSON_LINES = re.compile(rb"[^\r\n]*[\]}][ \t]*[\r\n]\s*[\[{]")


@attrs.frozen(kw_only=True)
class Description:
    format: FeedFormat
    extension: str  # without a dot
    records: int | None = None  # None if they can't be read
    fields: tuple[str, ...] = ()  # in the order of their first use, up to MOST_FIELDS
    key: str | None = None  # a guess
    encoding: str | None = None  # what it is decoded as, or else a suggestion; None for a binary file
    needs_encoding: bool = False  # it is decoded only with the setting `encoding`, whether that was given or not
    problem: str | None = None  # why a diff can't read it


def describe(file: BinaryIO, *, encoding: str | None = None, checkpoint: Checkpoint = lambda: None) -> Description:
    """Read all of a file, in bounded memory. `checkpoint` is called between chunks, and may raise to cancel.

    If the file can't be decoded, `problem` says so, and its records are read in the suggested encoding.
    """
    extension = extension_of(file)
    description = Description(format=_FORMATS.get(extension, "opaque"), extension=extension)
    try:
        return _with_records(description, file, encoding, checkpoint)
    except UnreadableFile as error:
        description = attrs.evolve(description, problem=str(error.reason))
        if not isinstance(error.reason, UndecodableText):
            return description
    suggestion = suggested_encoding(FeedText(file, checkpoint))
    description = attrs.evolve(description, encoding=suggestion, needs_encoding=True)
    try:
        return _with_records(description, file, suggestion, checkpoint)
    except UnreadableFile:
        return description


def _with_records(known: Description, file: BinaryIO, encoding: str | None, checkpoint: Checkpoint) -> Description:
    with closing(RecordFile(file, "it", encoding=encoding, checkpoint=checkpoint)) as records:
        known = attrs.evolve(
            known, format=records.format, encoding=records.encoding, needs_encoding=records.needed_encoding
        )
        count, fields = 0, dict.fromkeys(records.columns)
        try:
            for record in records.records():
                count += 1
                if len(fields) < MOST_FIELDS and not record.keys() <= fields.keys():
                    fields.update(dict.fromkeys(record))
        except UnreadableFile as error:
            return attrs.evolve(known, fields=tuple(fields)[:MOST_FIELDS], problem=known.problem or str(error.reason))
        key = guess_key([records], checkpoint)
        return attrs.evolve(known, records=count, fields=tuple(fields)[:MOST_FIELDS], key=key)


def extension_of(file: BinaryIO) -> str:
    """A file name's usual ending for this content, without a dot. It reads only the file's start."""
    text = FeedText(file)
    start = next(text.raw_chunks(), b"")
    for extension, beginning in _BEGINNINGS.items():
        if re.match(beginning, start, re.S):
            return extension
    syntax = syntax_of(text.head)
    if syntax == "opaque":
        return "html" if _PAGE.match(text.head) else "bin"
    if syntax == "json":
        return "jsonl" if _TWO_JSON_LINES.match(text.head) else "json"
    if syntax == "xml":
        return "xml"
    if not (layout := find_layout(text)):
        return "txt"
    return "tsv" if layout.dialect.separator == "\t" else "csv"
