"""The rules that hold a download, in the order in which they are tried. docs/checks.md has the same table.

To add a rule, write a pure function in structure.py or values.py, and add a row here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Flag, auto

import attrs

from feedkit._util.display import listed
from feedkit.checks import notices, structure, values
from feedkit.checks.examination import Examination
from feedkit.checks.values import FEWEST_RECORDS, FieldChange
from feedkit.errors import FeedEmpty, FeedError, FeedHeld, FeedShrank
from feedkit.settings.feed import Settings

MOST_NAMED_FIELDS = 8


class When(Flag):
    """A rule applies only if all of its conditions are met."""

    ALWAYS = 0
    CATALOGUE = auto()  # the feed does not say `delta = true`
    DELTA = auto()
    TWENTY_RECORDS = auto()  # in the last version
    SOUND_BASELINE = auto()  # see `_is_no_measure`
    NO_MAX_SHRINK = auto()
    SAME_FIELDS = auto()  # see `have_same_kind_of_records`


@attrs.frozen
class Rule:
    evidence: Callable[[Examination, Examination], str | None]
    when: When = When.ALWAYS
    error: type[FeedHeld] = FeedHeld
    advice: str = ""
    setting: str | None = None  # that the advice is about


@attrs.frozen
class FieldRule:
    """Is tried on each field of the last version."""

    evidence: Callable[[FieldChange], str | None]
    when: When = When.CATALOGUE | When.TWENTY_RECORDS | When.SAME_FIELDS


RULES: list[Rule | FieldRule] = [
    Rule(structure.new_diagnostics),
    Rule(structure.new_nul_run),
    Rule(structure.other_format, When.SOUND_BASELINE),
    Rule(
        structure.no_longer_decodes,
        When.SOUND_BASELINE,
        advice="if the encoding has changed, set `encoding`",
        setting="encoding",
    ),
    Rule(structure.notice_for_a_list),
    Rule(structure.records_elsewhere, When.SOUND_BASELINE | When.CATALOGUE),
    Rule(structure.lost_fields, When.SOUND_BASELINE | When.CATALOGUE),
    Rule(structure.lost_fields_of_delta, When.SOUND_BASELINE | When.DELTA),
    Rule(structure.cut_row),
    Rule(structure.no_longer_parses),
    Rule(structure.second_copy),
    Rule(structure.lost_file),
    Rule(structure.misfit_rows, When.TWENTY_RECORDS),
    Rule(values.lost_records, When.CATALOGUE | When.NO_MAX_SHRINK, FeedShrank),
    Rule(values.new_keys, When.CATALOGUE | When.TWENTY_RECORDS),
    FieldRule(values.emptied),
    FieldRule(values.zeroed),
    FieldRule(values.no_longer_numbers),
    FieldRule(values.rounded_by_excel),
    FieldRule(values.median_moved),
    FieldRule(values.collapsed),
    FieldRule(values.sold_out),
    FieldRule(values.garbled),
    Rule(values.hollowed_records, When.CATALOGUE | When.NO_MAX_SHRINK | When.SAME_FIELDS, FeedShrank),
]


@attrs.frozen
class HoldReason:
    error: FeedError
    field: str | None = None  # of the last version, if the finding is about one


def held_for(evidence: str, field: str | None = None) -> HoldReason:
    return HoldReason(FeedHeld(evidence, held=True), field)


def first_finding(
    new: Examination, old: Examination | None, settings: Settings, ignored: tuple[str, ...]
) -> HoldReason | None:
    """`old` is the last version that had records, or was binary."""
    if old is None:
        return held_for(evidence) if (evidence := structure.new_diagnostics(new, None)) else None
    if evidence := structure.older_match(new, old):
        return held_for(evidence)
    if settings.delta and new.has_only_deletions:
        return None
    if is_empty_export(new, old):
        finding, advice = "it has no records, and the last version had", "set `allow_empty` if that is normal"
        error = FeedEmpty(finding, advice=advice, setting="allow_empty", held=True)
        return None if settings.allow_empty else HoldReason(error)
    findings = list(_findings(new, old, _conditions(new, old, settings), ignored))
    if findings and not structure.lost_fields(new, old):  # or all of them would be named
        return _with_other_fields(*findings)
    return next(iter(findings), None)


def _findings(new: Examination, old: Examination, met: When, ignored: tuple[str, ...]) -> Iterator[HoldReason]:
    fields = list(values.field_changes(new.profile, old.profile, ignored)) if new.profile and old.profile else []
    for rule in (rule for rule in RULES if rule.when in met):
        if isinstance(rule, FieldRule):
            yield from (held_for(evidence, one.name) for one in fields if (evidence := rule.evidence(one)))
        elif evidence := rule.evidence(new, old):
            field = old.profile.key_fields[0] if rule.evidence is values.new_keys and old.profile else None
            yield HoldReason(rule.error(evidence, advice=rule.advice, setting=rule.setting, held=True), field)


def _with_other_fields(first: HoldReason, *later: HoldReason) -> HoldReason:
    """The first finding may be harmless, such as the end of a sale. Whoever accepts it must know of the others."""
    fields = dict.fromkeys(one.field for one in later if one.field and one.field != first.field)
    if not fields:
        return first
    names = listed([values.quoted(field) for field in fields], MOST_NAMED_FIELDS)
    return HoldReason(first.error.replace(finding=f"{first.error.finding}; also wrong: {names}"), first.field)


def is_empty_export(new: Examination, old: Examination) -> bool:
    """A single line of cells is an empty table only if it is the last version's header."""
    if not new.is_empty or old.shape.format == "opaque":
        return False
    is_other_line = new.width and not (old.shape.format in ("table", "text") and not structure.lost_fields(new, old))
    return not is_other_line or not (new.first_lines or new.shape.fields)


