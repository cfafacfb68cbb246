"""The rules on a full catalogue's records, keys and values. Each gives its evidence, or None.

The evidence names a field of the last version, and never quotes a value.

Beside each threshold stands what other values gave on eight shops' real histories. With these, 0 of 40 broken versions
were published, and 4 of 630 honest ones were held.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

import attrs

from feedkit.checks.examination import Examination
from feedkit.records import keys
from feedkit.records.field_profile import FieldProfile
from feedkit.records.key_guess import is_named_as_id
from feedkit.records.profile import Profile

FEWEST_RECORDS = 20  # in the last version, for these rules to apply; also the fewest that count as a loss
FEWEST_BYTES = 2048  # the same for a file whose records can't be counted
LOST_SHARE = 0.2  # 0.1 held 7 honest versions; 0.3 published 2 broken ones
KEPT_SHARE = 0.1  # of the keys; 0.5 gave the same, but a season's new range may keep fewer
EMPTIED_SHARE = 0.5  # 0.2 gave the same
ZERO_SHARE = 0.25  # 0.1 gave the same; 0.4 published 1 broken version
MEDIAN_FACTOR = 5  # 2 gave the same, but a sale may halve the prices
COLLAPSE_FACTOR = 10
MOSTLY = 0.8  # the share of a field's values that must be numbers for it to be a field of numbers

_RECENT_DATE = re.compile(
    r"""20\d\d[-./]\d\d[-./]\d\d | 20[23]\d[01]\d[0-3]\d(\d{4}|\d{6})?\b  # 2027-01-31, 20270131
    | \d\d?[-./]\d\d?[-./]20\d\d | [0-3]\d[./][0-3]\d[./][23]\d\b  # 1/31/2027, 31.01.27
    | (\w{3},?\s)?(\d\d?\s\w{3,9}|\w{3,9}\s\d\d?,?)\s20\d\d  # Sun, 31 Jan 2027; January 31, 2027
    | 1[7-9]\d{8}(\d{3})?\b  # Unix time, in seconds or milliseconds""",
    re.VERBOSE,
)
_OUT_OF_STOCK = re.compile(r"(.*/)?out.?of.?stock", re.I)  # as Google, Meta and schema.org write it
_NOUNS = {"table": "rows", "list": "lines"}


def lost_records(new: Examination, old: Examination) -> str | None:
    now, before = new.count, old.count
    if now is None or before is None:
        has_halved = old.size >= FEWEST_BYTES and new.size * 2 <= old.size
        return f"it has {new.size:,} of the last version's {old.size:,} bytes" if has_halved else None
    if before - now < max(FEWEST_RECORDS, before * LOST_SHARE):
        return None
    if new.profile and old.profile and _is_nearly_all(new.profile.with_data, old.profile.with_data):
        return None  # only repetitions have gone, or rows such as those for further images
    return f"it has {now:,} of the last version's {before:,} {_NOUNS.get(old.shape.format, 'records')}"


def _is_nearly_all(now: int, before: int) -> bool:
    return now > before * (1 - LOST_SHARE / 2)


def hollowed_records(new: Examination, old: Examination) -> str | None:
    """As many records are there, but many have become empty or repeat others."""
    now, before = new.profile, old.profile
    if not (now and before) or now.is_partial or before.full - now.full < max(FEWEST_RECORDS, before.full * LOST_SHARE):
        return None
    counted = "not counting repeated and mostly empty ones"
    return f"it has {now.full:,} of the last version's {before.full:,} records, {counted}"


def new_keys(new: Examination, old: Examination) -> str | None:
    if new.kept_keys is None or not new.profile or not old.profile:
        return None
    # A loss of records that `max_shrink` allows is no loss of keys.
    if new.kept_keys > len(old.profile.keys) * KEPT_SHARE * min(1, new.profile.count / old.profile.count):
        return None
    if missing := [name for name in old.profile.key_fields if _has_gone(name, new.profile, old.profile)]:
        return f"{quoted(missing[0])}, which identified its records, is missing"
    fields, share = " and ".join(map(quoted, old.profile.key_fields)), new.kept_keys / len(old.profile.keys)
    subject = "lines" if old.shape.format == "list" else f"values of {fields}"
    return f"it has kept {share:.0%} of the last version's {subject}, so an importer would replace its records"


