"""The rules on a download's structure. Each compares it with the last version, and gives its evidence or None.

No evidence quotes the download, which may echo a key.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from feedkit.checks import notices
from feedkit.checks.examination import Examination
from feedkit.records.formats.list_names import local_name
from feedkit.records.keys import bare_name

FORMAT_NAMES = {
    "opaque": "a binary file or a page",
    "xml": "XML",
    "json": "JSON",
    "json lines": "JSON Lines",
    "table": "a table",
    "list": "plain text",
    "text": "text",
}


def older_match(new: Examination, old: Examination) -> str | None:
    now, before = new.shape.match_date, old.shape.match_date
    if now is None or before is None or now >= before:
        return None
    return "the newest file that matches is older than the one that gave the last version"


def new_diagnostics(new: Examination, old: Examination | None) -> str | None:
    had_some = old is not None and old.shape.has_diagnostics
    is_log = new.is_log and (old is None or old.shape.format == "list")
    if not new.shape.has_diagnostics or had_some or is_log:
        return None
    return "it has a PHP warning or error message outside its data"


def new_nul_run(new: Examination, old: Examination) -> str | None:
    if new.shape.has_nul_run and not old.shape.has_nul_run:
        return "it has a run of NUL bytes, and the last version had none"
    return None


def other_format(new: Examination, old: Examination) -> str | None:
    now, before = new.shape, old.shape
    formats = {now.format, before.format}
    if now.is_joined and not before.is_joined and now.format in ("json", "json lines"):  # `pages` was set since
        return None
    if before.format == "opaque" or (formats == {"json", "json lines"} and not (now.paths or before.paths)):
        return None  # JSON Lines with a single line look like JSON
    # A list of addresses with commas looks like a table, and a single column may gain a second.
    has_same_header = not now.fields or bare_name(now.fields[0]) in map(_bare, old.first_lines)
    if formats <= {"table", "list", "text"} and not before.fields and (has_same_header or not old.profile):
        return None
    if new.problem and now.format != before.format:
        return f"its records can't be read: {new.problem}"
    if now.format != before.format:
        return f"it is {FORMAT_NAMES[now.format]}, and the last version was {FORMAT_NAMES[before.format]}"
    if now.root != before.root and not new.problem:
        return f"the {FORMAT_NAMES[now.format]} has another root than the last version"
    return None


def _bare(line: bytes) -> str:
    return bare_name(line.decode(errors="replace"))


def no_longer_decodes(new: Examination, old: Examination) -> str | None:
    if new.is_decoded or not old.is_decoded or old.shape.format == "opaque":
        return None
    return f"its text no longer decodes as the last version's did, first in line {new.undecodable_line:,}"


def cut_row(new: Examination, old: Examination) -> str | None:
    # In a ragged table a short last row is normal, unless the line break after it has gone too.
    is_ragged = bool(new.profile and new.profile.misfits > 1 and old.profile and old.profile.misfits)
    may_be_short = is_ragged and (new.ends_with_line_break or not old.ends_with_line_break)
    if old.last_row_is_whole and not (new.last_row_is_whole or may_be_short):
        return "its last row is cut off or lacks cells, and the last version's was whole"
    if new.ends_inside_old_line:
        return "it ends in the middle of a line that the last version had whole"
    return None


def no_longer_parses(new: Examination, old: Examination) -> str | None:
    if new.shape.parses or not old.shape.parses:
        return None
    if new.problem:
        return f"its records can't be read: {new.problem}"
    fault = f"the {FORMAT_NAMES[new.shape.format]} has a syntax error or data after its end"
    if new.shape.format == "table":
        fault = "some of its rows can't be read, as after a stray quote"
    where = f"; the first is near line {new.unreadable_line:,}" if new.unreadable_line else ""
    return f"{fault}, and the last version had none{where}"


def second_copy(new: Examination, old: Examination) -> str | None:
    if not (now := new.profile) or not (before := old.profile):
        return None
    if now.repeats_header and not before.repeats_header:
        return "its header comes again part-way, as if it held a second copy of itself"
    # A second copy doubles the number of records for each different one. The margin is for a few that have changed.
    is_doubled = now.count * max(1, before.different) >= 1.8 * max(1, before.count) * now.different
    if is_doubled and now.count >= 10:
        return f"it has {now.count:,} records, of which only {now.different:,} differ, as if it held a second copy"
    return None


def records_elsewhere(new: Examination, old: Examination) -> str | None:
    now, before = (set(map(_lasting_part, one.shape.paths)) for one in (new, old))
    if not before or now & before or new.shape.format != old.shape.format or new.shape.is_joined:
        return None
    # With one item, a list may look like a single record.
    if new.count == 1 and old.shape.fields and not lost_fields(new, old):
        return None
    return f"the {FORMAT_NAMES[new.shape.format]} has no records where the last version had them"


def _lasting_part(path: str) -> str:
    """Without a date in it, and without XML's prefixes."""
    return re.sub(r"\d{4}[\d:T._-]*", "0", "/".join(map(local_name, path.split("/"))))


