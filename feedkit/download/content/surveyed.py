"""A file under comparison: its shape, and its records when they are needed. Runs on a worker thread."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress

import attrs

from feedkit._util.lazy import lazy_attribute
from feedkit.records import diagnostics
from feedkit.records.copies import has_second_copy
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reader import read_records
from feedkit.records.shape import Record, Shape
from feedkit.records.survey import Survey
from feedkit.records.text import FeedText


@attrs.frozen(slots=False)
class SurveyedFile:
    shape: Shape
    size: int
    text: FeedText | None  # None if the file has been pruned
    # Only a download has these; see Survey.
    all_fields: Collection[str] = ()
    fields_are_comparable: bool = True
    records_moved: bool = False
    compared_path: tuple[str, ...] = ()

    @classmethod
    def of(cls, text: FeedText, found: Survey, match_date: float | None) -> SurveyedFile:
        shape = found.shape if match_date is None else attrs.evolve(found.shape, match_date=match_date)
        return cls(
            shape,
            text.size,
            text,
            found.all_fields,
            found.fields_are_comparable,
            found.records_moved,
            found.compared_path,
        )

    def records(self, *paths: tuple[str, ...]) -> Iterator[Record]:
        """The records at these paths. The lines of a PHP diagnostic are none."""
        if self.text is None:
            raise UnreadableRecords("its file is no longer stored")
        records = read_records(self.text, self.shape, paths)
        if self.shape.has_diagnostics and not self.shape.is_log:
            return (record for record in records if not _is_diagnostic(record))
        return records

    @lazy_attribute
    def count(self) -> int | None:
        """The number of records; None if they can't be read."""
        if self.shape.count is None or self.shape.has_diagnostics:
            with suppress(UnreadableRecords):
                return sum(1 for _ in self.records(self.shape.path))
        return self.shape.count

    @lazy_attribute
    def has_second_copy(self) -> bool:
        return self.text is not None and has_second_copy(self.text, self.shape)


def _is_diagnostic(record: Record) -> bool:
    first_value = str(next(iter(record.values()), ""))
    return diagnostics.is_diagnostic_line(first_value.encode(errors="replace"))
