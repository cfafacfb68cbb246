"""Reads what a JSON document says of its further pages, in the usual fields outside its records."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from feedkit.records.detect import syntax_of
from feedkit.records.formats.base import NONE_KNOWN
from feedkit.records.formats.nested import SMALL_VALUE
from feedkit.records.limits import UnreadableRecords
from feedkit.records.text import END, MOSTLY_UTF8, FeedFile, FeedText, wide_codec

if TYPE_CHECKING:
    from feedkit.records.formats.json_cursor import JsonCursor

# All names are in lower case, and without anything but letters.
# Objects that may hold the fields below: `links` in JSON:API, `_links` in HAL, `d` in OData 2, `meta/pagination/links`
# at BigCommerce, `hydra:view` at API Platform.
_HOLDERS = {"links", "meta", "paging", "pagination", "pageinfo", "d", "data", "result", "hydraview"}
# `@odata.nextLink`, Laravel's `next_page_url`, Salesforce's `nextRecordsUrl`. Any text there is an address.
_ADDRESSES = {"odatanextlink", "nextlink", "nexturl", "nextpageurl", "nextpagelink", "nextrecordsurl", "hydranext"}
# Django REST framework's `next`, and OData 2's `__next`. These may also hold a page's number, or a cursor.
_NEXT = {"next", "nextpage"}
_CURSORS = {"nextcursor", "nextpagetoken", "nexttoken"}
_FLAGS = {"hasmore", "hasnext", "hasnextpage"}
_TOTALS = ("odatacount", "totalcount", "totalitems", "totalresults", "totalelements", "total")
_PAGE_NUMBERS, _PAGE_COUNTS = ("page", "currentpage"), ("totalpages", "lastpage", "pagecount")
_WANTED = {*_ADDRESSES, *_NEXT, *_CURSORS, *_FLAGS, *_TOTALS, *_PAGE_NUMBERS, *_PAGE_COUNTS, "count", "links"}
DEEPEST_HOLDER = 3
LARGEST_PAGE = 16_000_000  # bytes; the records of a larger file are not counted to compare them with a total

_ADDRESS = re.compile(r"https?://|[/?]|[\w./-]+\?", re.I)
_DATE_OR_WORDS = re.compile(r"\d{4}-\d\d-\d\d|\d\d?:\d\d|.*\s")  # as in "next": "2026-01-31", the next export
_NAMES_OF_NEXT = (
    re.compile(rb'next[\w-]{0,12}"\s*:'),
    re.compile(rb'has[_-]?more"\s*:'),
    re.compile(rb'(?:total[_-]?pages|last[_-]?page|page[_-]?count)"\s*:'),
    re.compile(rb'"rel"\s*:\s*"next"'),
)
_NAME_OF_TOTAL = re.compile(rb'(?:"total[\w-]{0,9}|odata\.count)"\s*:')


class Paging(NamedTuple):
    next_address: str | None = None
    has_more: bool = False  # also if it gives only a number or a cursor
    total: int | None = None  # of the records on all pages


def quick_paging_of(file: FeedFile) -> Paging:
    """Quick for nearly every file, since the fields would stand near one of its ends."""
    ends = (file.read(0, END) + file.read(max(END, file.size - END), END)) if file.head.lstrip()[:1] == b"{" else b""
    ends = ends.replace(b"\0", b"").lower()  # UTF-16 has a NUL beside each letter
    may_have_total = file.size <= LARGEST_PAGE and _NAME_OF_TOTAL.search(ends)
    return paging_of(file) if may_have_total or any(name.search(ends) for name in _NAMES_OF_NEXT) else Paging()


def paging_of(file: FeedFile) -> Paging:
    fields = _paging_fields(file)
    total = _first_of(fields, _TOTALS)
    if total is None and "next" in fields:  # elsewhere, `count` is often that of the page
        total = fields.get("count")
    total = int(total) if re.fullmatch(r"[0-9]{1,18}", str(total)) and total is not None else None
    if any(fields.get(name) is False for name in _FLAGS):
        return Paging(total=total)
    for name, value in fields.items():
        is_address = isinstance(value, str) and (name in _ADDRESSES or (name in _NEXT and _ADDRESS.match(value)))
        if is_address and value:
            return Paging(value, True, total)
    has_flag = any(fields.get(name) is True for name in _FLAGS) or _is_before_last_page(fields)
    return Paging(None, has_flag or any(_is_cursor(fields.get(name)) for name in _NEXT | _CURSORS), total)


def _is_before_last_page(fields: dict[str, Any]) -> bool:
    """As in {"page": 1, "total_pages": 3}. Page 0 counts as the first."""
    number, count = _first_of(fields, _PAGE_NUMBERS), _first_of(fields, _PAGE_COUNTS)
    return type(number) is int and type(count) is int and max(1, number) < count


def _first_of(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if name in fields), None)


def _is_cursor(value: object) -> bool:
    if isinstance(value, str):
        return value.lower() not in ("", "0", "null", "none", "false") and not _DATE_OR_WORDS.match(value)
    return isinstance(value, int) and value > 0


def _paging_fields(file: FeedFile) -> dict[str, Any]:
    """Empty unless the file is one JSON object. Of equal names, the first counts."""
    if file.head.lstrip()[:1] != b"{" or syntax_of(file) != "json":
        return {}
    from feedkit.records.formats.json_cursor import JsonCursor  # msgspec takes 20 ms to load

    cursor = JsonCursor(FeedText(file, wide_codec(file.first_bytes) or MOSTLY_UTF8), lambda batch: None, False)
    fields: dict[str, Any] = {}
    with suppress(UnreadableRecords, ValueError):
        for name, value in _wanted_members(cursor, 1):
            if name == "links" and isinstance(value, list):  # [{"rel": "next", "href": "..."}]
                name, value = "next", next((one for one in value if _is_next_link(one)), None)
            fields.setdefault(name, value.get("href") or value.get("url") if isinstance(value, dict) else value)
        cursor.end()
        return fields
    return {}


def _is_next_link(link: object) -> bool:
    return isinstance(link, dict) and link.get("rel") == "next"


def _wanted_members(cursor: JsonCursor, depth: int) -> Iterator[tuple[str, Any]]:
    for written in cursor.children():
        name = re.sub(r"[^a-z]", "", written.lower())
        if name in _HOLDERS and depth <= DEEPEST_HOLDER and cursor.without_children() == {}:
            yield from _wanted_members(cursor, depth + 1)
        elif name in _WANTED and (batch := cursor.take("", depth, SMALL_VALUE, NONE_KNOWN)):
            yield name, json.loads(batch.raws[0], strict=False)
        else:
            cursor.pass_value("", depth)
