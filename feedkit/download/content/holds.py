"""The rules that hold a download because it has lost something that the last version had. Runs on a worker thread.

docs/checks.md lists them in the order of `reason_to_hold`. No message quotes the feed, which may echo a key.

A notice is a message that a supplier sends in place of the feed, such as "Try again later". A poor version is a notice,
or a damaged or doubled file, that was published: as a first download, by `accept`, or with `strict` off.
"""

from __future__ import annotations

import re

from feedkit.download.content import losses
from feedkit.download.content.surveyed import SurveyedFile
from feedkit.errors import FeedEmpty, FeedError, FeedHeld, FeedShrank
from feedkit.records import deltas, lists
from feedkit.records.formats import syntax_of
from feedkit.records.limits import UnreadableRecords
from feedkit.records.shape import field_key
from feedkit.records.survey import missing_fields
from feedkit.settings.feed import Settings

HELD = "it is held, and `accept` publishes it"
SEARCHED_FOR_A_COPY = 4_000_000  # bytes; a larger file is searched only if it has grown by a tenth

_NUMBER = re.compile(r"-?\d+")
_STATUS_CODE = re.compile(r"0|-\d+|[45]\d\d")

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
        lack = (
            "no records where the last version had them" if new.shape.lists else "no records, and the last version had"
        )
        return None if settings.allow_empty else FeedEmpty(f"it has {lack}; {advice}")
    if loss := _new_diagnostic(new, old) or _lost_property(new, old) or losses.repeated_records(new, old):
        return FeedHeld(f"{loss}; {HELD}")
    if settings.max_shrink is None and (loss := losses.lost_records(new, old, settings.allow_empty)):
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
    """Whether it may be a notice, damaged or doubled, so that a download need not be like it."""
    is_faulty = old.shape.is_notice or old.shape.is_damaged
    return is_faulty or _is_as_short_as_a_notice(old) or _may_be_long_notice(old) or old.has_second_copy


def _may_be_long_notice(file: SurveyedFile) -> bool:
    is_plain_text = file.shape.format in ("list", "table") and not file.shape.fields  # commas can make it seem a table
    return is_plain_text and file.text is not None and lists.may_be_long_notice(file.text)


def _is_as_short_as_a_notice(old: SurveyedFile) -> bool:
    """Whether it is a few lines, one row without a header, or a document with one record, whatever its words."""
    if old.size > lists.LONGEST_NOTICE or old.shape.count is None:
        return False
    if old.shape.format == "list":
        return old.shape.count <= lists.MOST_NOTICE_LINES
    if old.shape.format == "table":
        return old.shape.count <= 1 and not old.shape.fields
    is_list_of_records = bool(old.shape.path and old.shape.fields)
    return old.shape.format in ("xml", "json") and old.shape.count == 1 and not is_list_of_records


def is_better(new: SurveyedFile, poor: SurveyedFile) -> bool:
    """Whether it is sound, and has at least as many records as a version that `may_be_poor`."""
    is_sound = new.shape.has_records or new.shape.format == "opaque"
    if not is_sound or new.shape.is_damaged or new.has_second_copy:
        return False
    is_plain_text = new.shape.format == "list"
    if is_plain_text and new.text and _may_be_long_notice(new) and lists.begins_with_complaint(new.text.head):
        return False
    if poor.shape.is_notice:
        # A notice has no real records, so their number does not matter. Only another notice in plain text is no better.
        return not (new.shape.is_notice and is_plain_text)
    if new.shape.is_notice or new.count is None:
        return False
    if _may_be_long_notice(poor) and new.shape.fields and new.count > 1:  # its lines need not be outnumbered either
        return True
    if not (poor.shape.is_damaged or poor.has_second_copy):
        if is_plain_text and _may_be_long_notice(new):
            return False
        is_far_larger = new.size > max(lists.LONGEST_NOTICE, 10 * poor.size)
        return new.count > (poor.count or 0) or (new.count == poor.count and is_far_larger)
    if poor.count is None:  # its records can't be counted, so compare the sizes
        return new.size * 2 >= poor.size
    copies = 2 if poor.has_second_copy else 1
    false_rows = 1 if poor.shape.format == "table" else 0  # a cut row or a second header was counted as a row
    return new.count * copies >= poor.count - false_rows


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
        if _has_text_above_document(new, old):
            return f"it has a line of text before the {name}, and the last version had none"
        return f"it is {_FORMAT_NAMES[now.format]}, and the last version was {name}"
    if now.root != before.root:
        return f"the {name} has another root than the last version"
    if before.parses and not now.parses:
        return f"the {name} has a syntax error or data after its end, and the last version had none"
    if new.records_moved:
        return f"the {name} has no records where the last version had them"
    if _is_notice_for_a_list(new, old):
        return "it is a short notice, and the last version was a list"
    if (lost := _lost_fields(new, old)) and not _has_only_deletions(new):
        return lost
    if before.last_row_is_whole and not now.last_row_is_whole:
        return "its last row is cut off or lacks cells, and the last version's was whole"
    return None


