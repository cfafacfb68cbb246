"""Tells from a file's first bytes what kind of file it is."""

from __future__ import annotations

import re
from typing import Literal

from feedkit.records.formats import workbook, xml_parser
from feedkit.records.text import END, FeedFile

# Binary feeds and web pages are "opaque": they have no records. "text" is a table or a plain list.
Syntax = Literal["opaque", "workbook", "xml", "json", "text"]

# How binary files begin, by their usual extension. The first that matches counts.
_BINARY_FILES = {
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
_BINARY_FILE = re.compile(b"|".join(b"(%b)" % beginning for beginning in _BINARY_FILES.values()), re.S)
_TEXT_BYTES = b"\b\t\n\v\f\r\x1a\x1b\x1e\x1f" + bytes(range(32, 256))
_PAGE = re.compile(rb"\s*(?:<!DOCTYPE\s*html|<html[\s>])", re.I)

_OBJECT = rb'\{\s*(?:"|\}|\Z)'
_SCALAR = rb"(?:-?\d+(?:\.\d*)?(?:[eE][-+]?\d*)?|true|false|null)"
# "[1] Introduction", "[2026-01-31]" and "[Adblock Plus]" are text.
_FIRST_ITEM = rb'%b|"|\Z|\]\s*(?:[,\[\]]|\Z)|\][ \t]*[\r\n]|%b\s*(?:,|\Z|\]\s*(?:[,\[\]]|\Z))' % (_OBJECT, _SCALAR)
_JSON = re.compile(rb"\s*(?:%b|\[[\s\[]*(?:%b))" % (_OBJECT, _FIRST_ITEM))
_COMMENTS = re.compile(rb"(?:\s*(?:(?:#|//)[^\r\n]*[\r\n]|/\*.*?\*/))+", re.S)


def syntax_of(file: FeedFile) -> Syntax:
    if file.first_bytes.startswith(b"PK\x03\x04") and workbook.is_workbook(file):
        return "workbook"
    return syntax_of_head(file.head)


def syntax_of_head(head: bytes) -> Syntax:
    """A workbook is opaque here, as it can be told only by its end."""
    if _is_binary(head) or _PAGE.match(head):
        return "opaque"
    if _JSON.match(head):
        return "json"
    return "xml" if xml_parser.begins_as_xml(head[:END]) else "text"


def extension_of_opaque(file: FeedFile) -> str:
    if found := _BINARY_FILE.match(file.read(0, END)):
        return list(_BINARY_FILES)[(found.lastindex or 1) - 1]
    return "html" if _PAGE.match(file.head) else "bin"


def is_json_below_comments(head: bytes) -> bool:
    """Whether it would be JSON without the comments at its start."""
    comments = _COMMENTS.match(head)
    return comments is not None and _JSON.match(head, comments.end()) is not None


def _is_binary(head: bytes) -> bool:
    sample = head[:4096].replace(b"\0", b"")
    if _BINARY_FILE.match(head[:512]) or not sample:
        return bool(head)
    controls = sample.translate(None, _TEXT_BYTES)
    # Some tables have one control character as their separator.
    has_many_controls = len(set(controls)) > 2 and len(controls) > len(sample) / 100
    # Bytes that only seemed to be UTF-16 or UTF-32 decode to replacement characters.
    return has_many_controls or sample.count("\ufffd".encode()) > len(sample) / 6