def _has_gone(field: str, new: Profile, old: Profile) -> bool:
    return bool(keys.find_name(old.fields, field)) and not keys.find_name(new.fields, field)


@attrs.frozen
class FieldChange:
    """One field in both versions. It may have another name in the new one."""

    name: str
    new_name: str
    new: FieldProfile
    old: FieldProfile
    new_records: Profile
    old_records: Profile

    @property
    def totals(self) -> tuple[int, int]:
        """The sampled records now and before. Sparse ones don't count, unless full ones have become sparse."""
        now, before = self.new_records, self.old_records
        if _is_nearly_all(now.full, before.full):
            return max(now.sampled - now.sparse, self.new.filled), max(before.sampled - before.sparse, self.old.filled)
        return now.sampled, before.sampled

    def growth(self, now: int, before: int) -> float:
        """How much larger a share of the records it is."""
        total_now, total_before = self.totals
        return now / total_now - before / total_before

    def evidence(self, state: str, now: int, before: int) -> str:
        total = self.new_records.count
        earlier = _scaled(before, self.old_records) if before else "none"
        counts = f"{_scaled(now, self.new_records)} of {total:,} records, and was in {earlier}"
        return f"{quoted(self.name)} is {state} in {counts}"

    @property
    def was_numeric(self) -> bool:
        return self.old.numeric >= max(FEWEST_RECORDS / 2, self.old.filled * MOSTLY)

    @property
    def is_id(self) -> bool:
        """True for `categoryId`, and false for `price_paid`."""
        return is_named_as_id(self.name) and not self.old.has_fractions


def _scaled(sampled: int, records: Profile) -> str:
    if records.sampled == records.count or not sampled:
        return f"{sampled:,}"
    return f"{'' if sampled == records.sampled else 'about '}{round(sampled * records.count / records.sampled):,}"


def quoted(name: str) -> str:
    return f"`{''.join(character for character in name[:100] if character.isprintable() and character != '`')}`"


def field_changes(new: Profile, old: Profile, ignored: Collection[str] = ()) -> Iterator[FieldChange]:
    """Each field of the last version, apart from those that are ignored or stand inside an ignored one."""
    newcomers = {name: field for name, field in new.fields.items() if _is_hardly_filled(old.fields.get(name), field)}
    for name, before in old.fields.items():
        outer_names = [name[:end] for end, character in enumerate(f"{name}.") if character == "."]
        if any(keys.find_name(outer_names, one) for one in ignored):
            continue
        new_name, now = name, new.fields.get(name, FieldProfile())
        if _is_hardly_filled(now, before) and (
            renamed := _successor(before, name in new.fields, newcomers, old.fields)
        ):
            new_name, now = renamed, newcomers.pop(renamed)
        yield FieldChange(name, new_name, now, before, new, old)


def _is_hardly_filled(field: FieldProfile | None, other: FieldProfile) -> bool:
    return (field.filled if field else 0) * 2 <= other.filled > 0


def _successor(
    before: FieldProfile, name_remains: bool, newcomers: dict[str, FieldProfile], old_names: Collection[str]
) -> str | None:
    """The new field that has most of its values. If its name has gone, a new name with similar values will do.

    If both names stand in both versions, as `price` and `sale_price` may, the values are in the wrong one.
    """

    def shared(name: str) -> float:
        return len(before.values & newcomers[name].values) / len(before.values)

    moved = [name for name in newcomers if not (name_remains and name in old_names) and shared(name) >= 0.5]
    if moved or name_remains:
        return max(moved, key=shared, default=None)
    similar = (name for name, field in newcomers.items() if name not in old_names and _are_similar(field, before))
    return max(similar, key=shared, default=None)


