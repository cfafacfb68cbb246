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
from feedkit.records.survey import missing_fields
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


def reason_to_hold(new: SurveyedFile, old: SurveyedFile | None, settings: Settings) -> FeedError | None:
    """`old` is the last version that had records."""
    if old and _is_older_match(new, old):
        return FeedHeld(f"the newest file that matches is older than the one that gave the last version; {HELD}")
    if old is None or old.shape.format == "opaque":
        return _reason_without_old_records(new, old)
    if _has_no_records(new, old):
        advice = f"{HELD}, or set `allow_empty` if that is normal"
        return None if settings.allow_empty else FeedEmpty(f"it has no records, and the last version had; {advice}")
    if loss := _new_diagnostic(new, old) or _lost_property(new, old):
        return FeedHeld(f"{loss}; {HELD}")
    if settings.max_shrink is None and (loss := losses.lost_records(new, old)):
        return FeedShrank(f"{loss}; {HELD}")
    if new.shape.format in ("table", "list") and losses.ends_inside_old_line(new, old):
        return FeedHeld(f"it ends in the middle of a line that the last version had whole; {HELD}")
    return None


def lacks_required(new: SurveyedFile, settings: Settings) -> FeedHeld | None:
    is_allowed_empty = settings.allow_empty and not new.shape.has_records and new.shape.format != "opaque"
    if is_allowed_empty or not (missing := missing_fields(settings.require, new.all_fields)):
        return None
    return FeedHeld(f"its records lack {', '.join(map(repr, missing))}, which `require` names; {HELD}")


def _is_older_match(new: SurveyedFile, old: SurveyedFile) -> bool:
    now, before = new.shape.match_date, old.shape.match_date
    return now is not None and before is not None and now < before


def _reason_without_old_records(new: SurveyedFile, old: SurveyedFile | None) -> FeedHeld | None:
    if loss := _new_diagnostic(new, None):
        return FeedHeld(f"{loss}; {HELD}")
    if old and new.shape.is_notice:
        return FeedHeld(f"it is a short notice, and the last version was {_FORMAT_NAMES['opaque']}; {HELD}")
    return None


def may_be_poor(old: SurveyedFile) -> bool:
    return old.shape.is_notice or old.shape.is_damaged or _is_too_small_to_tell(old) or old.has_second_copy


def _is_too_small_to_tell(old: SurveyedFile) -> bool:
    """Whether it may be a notice that does not look like one: a few lines, or a document with one record."""
    if old.size > lists.LONGEST_NOTICE or old.shape.count is None:
        return False
    if old.shape.format == "list":
        return old.shape.count <= lists.MOST_NOTICE_LINES
    is_list_of_records = bool(old.shape.path and old.shape.fields)
    return old.shape.format in ("xml", "json") and old.shape.count == 1 and not is_list_of_records


def is_better(new: SurveyedFile, poor: SurveyedFile) -> bool:
    """Whether it is sound, and has at least as many records as a version that `may_be_poor`."""
    is_sound = new.shape.has_records or new.shape.format == "opaque"
    if not is_sound or new.shape.is_damaged or new.has_second_copy:
        return False
    if poor.shape.is_notice:
        # The lines of a notice are no records to be outnumbered. Another notice must be more than lines of text.
        return not (new.shape.is_notice and new.shape.format == "list")
    if new.shape.is_notice or new.count is None:
        return False
    if not (poor.shape.is_damaged or poor.has_second_copy):
        is_far_larger = new.size > max(lists.LONGEST_NOTICE, 10 * poor.size)
        return new.count > (poor.count or 0) or (new.count == poor.count and is_far_larger)
    if poor.count is None:  # it is too damaged to be read
        return new.size * 2 >= poor.size
    copies = 2 if poor.has_second_copy else 1
    return new.count * copies >= poor.count - (poor.shape.format == "table")  # a fragment or header counts as a row


def _has_no_records(new: SurveyedFile, old: SurveyedFile) -> bool:
    if new.shape.has_records or new.shape.format == "opaque":
        return False
    if new.shape.format == "table":  # a single line, which is a header only if it is the old one
        return old.shape.format == "table" and not _lost_fields(new, old)
    return True


