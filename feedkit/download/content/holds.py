"""The rules that hold a download because it has lost something that the last version had. Runs on a worker thread.

docs/checks.md lists them in the order of `reason_to_hold`. No message quotes the feed, which may echo a key.
"""

from __future__ import annotations

import re

from feedkit.download.content import losses
from feedkit.download.content.surveyed import SurveyedFile
from feedkit.errors import FeedEmpty, FeedError, FeedHeld, FeedShrank
from feedkit.records import lists
from feedkit.records.shape import field_key
from feedkit.records.survey import Survey, missing_fields
from feedkit.records.text import decoded
from feedkit.settings.feed import Settings

HELD = "it is held, and `accept` publishes it"
SEARCHED_FOR_A_COPY = 4_000_000  # bytes; a larger file is searched only if it has grown by a tenth

_FORMAT_NAMES = {
    "opaque": "a binary file or a page",
    "xml": "XML",
    "json": "JSON",
    "json lines": "JSON Lines",
    "table": "a table",
    "list": "plain text",
}
_COMPLAINT = re.compile(
    r"\b(?:error|invalid|denied|forbidden|unauthori[sz]ed|unavailable|expired|exceeded|maintenance|failed|limit"
    r"|not (?:found|ready|allowed|available)|too many|try again|slow down|please|later|timed? ?out)\b",
    re.I,
)


def reason_to_hold(new: SurveyedFile, found: Survey, old: SurveyedFile | None, settings: Settings) -> FeedError | None:
    """`found` is the survey of the download, and `old` the last version that had records."""
    if old is None or old.shape.format == "opaque":
        return _reason_without_old_records(new, old)
    if _has_no_records(new, found, old):
        advice = "ask the supplier, or set `allow_empty` if that is normal"
        return None if settings.allow_empty else FeedEmpty(f"it has no records, and the last version had; {advice}")
    reason: FeedError | None = None
    if loss := _new_diagnostic(new, old) or _lost_property(new, found, old):
        reason = FeedHeld(f"{loss}; {HELD}")
    elif settings.max_shrink is None and (loss := losses.lost_records(new, old)):
        reason = FeedShrank(f"{loss}; {HELD}")
    elif new.shape.format in ("table", "list") and losses.ends_inside_old_line(new, old):
        reason = FeedHeld(f"it ends in the middle of a line that the last version had whole; {HELD}")
    return None if reason and _is_better_than_poor(new, old) else reason


def lacks_required(new: SurveyedFile, found: Survey, settings: Settings) -> FeedHeld | None:
    is_allowed_empty = settings.allow_empty and not new.shape.has_records and new.shape.format != "opaque"
    if is_allowed_empty or not (missing := missing_fields(settings.require, found.all_fields)):
        return None
    return FeedHeld(f"its records lack {', '.join(map(repr, missing))}, which `require` names; {HELD}")


def _reason_without_old_records(new: SurveyedFile, old: SurveyedFile | None) -> FeedHeld | None:
    if loss := _new_diagnostic(new, None):
        return FeedHeld(f"{loss}; {HELD}")
    if old and new.shape.is_notice:
        return FeedHeld(f"it is a short notice, and the last version was {_FORMAT_NAMES['opaque']}; {HELD}")
    return None


def _is_better_than_poor(new: SurveyedFile, old: SurveyedFile) -> bool:
    """Whether it is sound and has at least as many records, after a notice or a damaged file."""
    if new.shape.is_damaged:
        return False
    if old.shape.is_notice:
        # The lines of a notice are no records to be outnumbered. Another notice must be more than a line of text.
        return not (new.shape.is_notice and new.shape.format == "list")
    is_one_small_record = old.shape.count == 1 and not old.shape.path and old.size <= lists.LONGEST_NOTICE
    if old.shape.format in ("xml", "json") and is_one_small_record:  # perhaps a notice with unusual names
        return not new.shape.is_notice and (new.count or 0) > 1
    if new.shape.is_notice or not (old.shape.is_damaged or old.has_second_copy) or new.has_second_copy:
        return False
    if old.count is None:  # it is too damaged to be read
        return new.size * 2 >= old.size
    return (new.count or 0) * (2 if old.has_second_copy else 1) >= old.count - 1  # its last row may be a fragment


