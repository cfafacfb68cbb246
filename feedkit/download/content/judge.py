"""Decides whether a changed download is published, held or refused. Runs on a worker thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import BinaryIO

import attrs

from feedkit.download.content import checks, holds, losses
from feedkit.download.content.error_reports import calls_itself_an_error
from feedkit.download.content.streams import cut_off
from feedkit.download.content.surveyed import SurveyedFile
from feedkit.errors import FeedEmpty, FeedError, InvalidContent
from feedkit.records.scan import ScanResult, scan
from feedkit.records.shape import Shape
from feedkit.records.survey import survey
from feedkit.records.text import FeedText
from feedkit.settings.feed import Settings


@attrs.frozen
class LastVersion:
    """The baseline: the last published version that had records."""

    file: BinaryIO | None  # None if it has been pruned
    size: int
    shape: str | None  # None if it has not been worked out


@attrs.frozen
class Judgement:
    reason_to_hold: FeedError | None
    shape: str | None  # to be stored with the version
    has_records: bool  # whether later downloads are to be compared with it


def reads_records(settings: Settings) -> bool:
    return settings.strict or bool(settings.require)


@attrs.frozen
class Judge:
    """`checkpoint` is called between chunks, and raises if the download has been cancelled."""

    settings: Settings
    baseline: LastVersion | None  # what the download's records are compared with
    newest: BinaryIO | None  # the newest version; it is not the baseline if it has no records or another source
    newest_size: int
    checkpoint: Callable[[], None]

    def judge(self, text: FeedText, scanned: ScanResult | None, match_date: float | None) -> Judgement:
        """For a file that has passed `checks.inspect`. Raises if it is refused.

        `scanned` is the result of a scan that ran during the transfer. `match_date` is the source file's
        modification time if a pattern such as `prices-*.csv` picked it, and otherwise None.
        """
        settings = self.settings
        only_a_header = checks.only_a_header(text, self.newest, settings)
        if only_a_header and not settings.strict:
            raise only_a_header
        too_small = checks.shrinkage(text.size, self.newest_size, settings)
        if not reads_records(settings):
            return Judgement(too_small, shape=None, has_records=bool(text.head))

        scanned = scanned or scan(text.raw_chunks())
        old = self._surveyed_baseline()
        found = survey(text, scanned, old.shape if old else None, settings.require)
        new = SurveyedFile.of(text, found, match_date)
        reason: FeedError | None = None
        if settings.strict:
            _refuse_cut_or_error(text, scanned, found.shape, old.shape if old else None)
            reason = (old and only_a_header) or holds.reason_to_hold(new, old, settings)
        if reason and old and holds.may_be_poor(old):
            # A notice or a damaged file does not show where the records are, so survey the download without it.
            afresh = SurveyedFile.of(text, survey(text, scanned, None, settings.require), match_date)
            if holds.is_better(afresh, old):
                new, reason = afresh, None
        reason = reason or holds.lacks_required(new, settings) or too_small
        # A binary feed has no records, but it must end the comparison with an older version that had some.
        has_records = new.shape.has_records or new.shape.format == "opaque"
        shape = new.shape
        if settings.allow_empty:  # empty versions may follow until this file is pruned, and then only its shape is left
            shape = attrs.evolve(shape, start_hash=losses.hash_of_first_records(new))
        return Judgement(reason, shape.to_json(), has_records and not isinstance(reason, FeedEmpty))

    def _surveyed_baseline(self) -> SurveyedFile | None:
        if self.baseline is None:
            return None
        text = FeedText(self.baseline.file, self.checkpoint) if self.baseline.file else None
        shape = Shape.from_json(self.baseline.shape)
        if shape is None and text is not None:
            try:
                shape = survey(text, scan(text.raw_chunks()), None).shape
            except InvalidContent:  # it is past a limit, and was published unchecked
                return None
        if shape is None or not (shape.has_records or shape.format == "opaque"):
            return None
        return SurveyedFile(shape, self.baseline.size, text)


def _refuse_cut_or_error(text: FeedText, scanned: ScanResult, shape: Shape, baseline: Shape | None) -> None:
    if scanned.parsed.ends_inside:
        raise cut_off(scanned.syntax.upper())
    if not _is_usual_json_line(shape, baseline) and calls_itself_an_error(text, shape):
        raise InvalidContent(
            "it is an error message from the supplier, sent as if it were the feed; check `location` and the login, "
            "or set `strict = false` if it is the feed"
        )


def _is_usual_json_line(shape: Shape, baseline: Shape | None) -> bool:
    """Whether it has all fields of the baseline's lines. It is then a record, even if that is about an error."""
    if baseline is None or not shape.format == baseline.format == "json lines":
        return False
    return bool(baseline.fields) and set(baseline.fields) <= set(shape.fields)