def _are_similar(new: FieldProfile, old: FieldProfile) -> bool:
    """Whether they look alike. Two samples of a large feed may have no value in common."""
    if _has_dates(new) or _has_dates(old):
        return _has_dates(new) and _has_dates(old)
    are_numbers = [field.numeric >= field.filled * MOSTLY for field in (new, old)]
    if not all(are_numbers):
        return not any(are_numbers) and _is_near(new.text_length, old.text_length)
    # The median is 0 if all are zero, which `zeroed` then reports.
    return not new.median or (_is_near(new.median, old.median) and (new.has_fractions or not old.has_fractions))


def _is_near(now: float, before: float) -> bool:
    return before / 1.5 <= now <= before * 1.5


def _has_dates(field: FieldProfile) -> bool:
    return all(map(_RECENT_DATE.match, field.examples))


def emptied(field: FieldChange) -> str | None:
    if -field.growth(field.new.filled, field.old.filled) < EMPTIED_SHARE:
        return None
    now, before = field.new_records.sampled - field.new.filled, field.old_records.sampled - field.old.filled
    return field.evidence("empty" if field.new.present else "missing", now, before)


def zeroed(field: FieldChange) -> str | None:
    now, before = field.new.zero, field.old.zero
    return field.evidence("0", now, before) if field.was_numeric and field.growth(now, before) >= ZERO_SHARE else None


def no_longer_numbers(field: FieldChange) -> str | None:
    now, before = field.new.filled - field.new.numeric, field.old.filled - field.old.numeric
    has_become_text = field.was_numeric and not field.is_id and field.growth(now, before) >= EMPTIED_SHARE
    return field.evidence("text instead of a number", now, before) if has_become_text else None


def rounded_by_excel(field: FieldChange) -> str | None:
    """As when the EAN 4006381333931 has become 4.00638E+12."""
    now, before = field.new.with_exponent, field.old.with_exponent
    is_rounded = field.growth(now, before) >= ZERO_SHARE
    return field.evidence("rounded and written with an exponent", now, before) if is_rounded else None


def median_moved(field: FieldChange) -> str | None:
    now, before = field.new, field.old
    has_enough = min(now.numeric - now.zero, before.numeric - before.zero) >= FEWEST_RECORDS / 2
    if not (field.was_numeric and has_enough) or field.is_id:
        return None
    below, factor, above = (one / other for one, other in zip(now.middle, before.middle, strict=True))
    about = "" if field.new_records.sampled == field.new_records.count else "about "
    # Between cheap and dear products, two that change sides can move the median. They don't move its neighbours.
    if min(factor, max(below, above)) >= MEDIAN_FACTOR:
        return f"the median of {quoted(field.name)} is {about}{factor:,.0f} times the last version's"
    if max(factor, min(below, above)) <= 1 / MEDIAN_FACTOR:
        return f"the median of {quoted(field.name)} is {about}1/{1 / factor:,.0f} of the last version's"
    return None


def collapsed(field: FieldChange) -> str | None:
    now, before = len(field.new.values), len(field.old.values)
    if before < FEWEST_RECORDS or not 0 < now * COLLAPSE_FACTOR <= min(before, field.new.filled):
        return None
    if _has_dates(field.new) and _has_dates(field.old):  # all were updated at once
        return None
    where = "" if field.new_records.sampled == field.new_records.count else " in a sample"
    return f"{quoted(field.name)} has {now:,} different value{'s' * (now > 1)}{where}, and had {before:,}"


def sold_out(field: FieldChange) -> str | None:
    now, before = field.new.examples, field.old.examples
    if not (now and before and all(map(_OUT_OF_STOCK.fullmatch, now))) or _OUT_OF_STOCK.fullmatch(before[0]):
        return None
    return f"{quoted(field.name)} has no product in stock any more"


def garbled(field: FieldChange) -> str | None:
    """Where a field had letters such as "ä", half of them have become such as "Ã¤"."""
    now, before = field.new, field.old
    sound_now, sound_before = now.not_ascii - now.garbled, before.not_ascii - before.garbled
    lost_share = -field.growth(sound_now, sound_before)
    is_replaced = min(lost_share, field.growth(now.garbled, before.garbled)) * field.totals[1] >= sound_before / 4
    return (
        field.evidence("double-encoded or garbled", now.garbled, before.garbled)
        if sound_before and is_replaced
        else None
    )