def _has_no_records(new: SurveyedFile, found: Survey, old: SurveyedFile) -> bool:
    if new.shape.has_records or new.shape.format == "opaque":
        return False
    return not (new.shape.format == old.shape.format == "table" and _lost_fields(new, found, old))


def _new_diagnostic(new: SurveyedFile, old: SurveyedFile | None) -> str | None:
    is_log = new.shape.is_log and (old is None or old.shape.is_log)
    if not new.shape.has_diagnostics or is_log or (old and old.shape.has_diagnostics):
        return None
    return "it has a PHP warning or error message outside its data"


def _lost_property(new: SurveyedFile, found: Survey, old: SurveyedFile) -> str | None:
    now, before = new.shape, old.shape
    name = _FORMAT_NAMES[before.format]
    if now.has_nul_run and not before.has_nul_run:
        return "it has a run of NUL bytes, and the last version had none"
    may_be_doubled = new.size <= SEARCHED_FOR_A_COPY or new.size >= old.size * 1.1
    is_sound_document = now.format in ("xml", "json") and now.parses
    if may_be_doubled and not is_sound_document and new.has_second_copy and not old.has_second_copy:
        return "it begins again part-way, as if it held a second copy of itself"
    if now.format != before.format and not _was_one_json_line(new, found, old):
        return f"it is {_FORMAT_NAMES[now.format]}, and the last version was {name}"
    if now.root != before.root:
        return f"the {name} has another root than the last version"
    if before.parses and not now.parses:
        return f"the {name} has a syntax error or data after its end, and the last version had none"
    if found.records_moved:
        return f"the {name} has no records where the last version had them"
    if _is_notice_for_a_list(new, old):
        return "it is a short notice, and the last version was a list"
    if lost := _lost_fields(new, found, old):
        return lost
    if before.last_row_is_whole and not now.last_row_is_whole:
        return "its last row is cut off, and the last version's was whole"
    return None


def _was_one_json_line(new: SurveyedFile, found: Survey, old: SurveyedFile) -> bool:
    """JSON Lines with a single line look like JSON."""
    if (old.shape.format, new.shape.format) != ("json", "json lines"):
        return False
    is_one_record = not old.shape.path or old.size <= lists.LONGEST_NOTICE
    return is_one_record and not set(old.shape.top_names).isdisjoint(found.all_fields)


def _is_notice_for_a_list(new: SurveyedFile, old: SurveyedFile) -> bool:
    if not new.shape.is_notice or old.shape.is_notice or new.text is None:
        return False
    if new.shape.format != "list":
        return bool(old.shape.path) and not old.shape.fields  # other documents have fields to lose
    lines = list(lists.entries(new.text.head))
    is_wordier = max(map(lists.wordiness, lines)) > old.shape.wordiness
    return is_wordier or _COMPLAINT.search(decoded(new.text.head)) is not None


def _lost_fields(new: SurveyedFile, found: Survey, old: SurveyedFile) -> str | None:
    if new.shape.format != old.shape.format or not found.fields_are_known:
        return None
    before = set(map(field_key, old.shape.fields))
    if before and _can_be_compared(old.shape.fields, found):
        total, lost = len(before), len(before - set(map(field_key, found.all_fields)))
    elif old.shape.format == "table":
        total, lost = old.shape.width, old.shape.width - new.shape.width
    else:
        total, lost = len(before), len(before) - len(found.all_fields)
    return f"it lacks {lost} of the last version's {total} fields" if total and lost * 2 >= total else None


def _can_be_compared(old_fields: tuple[str, ...], found: Survey) -> bool:
    """False if only one version is UTF-8 and the names are not ASCII. The number of fields is compared then."""
    before, now = "".join(old_fields), "".join(found.all_fields)
    if before.isascii() or now.isascii():
        return True
    return all(re.search("[\udc80-\udcff\ufffd]", names) is None for names in (before, now))
