"""Parses JSON and JSON Lines. json_cursor.py finds the records' borders.

A raw record is a value as it is written. msgspec parses it. The standard `json` is slower, and takes over for what real
feeds have and msgspec refuses: NaN, a raw tab in a string, or half of a surrogate pair.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec

from feedkit.records import limits
from feedkit.records.formats.base import NONE_KNOWN, KnownRecords, Record, RecordBatch, size_problem
from feedkit.records.formats.json_cursor import SYNTAX_ERROR, JsonCursor, split_values
from feedkit.records.formats.nested import NestedFormat
from feedkit.records.settings import Envelope, RecordSettings
from feedkit.records.text import BLOCK, FeedText

_LONGEST_INTEGER = 4000  # digits; Python refuses to convert many more, as that takes quadratic time
_NEXT_LINE = re.compile(rb"[\]}][ \t]*\r?\n\s*[\[{]")


class JsonDocument(NestedFormat):
    kind = "JSON"

    def __init__(
        self, text: FeedText, settings: RecordSettings, usual: Envelope | None, is_lines: bool = False
    ) -> None:
        super().__init__(text, settings)
        self._is_lines = is_lines or self._has_second_document()
        self.name, self.extension = ("json lines", "jsonl") if self._is_lines else ("json", "json")
        if self._is_lines and not settings.records:
            self.as_one_list()
        else:
            is_one_line = text.head_is_all and text.head.endswith(b"\n") and b"\n" not in text.head.strip()
            self.find_lists(is_one_line, usual)

    def _has_second_document(self) -> bool:
        """Following the brackets is slow, so beyond the head it takes a sign: a first line with no indented second."""
        head = self.text.head
        may_go_on = b"\n" not in head and not self.text.head_is_all and self._has_value_on_a_later_line()
        if not (may_go_on or re.search(rb"[\]}]\s*[\[{]", head)):
            return False
        return JsonCursor(self.text, _prove, False).has_second_value(limits.LONGEST_RECORD if may_go_on else BLOCK)

    def _has_value_on_a_later_line(self) -> bool:
        """Most such files are one long line, so only the parts that have a line break are decoded."""
        file = self.text.file
        chunks = zip(range(0, limits.LONGEST_RECORD + BLOCK, file.block), file.chunks(), strict=False)
        with_break = (max(0, offset - 100) for offset, chunk in chunks if b"\n" in chunk)
        return any(_NEXT_LINE.search(self.text.window(offset, file.block + 4096)) for offset in with_break)

    def cursor(self) -> JsonCursor:
        return JsonCursor(self.text, _prove, self._is_lines)

    def split(self, known: KnownRecords = NONE_KNOWN) -> Iterator[RecordBatch]:
        for batch in super().split(known):
            batch.list_name = batch.list_name if self.lists else ""
            yield batch

    def values(self, batch: RecordBatch) -> list[Any]:
        text = b"[%b]" % b",".join(batch.raws)
        try:
            values: list[Any] = msgspec.json.decode(text)
        except msgspec.DecodeError:
            values = json.loads(text.decode(), strict=False, parse_int=_integer)
        return values

    def parse(self, batch: RecordBatch) -> list[Record]:
        return [value if type(value) is dict else {"value": value} for value in self.values(batch)]

    def column(self, batch: RecordBatch, path: tuple[str, ...]) -> list[Any] | None:
        with suppress(ValueError, msgspec.DecodeError):  # a Struct's field can't have every name
            found = _decoder_of_field(path).decode(b"[%b]" % b",".join(batch.raws))
            return list(map(attrgetter(".".join(["field"] * len(path))), found))
        return None


@functools.lru_cache(64)
def _decoder_of_field(path: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """It builds only that field of each record."""
    kind: Any = str | int | float | None
    for name in reversed(path):
        kind = msgspec.defstruct("OneField", [("field", kind)], rename={"field": name}, gc=False)
    return msgspec.json.Decoder(list[kind])


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _LONGEST_INTEGER else digits


def _refuse(constant: str) -> None:
    raise ValueError


def _prove(batch: RecordBatch) -> str | None:
    """Why these are not as many readable values, if they are not."""
    if problem := next(filter(None, (size_problem(raw, b",") for raw in batch.raws)), None):
        return problem
    text = b",".join(batch.raws)
    if len(split_values(text) or ()) == len(batch.raws):
        return None
    for is_lax in False, True:
        options: dict[str, Any] = {"strict": False} if is_lax else {"parse_constant": _refuse}
        try:
            if len(json.loads(f"[{text.decode()}]", parse_int=_integer, **options)) == len(batch.raws):
                batch.is_lax = is_lax
                return None
        except ValueError as error:
            batch.lines_to_problem = getattr(error, "lineno", 1) - 1
    return SYNTAX_ERROR