def notice_for_a_list(new: Examination, old: Examination) -> str | None:
    """A list of codes may not become a few words, and a list of words no sentences or complaint."""
    is_comparable = old.shape.format == "opaque" or bool(old.first_lines)
    if not is_comparable or new.size > notices.LONGEST or new.tone <= old.tone or new.first_lines & old.first_lines:
        return None
    return f"it is a short notice, and the last version was {'a list' if old.first_lines else FORMAT_NAMES['opaque']}"


def lost_fields(new: Examination, old: Examination) -> str | None:
    if not new.profile or new.profile.is_partial:
        return None
    if before := _bare_names(old.shape.fields):
        total, lost = len(before), len(before - _all_fields(new))
    else:
        total, lost = (old.width, old.width - new.width) if new.width else (0, 0)
    return f"it lacks {lost} of the last version's {total} fields" if total and lost * 2 >= total else None


def lost_fields_of_delta(new: Examination, old: Examination) -> str | None:
    """In XML or JSON, a deletion has fewer fields than an update, and may stand in a list of its own."""
    before, now = _bare_names(old.shape.fields), _all_fields(new)
    is_other_change = now & before or (new.shape.paths and now <= {"value", "text"}) or before <= {"value", "text"}
    return None if new.shape.format != "table" and is_other_change else lost_fields(new, old)


def _all_fields(file: Examination) -> set[str]:
    return _bare_names([*file.shape.fields, *(file.profile.top_fields if file.profile else ())])


def _bare_names(names: Iterable[str]) -> set[str]:
    return set(map(bare_name, names)) - {""}


def misfit_rows(new: Examination, old: Examination) -> str | None:
    if not (now := new.profile) or not (before := old.profile) or not (now.sampled and before.sampled):
        return None
    if now.misfits < 3 or now.misfits / now.sampled - before.misfits / before.sampled < 0.05:
        return None
    share = f"{now.misfits / now.sampled:.0%} of its rows, and in {before.misfits / before.sampled:.0%} before"
    return f"the number of cells differs from the header's in {share}"


def lost_file(new: Examination, old: Examination) -> str | None:
    if not new.files and new.shape.format != "opaque":  # the feed is no archive any more
        return None
    # A name may hold a date. So files are counted by their name without digits, and a gone one may have a successor.
    filled = {name: size for name, size in new.files.items() if size}
    newcomers = {name: filled[name] for name in filled.keys() - old.files.keys()}
    spare_names = Counter(map(_without_digits, newcomers))
    lost = []
    for name in (name for name, size in old.files.items() if size and name not in filled):
        spare_names[_without_digits(name)] -= 1
        if spare_names[_without_digits(name)] < 0:
            lost.append(name)
    unused_sizes = [size for name, size in newcomers.items() if spare_names[_without_digits(name)] > 0]
    if len(unused_sizes) >= len(lost) and sum(unused_sizes) * 2 > sum(map(old.files.__getitem__, lost)):
        return None
    if not lost:
        return None
    others = f", and so are {len(lost) - 1} more" if lost[1:] else ""
    return f"the archive's file {lost[0][:200]!r} is empty or gone{others}"


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "0", name)
