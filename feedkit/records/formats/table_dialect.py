"""Reads a table's lines as rows with `csv`, given its separator and quoting."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterable
from typing import Any

import attrs

from feedkit.records.limits import LONGEST_RECORD

Row = list[str]

NO_TEXT = " \t\f\v\x1a"

_ESCAPED = re.compile(r"\\(.)", re.S)


def _own_csv_module() -> Any:
    """The limit on a cell's length belongs to the module. A second instance leaves the application's limit alone."""
    spec = importlib.util.find_spec("_csv")
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2 * LONGEST_RECORD)
    return module


csv = _own_csv_module()


@attrs.frozen
class TableDialect:
    separator: str
    quote: str | None = '"'
    escape: str | None = None
    skips_spaces: bool = True  # those after a separator

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        """With `strict`, it raises csv.Error where text follows a closing quote."""
        if self.escape:
            lines = map(self._with_plain_backslashes_doubled, lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=self.skips_spaces,
            strict=strict,
        )

    def _with_plain_backslashes_doubled(self, line: str) -> str:
        """`csv` drops a backslash also before a character that needs no escape, such as a letter of a path."""
        special = f"\\\r\n'\"{self.separator}"
        return _ESCAPED.sub(lambda found: found[0] if found[1] in special else "\\" + found[0], line)


def has_text(row: Row) -> bool:
    return bool("".join(row).strip(NO_TEXT))
