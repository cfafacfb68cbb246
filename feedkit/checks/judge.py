"""Decides whether a changed download is published, held or refused."""

from __future__ import annotations

import re
from contextlib import ExitStack, closing, suppress
from typing import Any

import attrs

from feedkit.checks import notices, refusals, rules, values
from feedkit.checks.examination import Examination, Examiner, ends_inside_old_line
from feedkit.checks.rules import HoldReason
from feedkit.checks.scan import ScanResult
from feedkit.errors import FeedEmpty, FeedHeld, InvalidContent
from feedkit.records import keys
from feedkit.records.description import left_out_by_key
from feedkit.records.diff import UnreadableSide
from feedkit.records.formats import lines
from feedkit.records.limits import BadSyntax, CutOff, DataAfterEnd, PastLimit, UnreadableRecords
from feedkit.records.profile import SharedWork, count_kept, fields_without_values
from feedkit.records.reading import resolve
from feedkit.records.settings import Envelope, RecordSettings
from feedkit.records.shape import Shape
from feedkit.records.text import FeedFile
from feedkit.settings.feed import Settings
from feedkit.unpack.streams import cut_off


@attrs.frozen
class LastVersion:
    """The baseline: the last published version that had records."""

    file: FeedFile | None  # None if it has been pruned
    size: int
    shape: Shape | None  # None if it has not been worked out


@attrs.frozen
class Judgement:
    finding: HoldReason | None  # the reason to hold it
    shape: str | None  # to be stored with the version
    has_records: bool  # whether later downloads are to be compared with it


def reads_records(settings: Settings) -> bool:
    return settings.strict or bool(settings.require)


def refusal_for(limit: PastLimit) -> InvalidContent:
    return InvalidContent(
        limit.reason,
        advice="ask the supplier, or set `strict = false` to take it unchecked",
        setting="strict",
        value="false",
    )


