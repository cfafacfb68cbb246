"""Turns records, and the differences between two, into text for people. Any thread may use it."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from feedkit._util import display
from feedkit.records.formats.base import Record
from feedkit.records.keys import changed_fields, without

SHOWN_CHARACTERS = 120
BEFORE_DIFFERENCE = 30  # characters of a long value that are shown before the first one that changed
SHOWN_FIELDS = 200  # of one change on a page
MISSING = "(missing)"


class Difference(NamedTuple):
    field: str
    before: str
    after: str


class ShownChange(NamedTuple):
    kind: str  # "added", "changed" or "removed"
    differences: list[Difference]
    more: int  # that are not shown


def flattened(record: Record | None, prefix: str = "") -> dict[str, Any]:
    """A nested record's fields get names such as `offer.price`. Lists stay whole."""
    flat: dict[str, Any] = {}
    for name, value in (record or {}).items():
        nested = flattened(value, f"{prefix}{name}.") if isinstance(value, dict) and value else {}
        has_clash = any(one in flat or one.removeprefix(prefix) in (record or ()) for one in nested)
        flat |= nested if nested and not has_clash else {prefix + name: value}
    return flat


def differences(old: Record | None, new: Record | None, ignored: Sequence[str]) -> Iterator[Difference]:
    """Whole values. Of a record that was added or removed, it gives all fields."""
    if old is None or new is None:
        for name, value in flattened(new if old is None else old).items():
            yield Difference(name, "", text_of(value)) if old is None else Difference(name, text_of(value), "")
        return
    before, after = flattened(without(old, ignored)), flattened(without(new, ignored))
    for name in changed_fields(before, after):
        texts = [text_of(one[name]) if name in one else MISSING for one in (before, after)]
        if texts[0] == texts[1]:  # as with 1 and "1"
            texts = [json.dumps(one.get(name), ensure_ascii=False) for one in (before, after)]
        yield Difference(name, *texts)


def shown_change(old: Record | None, new: Record | None, ignored: Sequence[str]) -> ShownChange:
    kind = "added" if old is None else "removed" if new is None else "changed"
    found = list(differences(old, new, ignored))
    return ShownChange(kind, list(map(_fit_to_show, found[:SHOWN_FIELDS])), len(found[SHOWN_FIELDS:]))


def _fit_to_show(difference: Difference) -> Difference:
    field, before, after = difference
    if unicodedata.normalize("NFC", before) == unicodedata.normalize("NFC", after):  # they would look alike
        before, after = (text.encode("ascii", "backslashreplace").decode() for text in (before, after))
    elif "".join(before.split()) == "".join(after.split()):
        before, after = (text.replace(" ", "␣") for text in (before, after))
    if (equal_length := display.common_start(before, after)) >= SHOWN_CHARACTERS - BEFORE_DIFFERENCE:
        before, after = ("…" + text[equal_length - BEFORE_DIFFERENCE :] for text in (before, after))
    return Difference(short(field), short(before), short(after))


def text_of(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def short(text: str) -> str:
    return display.plain(text[:SHOWN_CHARACTERS]) + ("…" if len(text) > SHOWN_CHARACTERS else "")


def folded(text: str) -> str:
    """For searching: without case and accents, however those are composed."""
    if text.isascii():
        return text.lower()
    return "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char)).casefold()