def _has_text_above_document(new: SurveyedFile, old: SurveyedFile) -> bool:
    """A comment or a stray line above JSON or XML makes it look like a table or a list."""
    if new.shape.format not in ("table", "list") or old.shape.format in ("table", "list") or new.text is None:
        return False
    syntax, lines = "xml" if old.shape.format == "xml" else "json", new.text.head.splitlines(keepends=True)
    return any(syntax_of(b"".join(lines[skipped:])) == syntax for skipped in range(1, 6))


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
    if new.shape.format != "list":
        # A notice in place of records with fields is held for the fields that it lacks. That leaves lists of values.
        return new.shape.is_notice and bool(old.shape.path) and not (old.shape.fields or old.shape.is_notice)
    if new.text is None or len(new.text.head) > lists.LONGEST_ERROR_TEXT:
        return False
    head, old_head = new.text.head, old.text.head if old.text else b""
    lines, old_lines = list(lists.entries(head)), list(lists.entries(old_head))
    shares_a_line = not set(lines).isdisjoint(old_lines[1:])  # the first may be a header
    if new.shape.is_notice and lists.complains(head):
        # Such words may be usual in this feed, if it is a very short list or still has some of its lines.
        return not ((old.shape.is_notice or shares_a_line) and lists.complains(old_head))
    if shares_a_line:
        return False
    if lists.begins_with_complaint(head) and not (old.shape.is_log or lists.complains(old_head)):
        return True
    return not old.shape.is_notice and _is_wordier(lines, old_lines, new, old)


def _is_wordier(lines: list[str], old_lines: list[str], new: SurveyedFile, old: SurveyedFile) -> bool:
    if old_lines and all(_NUMBER.fullmatch(line) for line in lines + old_lines[1:100]):
        return len(lines) == 1 and _STATUS_CODE.fullmatch(lines[0]) is not None
    if new.shape.is_notice:
        return max(map(lists.wordiness, lines)) > old.shape.wordiness
    # Among many lines it takes more, as a list of names has some of one word and some of two.
    if old.shape.wordiness == lists.WORDS:
        return new.text is not None and lists.may_be_long_notice(new.text)
    return new.shape.wordiness == lists.SENTENCES and old.shape.wordiness == lists.CODES


def _lost_fields(new: SurveyedFile, old: SurveyedFile) -> str | None:
    if new.shape.format != old.shape.format or not new.fields_are_comparable:
        return None
    before = set(map(field_key, old.shape.fields))
    if before and _can_be_compared(new, old):
        total, lost = len(before), len(before - set(map(field_key, new.all_fields)))
    elif old.shape.format == "table":
        total, lost = old.shape.width, old.shape.width - new.shape.width
    else:
        total, lost = len(before), len(before) - len(new.all_fields)
    return f"it lacks {lost} of the last version's {total} fields" if total and lost * 2 >= total else None


def _has_only_deletions(new: SurveyedFile) -> bool:
    """A record that deletes another needs no more than its key. A table keeps its columns all the same."""
    if new.shape.format == "table":
        return False
    try:
        return all(map(deltas.is_deletion, new.records(new.shape.path)))
    except UnreadableRecords:
        return False


def _can_be_compared(new: SurveyedFile, old: SurveyedFile) -> bool:
    """False if only one version is UTF-8 and the names are not ASCII. The number of fields is compared then."""
    before, now = "".join(old.shape.fields), "".join(new.all_fields)
    if before.isascii() or now.isascii():
        return True
    return all(re.search("[\udc80-\udcff\ufffd]", names) is None for names in (before, now))
