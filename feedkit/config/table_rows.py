"""A table of feeds as table.py has read it, and what its cells mean. Any thread may use it."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from feedkit.config.file import parse_value
from feedkit.settings.feed import DECLARED

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@attrs.frozen
class FeedRow:
    line: int
    cells: dict[str, str]  # by setting, without the empty ones
    problem: str = ""  # with the row as a whole

    def settings(self) -> dict[str, Any]:
        """As a config server would give them. Raises ValueError for a cell with two meanings."""
        return {key: _typed(key, text) for key, text in self.cells.items()}

    def without(self, keys: Collection[str]) -> FeedRow:
        return attrs.evolve(self, cells={key: text for key, text in self.cells.items() if key not in keys})


@attrs.frozen
class FeedTable:
    rows: dict[str, FeedRow]  # by id, in the file's order
    rows_without_id: tuple[FeedRow, ...] = ()
    ends_in_line_break: bool = True


def _typed(key: str, text: str) -> object:
    """The first meaning of the cell that its setting takes. If it takes none, the text gives the best message."""
    declared = DECLARED[key]
    if declared.can_be_off and text.lower() == "false":
        return False
    if text[0] in "[{":  # a list or a table, as in TOML
        with suppress(ValueError, RecursionError):
            if isinstance(value := parse_value(text), dict) or not declared.is_credential:
                return value
    meanings: list[object] = [text]
    if re.fullmatch(r"[0-9]{1,18}", text):
        meanings.append(int(text))
    if re.fullmatch(r"0,[0-9]{1,18}", text):
        meanings.append(text.replace(",", "."))
    if text.lower() in _FLAGS:
        meanings.append(_FLAGS[text.lower()])
    if key in ("require", "ignore_fields"):
        meanings.insert(0, [name.strip() for name in text.split(",")])
    for meaning in meanings:
        try:
            parsed = declared.parse(meaning, Path("/"))
        except ValueError:
            continue
        if isinstance(parsed, int | float) and re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", text):
            raise ValueError(f"{key} may be a fraction or thousands; leave out the point, or add a unit")
        return meaning
    return text