def _new_diagnostic(new: SurveyedFile, old: SurveyedFile | None) -> str | None:
    is_log = new.shape.is_log and (old is None or old.shape.is_log)
    if not new.shape.has_diagnostics or is_log or (old and old.shape.has_diagnostics):
        return None
    return "it has a PHP warning or error message outside its data"


def _lost_property(new: SurveyedFile, old: SurveyedFile) -> str | None:
    now, before = new.shape, old.shape
    name = _FORMAT_NAMES[before.format]
    if now.has_nul_run and not before.has_nul_run:
        return "it has a run of NUL bytes, and the last version had none"
    may_be_doubled = new.size <= SEARCHED_FOR_A_COPY or new.size >= old.size * 1.1
    is_sound_document = now.format in ("xml", "json") and now.parses
    if may_be_doubled and not is_sound_document and new.has_second_copy and not old.has_second_copy:
        return "it begins again part-way, as if it held a second copy of itself"
    if now.format != before.format and not (_was_one_json_line(new, old) or _was_one_column(new, old)):
        return f"it is {_FORMAT_NAMES[now.format]}, and the last version was {name}"
    if now.root != before.root:
        return f"the {name} has another root than the last version"
    if before.parses and not now.parses:
        return f"the {name} has a syntax error or data after its end, and the last version had none"
    if new.records_moved:
        return f"the {name} has no records where the last version had them"
    if _is_notice_for_a_list(new, old):
        return "it is a short notice, and the last version was a list"
    if lost := _lost_fields(new, old):
        return lost
    if before.last_row_is_whole and not now.last_row_is_whole:
        return "its last row is cut off, and the last version's was whole"
    return None


def _was_one_json_line(new: SurveyedFile, old: SurveyedFile) -> bool:
    """JSON Lines with a single line look like JSON."""
    if (old.shape.format, new.shape.format) != ("json", "json lines"):
        return False
    is_one_record = not old.shape.path or old.size <= lists.LONGEST_NOTICE
    return is_one_record and not set(old.shape.top_names).isdisjoint(new.all_fields)


def _was_one_column(new: SurveyedFile, old: SurveyedFile) -> bool:
    """A table with one column, or with an unusual separator, looks like a list."""
    if (old.shape.format, new.shape.format) != ("list", "table") or not (old.text and new.shape.fields):
        return False
    first_line = next(lists.entries(old.text.head), "")
    return field_key(first_line.replace(":", "")).startswith(field_key(new.shape.fields[0]))


def _is_notice_for_a_list(new: SurveyedFile, old: SurveyedFile) -> bool:
    if not new.shape.is_notice or new.text is None:
        return False
    if new.shape.format != "list":  # only a list of plain values has no fields to lose
        return bool(old.shape.path) and not (old.shape.fields or old.shape.is_notice)
    if old.shape.is_notice:  # or a very short list of names
        return lists.complains(new.text.head) and not (old.text is None or lists.complains(old.text.head))
    is_wordier = max(map(lists.wordiness, lists.entries(new.text.head))) > old.shape.wordiness
    return is_wordier or lists.complains(new.text.head)


def _lost_fields(new: SurveyedFile, old: SurveyedFile) -> str | None:
    if new.shape.format != old.shape.format or not new.fields_are_known:
        return None
    before = set(map(field_key, old.shape.fields))
    if before and _can_be_compared(new, old):
        total, lost = len(before), len(before - set(map(field_key, new.all_fields)))
    elif old.shape.format == "table":
        total, lost = old.shape.width, old.shape.width - new.shape.width
    else:
        total, lost = len(before), len(before) - len(new.all_fields)
    return f"it lacks {lost} of the last version's {total} fields" if total and lost * 2 >= total else None


def _can_be_compared(new: SurveyedFile, old: SurveyedFile) -> bool:
    """False if only one version is UTF-8 and the names are not ASCII. The number of fields is compared then."""
    before, now = "".join(old.shape.fields), "".join(new.all_fields)
    if before.isascii() or now.isascii():
        return True
    return all(re.search("[\udc80-\udcff\ufffd]", names) is None for names in (before, now))
