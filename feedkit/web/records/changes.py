"""Lists all changes between two files: a page of them on a background thread, or all as CSV on the request's."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import attrs
from werkzeug.wrappers import Response

from feedkit import Change, FeedCache
from feedkit._util import display
from feedkit._util.threads import Checkpoint
from feedkit.cache.versions import diffs
from feedkit.records.settings import RecordSettings
from feedkit.web import content
from feedkit.web.records import fields
from feedkit.web.records.background import Task
from feedkit.web.records.evidence import FilePair
from feedkit.web.records.fields import ShownChange

ROWS = 50  # changes on a page
LONGEST_LINKED_KEY = 500

# Where a spreadsheet may begin a formula. One that splits at semicolons or tabs ignores the quotes around our cells.
_BEFORE_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[-+=@\uff0b\uff0d\uff1d\uff20])""")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?")


class ListedChange(NamedTuple):
    key: str
    key_parts: list[str]  # for the link to the record's page; empty if there can be none
    change: ShownChange


@attrs.frozen
class ChangeList:
    key_fields: tuple[str, ...]
    first: int  # the number of its first change, from 1
    rows: list[ListedChange]
    has_more: bool


def page_task(cache: FeedCache, pair: FilePair, search: str, page: int) -> Task[ChangeList]:
    def run(checkpoint: Checkpoint) -> ChangeList:
        start = (page - 1) * ROWS
        with _matching(cache, pair, search, checkpoint) as (settings, changes):
            rows = [_listed(change, settings) for change in itertools.islice(changes, start, start + ROWS + 1)]
        return ChangeList(settings.key_fields, start + 1, rows[:ROWS], len(rows) > ROWS)

    return Task(pair.new["feed_id"], (pair.inputs, search, page), pair.size, run)


def as_csv(cache: FeedCache, pair: FilePair, search: str) -> Response:
    """A row for each field that differs. Raises as a diff does."""
    chunks = _csv_chunks(cache, pair, search)
    response = Response(itertools.chain([next(chunks)], chunks), mimetype="text/csv")
    response.call_on_close(chunks.close)
    response.headers["Content-Disposition"] = content.attachment(pair.new, "-changes.csv")
    return response


def _csv_chunks(cache: FeedCache, pair: FilePair, search: str) -> Generator[bytes, None, None]:
    with _matching(cache, pair, search, lambda: None) as (settings, changes):
        yield "change,key,field,before,after\r\n".encode("utf-8-sig")  # Excel needs the mark
        while some := list(itertools.islice(changes, 200)):
            writer = csv.writer(text := io.StringIO())
            for change in some:
                key = _no_formula(_key_text(change))
                for difference in fields.differences(change["old"], change["new"], settings.ignored):
                    writer.writerow([change["change"], key, *map(_no_formula, difference)])
            yield text.getvalue().encode(errors="replace")


def _no_formula(cell: str) -> str:
    cell = cell.replace("\0", "\\0")  # the csv module of Python 3.10 can't write it
    return cell if _NEGATIVE_NUMBER.fullmatch(cell) else _BEFORE_FORMULA.sub("'", cell)


@contextmanager
def _matching(
    cache: FeedCache, pair: FilePair, search: str, checkpoint: Checkpoint
) -> Iterator[tuple[RecordSettings, Iterator[Change]]]:
    """The changes whose key has all the words. If the records have no key, all of their text is searched."""
    words = fields.folded(search).split()

    def matches(change: Change) -> bool:
        text = fields.folded(_key_text(change) or json.dumps(change["new"] or change["old"], ensure_ascii=False))
        return all(word in text for word in words)

    with diffs.for_people(cache.store, pair.versions, checkpoint) as (found, _, settings):
        yield settings, filter(matches, found.changes()) if words else found.changes()


def _key_text(change: Change) -> str:
    return "" if change["key"] is None else display.key_name(change["key"])


def _listed(change: Change, settings: RecordSettings) -> ListedChange:
    key, text = change["key"], _key_text(change)
    parts = ["" if part is None else fields.text_of(part) for part in (key if isinstance(key, tuple) else [key])]
    shown = fields.shown_change(change["old"], change["new"], settings.ignored)
    return ListedChange(fields.short(text), parts if 0 < len(text) <= LONGEST_LINKED_KEY else [], shown)