@attrs.frozen
class Judge:
    settings: Settings
    record_settings: RecordSettings  # with those that are stored for the feed
    baseline: LastVersion | None = None
    newest: FeedFile | None = None  # it is not the baseline if it has no records, or is another part of the source
    newest_size: int = 0
    has_next_page: bool = False

    def judge(self, file: FeedFile, scanned: ScanResult | None, match_date: float | None) -> Judgement:
        """For a file that has passed `refusals.inspect`. Raises a FeedError or PastLimit if it is refused.

        `scanned` is the result of a scan that ran during the transfer. `match_date` is the source file's
        modification time if a pattern such as `prices-*.csv` picked it, and otherwise None.
        """
        settings = self.settings
        only_a_header = refusals.only_a_header(file, self.newest, settings)
        if only_a_header and not settings.strict:
            raise only_a_header
        shrinkage = refusals.shrinkage(file.size, self.newest_size, settings)
        too_small = HoldReason(shrinkage) if shrinkage else None
        if not reads_records(settings):
            return Judgement(too_small, shape=None, has_records=bool(file.head))

        with ExitStack() as cleanup:
            examiner = Examiner(file, scanned, self.record_settings, self._usual, cleanup)
            new, old = (
                self._examine(examiner, match_date, cleanup) if settings.strict else (examiner.first_look(), None)
            )
            finding = None
            if settings.strict:
                self._refuse_cut_or_error(examiner, new, old)
                finding = HoldReason(only_a_header) if old and only_a_header else self._first_finding(new, old)
            if not (finding and isinstance(finding.error, FeedEmpty)):
                finding = too_small or finding or self._lacks_required(examiner)
            if settings.strict and not finding:
                finding = self.cannot_be_imported(file)
        is_empty = (new.is_empty and new.shape.format != "opaque") or not file.head
        has_records = not is_empty and not (finding and isinstance(finding.error, FeedEmpty))
        return Judgement(finding, attrs.evolve(new.shape, **self._source_facts(match_date)).to_json(), has_records)

    def _source_facts(self, match_date: float | None) -> dict[str, Any]:
        """The parts of a shape that the file does not show."""
        return {"match_date": match_date, "has_next_page": self.has_next_page, "is_joined": self.settings.joins_pages}

    def _first_finding(self, new: Examination, old: Examination | None) -> HoldReason | None:
        return rules.first_finding(new, old, self.settings, self.record_settings.ignored)

    def _examine(
        self, examiner: Examiner, match_date: float | None, cleanup: ExitStack
    ) -> tuple[Examination, Examination | None]:
        """The download and the last version. Estimates for large files can only clear a download, never hold it."""
        last, old_examiner, shared = self.baseline, None, SharedWork()
        if last and last.file:
            with suppress(PastLimit):  # it was published unchecked
                old_examiner = Examiner(last.file, last.shape, self.record_settings, None, cleanup)
        for may_estimate in True, False:
            old = self._examine_last(old_examiner, may_estimate, shared)
            # Empty versions may follow until this file is pruned, and then only its shape is left.
            needs_profile = old or self.settings.allow_empty
            new = examiner.examine(may_estimate, shared) if needs_profile else examiner.first_look()
            new = attrs.evolve(new, shape=attrs.evolve(new.shape, **self._source_facts(match_date)))
            if old and old_examiner:
                new = self._with_comparisons(new, old, examiner, old_examiner)
            is_estimate = any(one and one.profile and one.profile.is_estimate for one in (new, old))
            if not (old and is_estimate) or (_has_similar_count(new, old) and not self._first_finding(new, old)):
                break
        return new, old

    def _examine_last(self, examiner: Examiner | None, may_estimate: bool, shared: SharedWork) -> Examination | None:
        last = self.baseline
        if last and last.shape and not last.file:
            return Examination(shape=last.shape, size=last.size)
        with suppress(PastLimit):
            if last and examiner and not (old := examiner.examine(may_estimate, shared)).is_empty:
                stored = last.shape or old.shape
                shape = attrs.evolve(old.shape, match_date=stored.match_date, is_joined=stored.is_joined)
                return attrs.evolve(old, shape=shape)
        return None

    def _with_comparisons(self, new: Examination, old: Examination, now: Examiner, before: Examiner) -> Examination:
        if not (now.reading and before.reading and new.profile and old.profile):
            return new
        kept = None
        has_keys = len(old.profile.keys) >= values.FEWEST_RECORDS and rules.have_same_kind_of_records(new, old)
        if has_keys and not self.settings.delta:
            new_names = {one.name: one.new_name for one in values.field_changes(new.profile, old.profile)}
            fields = [one if self.record_settings.key else new_names.get(one, one) for one in old.profile.key_fields]
            if self.record_settings.key or not any(keys.find_name(fields, one) for one in self.record_settings.ignored):
                enough = int(len(old.profile.keys) * values.KEPT_SHARE) + 1
                kept = count_kept(now.reading, new.profile, old.profile, tuple(fields), enough)
        return attrs.evolve(new, kept_keys=kept, ends_inside_old_line=ends_inside_old_line(now.reading, before.reading))

    @property
    def _usual(self) -> Envelope | None:
        return self.baseline.shape.envelope if self.baseline and self.baseline.shape else None

    def _refuse_cut_or_error(self, examiner: Examiner, new: Examination, old: Examination | None) -> None:
        if _is_cut(examiner, new):
            raise cut_off("XML" if new.shape.format == "xml" else "JSON")
        if examiner.file.size > 4 * notices.LONGEST or new.shape.format == "opaque":
            return
        if new.shape.format == "text" and not notices.begins_as_error_line(examiner.file.head):
            return
        usual_fields = old.shape.fields if old and old.shape.format == "json lines" else ()
        if examiner.reading and notices.calls_itself_an_error(examiner.reading.format, usual_fields):
            raise refusals.error_message()

    def _lacks_required(self, examiner: Examiner) -> HoldReason | None:
        missing = list(self.settings.require)
        if missing and (reading := examiner.reading):
            format = reading.format
            if format.name == "list":  # its first line may be the header of a single column
                first = [line.decode() for line in lines.entries(format.text.head[:2000].rpartition(b"\n")[0])][:1]
                missing = [name for name in missing if not keys.find_name(first, name)]
            with suppress(UnreadableRecords):
                if not any(batch.raws for batch in format.split()):
                    unnamed = [name for name in missing if not keys.find_name(format.columns, name)]
                    missing = [] if self.settings.allow_empty else unnamed
                    return _lacks(missing)
            missing = fields_without_values(reading, missing)
        return _lacks(missing)

    def cannot_be_imported(self, file: FeedFile) -> HoldReason | None:
        """With a key, what is published can be imported. So the file is read just as a diff will read it."""
        if not self.record_settings.key or not file.head:
            return None
        try:
            with closing(resolve(file, self.record_settings, self._usual)) as reading:
                left_out_by_key(reading)
        except (UnreadableRecords, UnreadableSide) as error:
            cause = error.error if isinstance(error, UnreadableSide) else error
            return HoldReason(FeedHeld(f"a diff could not read it: {cause.finding}", advice=cause.advice, held=True))
        return None


def _lacks(fields: list[str]) -> HoldReason | None:
    names = ", ".join(map(repr, fields))
    error = FeedHeld(f"its records lack {names}", advice="see `require`", setting="require", held=True)
    return HoldReason(error, fields[0]) if fields else None


def _has_similar_count(new: Examination, old: Examination) -> bool:
    """So similar that the error of the estimates can hide neither a loss nor a second copy."""
    return new.count is not None and old.count is not None and 0.9 * old.count < new.count < 1.4 * old.count


def _is_cut(examiner: Examiner, new: Examination) -> bool:
    if new.shape.format == "xml":
        return bool(examiner.scanned and examiner.scanned.xml_is_cut)
    # In this order, so that the records of a first download are not even opened.
    if not (new.profile and isinstance(error := new.profile.error, BadSyntax) and examiner.reading):
        return False
    if isinstance(error, CutOff) and not (new.profile.damaged or new.shape.has_nul_run or new.shape.has_diagnostics):
        return True
    # After an error the brackets can't be trusted, and text such as "[0, 1) small" may never have been JSON.
    text = examiner.reading.format.text
    is_open = not isinstance(error, DataAfterEnd) and not text.tail.rstrip().endswith((b"]", b"}"))
    return is_open and re.match(rb'[\s\[]*\{\s*"', text.head) is not None
