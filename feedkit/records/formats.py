"""Tells from a feed's first bytes which parser is needed. Runs on the calling thread."""

from __future__ import annotations

import re
from typing import Literal

from feedkit.records import xml_feeds
from feedkit.records.text import WINDOW

# Binary feeds and web pages are "opaque": they have no records.
Syntax = Literal["opaque", "xml", "json", "text"]

_BINARY = re.compile(rb"%PDF-|PK\x03\x04|.{257}ustar[ \0]", re.S)
_TEXT_BYTES = b"\b\t\n\v\f\r\x1a\x1b\x1e\x1f" + bytes(range(32, 256))
_PAGE = re.compile(rb"\s*(?:<!DOCTYPE\s*html|<html[\s>])", re.I)

_OBJECT = rb'\{\s*(?:"|\}|\Z)'
_SCALAR = rb"(?:-?\d+(?:\.\d*)?(?:[eE][-+]?\d*)?|true|false|null)"
# "[1] Introduction", "[2026-01-31]" and "[Adblock Plus]" are text.
_FIRST_ITEM = rb'%b|"|\Z|\]\s*(?:[,\[\]]|\Z)|\][ \t]*[\r\n]|%b\s*(?:,|\Z|\]\s*(?:[,\[\]]|\Z))' % (_OBJECT, _SCALAR)
_JSON = re.compile(rb"\s*(?:%b|\[[\s\[]*(?:%b))" % (_OBJECT, _FIRST_ITEM))
_COMMENTS = re.compile(rb"(?:\s*(?:(?:#|//)[^\r\n]*[\r\n]|/\*.*?\*/))+", re.S)


def syntax_of(head: bytes) -> Syntax:
    if _is_binary(head) or _PAGE.match(head):
        return "opaque"
    if _JSON.match(head):
        return "json"
    return "xml" if xml_feeds.begins_as_xml(head[:WINDOW]) else "text"


def is_json_below_comments(head: bytes) -> bool:
    """Whether it would be JSON without the comments at its start."""
    comments = _COMMENTS.match(head)
    return comments is not None and _JSON.match(head, comments.end()) is not None


def _is_binary(head: bytes) -> bool:
    sample = head[:4096].replace(b"\0", b"")
    if _BINARY.match(head) or not sample:
        return bool(head)
    controls = sample.translate(None, _TEXT_BYTES)
    # Some tables have one control character as their separator.
    has_many_controls = len(set(controls)) > 2 and len(controls) > len(sample) / 100
    # Bytes that only seemed to be UTF-16 or UTF-32 decode to replacement characters.
    return has_many_controls or sample.count("\ufffd".encode()) > len(sample) / 6