def have_same_kind_of_records(new: Examination, old: Examination) -> bool:
    """False also if a list has come to look like a table, or if only the old one's cells were in the wrong columns."""
    now, before = new.profile, old.profile
    if not (now and before and now.sampled and before.sampled):
        return False
    was_shifted = before.misfits * 2 > before.sampled and not now.misfits
    return (new.shape.format == "list") == (old.shape.format == "list") and not was_shifted


def _conditions(new: Examination, old: Examination, settings: Settings) -> When:
    met = When.DELTA if settings.delta else When.CATALOGUE
    if old.profile and old.profile.different >= FEWEST_RECORDS:
        met |= When.TWENTY_RECORDS
    if settings.max_shrink is None:
        met |= When.NO_MAX_SHRINK
    if have_same_kind_of_records(new, old):
        met |= When.SAME_FIELDS
    return met if _is_no_measure(old, new) else met | When.SOUND_BASELINE


def _is_no_measure(old: Examination, new: Examination) -> bool:
    """A poor version must not lock out a better one. It may have been a first download, or have been accepted.

    The last version is poor if it is damaged, or as scant as a notice: one record, or a few lines without field names.
    A download is better if it is sound and no smaller, and has named fields or many records.
    """
    # A notice says nothing of the encoding that the feed has.
    may_have_any_encoding = bool(new.shape.fields) and not (old.shape.fields or old.is_damaged)
    if (
        (new.has_broken_structure if may_have_any_encoding else new.is_damaged)
        or not old.profile
        or not new.profile
        or not (new.shape.fields or new.profile.count >= FEWEST_RECORDS)
    ):
        return False
    if old.is_damaged:
        return new.profile.different >= old.profile.different - 1  # a cut row, or a second header, was counted as one
    is_scant = old.profile.different <= 1 or (old.profile.different < FEWEST_RECORDS and not old.shape.fields)
    has_more = new.profile.count > 1 if not old.shape.fields else new.profile.count > old.profile.count
    return is_scant and old.size <= notices.LONGEST and (has_more or new.size > 2 * old.size)
