"""The rules on a full catalogue's records, keys and values. Each gives its evidence, or None.

The evidence names a field of the last version, and never quotes a value. docs/checks.md has the measurements behind
the thresholds.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import attrs

from feedkit.checks.examination import Examination
from feedkit.records import keys
from feedkit.records.key_guess import is_named_as_id
from feedkit.records.profile import FieldProfile, Profile

FEWEST_RECORDS = 20  # in the last version, for these rules to apply; also the fewest that count as a loss
FEWEST_BYTES = 2048  # the same for a file whose records can't be counted
LOST_SHARE = 0.2
KEPT_SHARE = 0.1  # of the keys
EMPTIED_SHARE = 0.5
ZERO_SHARE = 0.25
MEDIAN_FACTOR = 5
COLLAPSE_FACTOR = 10
MOSTLY = 0.8  # the share of a field's values that must be numbers for it to be a field of numbers

_NOUNS = {"table": "rows", "list": "lines"}


def lost_records(new: Examination, old: Examination) -> str | None:
    now, before = new.count, old.count
    if now is None or before is None:
        has_halved = old.size >= FEWEST_BYTES and new.size * 2 <= old.size
        return f"it has {new.size:,} of the last version's {old.size:,} bytes" if has_halved else None
    if before - now < max(FEWEST_RECORDS, before * LOST_SHARE):
        return None
    if new.profile and old.profile and new.profile.different > old.profile.different * (1 - LOST_SHARE / 2):
        return None  # only repetitions have gone
    return f"it has {now:,} of the last version's {before:,} {_NOUNS.get(old.shape.format, 'records')}"


def new_keys(new: Examination, old: Examination) -> str | None:
    if new.kept_keys is None or not new.profile or not old.profile:
        return None
    # A loss of records that `max_shrink` allows is no loss of keys.
    if new.kept_keys > len(old.profile.keys) * KEPT_SHARE * min(1, new.profile.count / old.profile.count):
        return None
    fields, share = " and ".join(map(_quoted, old.profile.key_fields)), new.kept_keys / len(old.profile.keys)
    subject = "lines" if old.shape.format == "list" else f"values of {fields}"
    return f"it has kept {share:.0%} of the last version's {subject}, so an importer would replace its records"


@attrs.frozen
class FieldChange:
    """One field in both versions. It may have another name in the new one."""

    name: str
    new_name: str
    new: FieldProfile
    old: FieldProfile
    new_records: Profile
    old_records: Profile

    def growth(self, now: int, before: int) -> float:
        """How much larger a share of the records it is."""
        return now / self.new_records.sampled - before / self.old_records.sampled

    def evidence(self, state: str, now: int, before: int) -> str:
        total = self.new_records.count
        counts = (
            f"{_scaled(now, self.new_records)} of {total:,} records, and was in {_scaled(before, self.old_records)}"
        )
        return f"{_quoted(self.name)} is {state} in {counts}"

    @property
    def was_numeric(self) -> bool:
        return self.old.numeric >= max(FEWEST_RECORDS / 2, self.old.filled * MOSTLY)


def _scaled(sampled: int, records: Profile) -> str:
    if records.sampled == records.count or not sampled:
        return f"{sampled:,}"
    return f"{'' if sampled == records.sampled else 'about '}{round(sampled * records.count / records.sampled):,}"


def _quoted(name: str) -> str:
    return f"`{''.join(character for character in name[:100] if character.isprintable() and character != '`')}`"


def field_changes(new: Profile, old: Profile, ignored: Collection[str] = ()) -> Iterator[FieldChange]:
    """Each field of the last version, apart from those that are ignored or stand inside an ignored one."""
    newcomers = {name: field for name, field in new.fields.items() if _is_hardly_filled(old.fields.get(name), field)}
    for name, before in old.fields.items():
        outer_names = [name[:end] for end, character in enumerate(f"{name}.") if character == "."]
        if any(keys.find_name(outer_names, one) for one in ignored):
            continue
        new_name, now = name, new.fields.get(name, FieldProfile())
        if _is_hardly_filled(now, before) and (renamed := _successor(before, name in new.fields, newcomers)):
            new_name, now = renamed, newcomers.pop(renamed)
        yield FieldChange(name, new_name, now, before, new, old)


def _is_hardly_filled(field: FieldProfile | None, other: FieldProfile) -> bool:
    return (field.filled if field else 0) * 2 <= other.filled > 0


def _successor(before: FieldProfile, name_remains: bool, newcomers: dict[str, FieldProfile]) -> str | None:
    """The new field that has most of its values. If its name has gone, any new field of the same kind will do."""

    def shared(name: str) -> float:
        return len(before.values & newcomers[name].values) / len(before.values)

    def is_numeric(field: FieldProfile) -> bool:
        return field.numeric >= field.filled * MOSTLY

    alike = [name for name, field in newcomers.items() if is_numeric(field) == is_numeric(before)]
    best = max(alike, key=shared, default=None)
    return best if best and (shared(best) >= 0.5 or not name_remains) else None


def emptied(field: FieldChange) -> str | None:
    now, before = field.new_records.sampled - field.new.filled, field.old_records.sampled - field.old.filled
    return field.evidence("empty", now, before) if field.growth(now, before) >= EMPTIED_SHARE else None


def zeroed(field: FieldChange) -> str | None:
    now, before = field.new.zero, field.old.zero
    return field.evidence("0", now, before) if field.was_numeric and field.growth(now, before) >= ZERO_SHARE else None


def no_longer_numbers(field: FieldChange) -> str | None:
    now, before = field.new.filled - field.new.numeric, field.old.filled - field.old.numeric
    has_become_text = (
        field.was_numeric and field.growth(now, before) >= EMPTIED_SHARE and not is_named_as_id(field.name)
    )
    return field.evidence("no number", now, before) if has_become_text else None


def median_moved(field: FieldChange) -> str | None:
    """The median of a field such as `categoryId` means nothing."""
    now, before = field.new, field.old
    has_enough = min(now.numeric - now.zero, before.numeric - before.zero) >= FEWEST_RECORDS / 2
    if not (field.was_numeric and has_enough) or is_named_as_id(field.name):
        return None
    if now.median >= before.median * MEDIAN_FACTOR:
        return f"the median of {_quoted(field.name)} is {now.median / before.median:,.0f} times the last version's"
    if now.median * MEDIAN_FACTOR <= before.median:
        return f"the median of {_quoted(field.name)} is 1/{before.median / now.median:,.0f} of the last version's"
    return None


def collapsed(field: FieldChange) -> str | None:
    now, before = len(field.new.values), len(field.old.values)
    if before < FEWEST_RECORDS or not 0 < now * COLLAPSE_FACTOR <= min(before, field.new.filled):
        return None
    where = "" if field.new_records.sampled == field.new_records.count else " in a sample"
    return f"{_quoted(field.name)} has {now:,} different value{'s' * (now > 1)}{where}, and had {before:,}"


def garbled(field: FieldChange) -> str | None:
    """Where a field had letters such as "ä", half of them have become such as "Ã¤"."""
    now, before = field.new, field.old
    sound_now, sound_before = now.not_ascii - now.garbled, before.not_ascii - before.garbled
    lost_share = -field.growth(sound_now, sound_before)
    is_replaced = (
        min(lost_share, field.growth(now.garbled, before.garbled)) * field.old_records.sampled >= sound_before / 4
    )
    return field.evidence("double-encoded", now.garbled, before.garbled) if sound_before and is_replaced else None
