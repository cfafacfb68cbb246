"""Works out a file's shape from a scan of all of it and a close look at its ends. Runs on the calling thread.

The last version's shape, where there is one, says where to look for the records and the header.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection
from contextlib import suppress

import attrs

from feedkit.records import deltas, diagnostics, json_feeds, lists, plain_tables, tables, xml_feeds
from feedkit.records.dialect import Row
from feedkit.records.layout import TableLayout, find_layout
from feedkit.records.limits import UnreadableRecords
from feedkit.records.outline import ANY_KEY, ITEM, Outline, RecordPath, local_name
from feedkit.records.scan import ScanResult
from feedkit.records.shape import MOST_FIELDS, MOST_LISTS, FeedFormat, Shape, field_key
from feedkit.records.text import WINDOW, FeedText

# The fields of a status message, such as {"code": 429, "message": "Wait"}, as `field_key` spells them.
MESSAGE_FIELDS = {
    *("code", "description", "detail", "details", "documentationurl", "error", "errorcode", "errormessage", "errors"),
    *("help", "hint", "hostid", "info", "instance", "message", "messages", "meta", "msg", "note", "ok", "path"),
    *("reason", "requestid", "response", "result", "retryafter", "stat", "state", "status", "statuscode", "success"),
    *("text", "time", "timestamp", "title", "traceid", "type"),
}


@attrs.frozen
class Survey:
    shape: Shape
    all_fields: Collection[str] = ()  # also rare ones; at the last version's path, if that still has records
    fields_are_comparable: bool = True  # false if a syntax error hides the records, or they are of another kind
    records_moved: bool = False  # the last version's path leads nowhere, and the records are elsewhere
    compared_path: RecordPath = ()  # to the records that correspond to the last version's


def survey(text: FeedText, scanned: ScanResult, last: Shape | None, wanted_fields: Collection[str] = ()) -> Survey:
    """If one of `wanted_fields` is not in the first records, all records are searched for it."""
    if scanned.syntax == "opaque":
        return Survey(Shape(format="opaque"))
    may_be_plain = scanned.syntax == "text" and not (scanned.has_nul_run or scanned.may_have_diagnostics)
    if may_be_plain and (plain := _survey_plain_table(text, last)):
        return plain
    data_spans: diagnostics.DataSpans | None = None
    chunks = text.all_chunks()
    if scanned.syntax == "xml":
        found, data_spans = _survey_document(text, "xml", last, wanted_fields), diagnostics.CDATA
    elif scanned.syntax == "json":
        found = _survey_document(text, json_format(text, scanned, last), last, wanted_fields)
        chunks, data_spans = json_feeds.without_escaped_quotes(chunks), diagnostics.JSON_STRINGS
    elif layout := table_layout(text, last):
        found = _survey_table(text, layout, last)
        if quote := layout.dialect.quote:
            data_spans = diagnostics.quoted_cells(layout.dialect.separator.encode(), quote.encode())
    else:
        found = _survey_list(text)
    shape = attrs.evolve(
        found.shape,
        parses=scanned.parsed.parses,
        has_nul_run=scanned.has_nul_run,
        has_diagnostics=scanned.may_have_diagnostics and diagnostics.found_in(chunks, data_spans),
    )
    return attrs.evolve(found, shape=shape)


def table_layout(text: FeedText, like: Shape | None) -> TableLayout | None:
    """None if the text is a plain list. `like` is the shape that decides doubtful cases."""
    if like and like.format == "table":
        return find_layout(text, like.fields, was_table=True)
    layout = find_layout(text)
    if layout is None or layout.has_evident_header or like is None or like.format != "list":
        return layout
    # Sentences and addresses may have commas, so a list of them stays a list.
    was_in_words = like.wordiness > lists.CODES and not like.is_notice
    has_only_addresses = all(map(lists.is_address, itertools.islice(lists.entries(text.head), 100)))
    return None if was_in_words or has_only_addresses else layout


def _survey_plain_table(text: FeedText, last: Shape | None) -> Survey | None:
    """A short cut to the result of `_survey_table`. None unless the table is plain, and its header beyond doubt."""
    if not (table := plain_tables.read(text)):
        return None
    fields = tuple(_column_names(table.header)[:MOST_FIELDS])
    known_fields = last.fields if last and last.format == "table" else ()
    if not (fields == known_fields if known_fields else table.has_evident_header):
        return None
    shape = Shape(
        format="table",
        has_records=True,
        count=table.count,
        fields=fields,
        width=len(table.header),
        ends_with_line_break=text.ends_with_line_break,
        last_row_is_whole=table.last_row_is_whole,
    )
    return Survey(shape, table.header)


def _column_names(header: Row) -> list[str]:
    return [name[:200] for name in header if field_key(name)]


def _survey_table(text: FeedText, layout: TableLayout, last: Shape | None) -> Survey:
    count, has_rows = None, True
    if text.head_is_all:
        with suppress(UnreadableRecords):
            count = sum(1 for _ in tables.data_rows(text, layout))
            has_rows = not all(map(tables.is_no_record, tables.data_rows(text, layout)))
    has_only_comments = text.head_is_all and not any(lists.entries(text.head))  # these may have separators too
    # In a ragged table a short last row is normal, unless the line break after it has gone too.
    lost_line_break = (last is None or last.ends_with_line_break) and not text.ends_with_line_break
    names = _column_names(layout.first_row)
    shape = Shape(
        format="table",
        has_records=(has_rows or not layout.has_evident_header) and not has_only_comments,
        count=count,
        fields=tuple(names[:MOST_FIELDS]) if layout.has_evident_header else (),
        width=layout.width,
        ends_with_line_break=text.ends_with_line_break,
        last_row_is_whole=tables.last_row_is_whole(text, layout, layout.is_ragged and not lost_line_break),
        is_notice=count == 1 and all(field_key(name) in MESSAGE_FIELDS for name in names),
    )
    return Survey(shape, layout.first_row)


def _survey_list(text: FeedText) -> Survey:
    start = next(text.all_chunks(), b"")[:WINDOW]  # with any diagnostics
    first_entries = list(itertools.islice(lists.entries(text.head), 100))
    shape = Shape(
        format="list",
        has_records=any(lists.entries(start)) or bool(first_entries) or not text.head_is_all,
        count=sum(1 for line in text.head.splitlines() if line.strip()) if text.head_is_all else None,
        wordiness=lists.usual_wordiness(first_entries),
        ends_with_line_break=text.ends_with_line_break,
        is_log=diagnostics.is_log(start),
        is_notice=lists.is_notice(text),
    )
    return Survey(shape, ["line", *first_entries[:1]])  # the first line may be the header of a single column


def json_format(text: FeedText, scanned: ScanResult, last: Shape | None) -> FeedFormat:
    if scanned.parsed.documents > 1 and (scanned.parsed.parses or re.match(rb"[^\r\n]*[\]}]\s*[\[{]", text.head)):
        return "json lines"
    root = "array" if text.head.lstrip().startswith(b"[") else "object"
    is_one_line = len(text.head.strip().splitlines()) == 1
    return "json lines" if last and (last.format, last.root) == ("json lines", root) and is_one_line else "json"


def _survey_document(text: FeedText, format: FeedFormat, last: Shape | None, wanted_fields: Collection[str]) -> Survey:
    parser = xml_feeds if format == "xml" else json_feeds
    outline = parser.outline_of_head(text)
    found = _survey_outline(outline, format, last, is_all=text.head_is_all)
    if text.head_is_all or outline.is_broken:
        return found
    lacks_a_field = bool(missing_fields(wanted_fields, found.all_fields))
    if lacks_a_field or not _head_is_typical(text, found, last):
        return _survey_outline(parser.outline_of_all(text), format, last, is_all=True)
    return found


def _head_is_typical(text: FeedText, found: Survey, last: Shape | None) -> bool:
    """Whether the records in the head are the feed's records, and not a list that stands before them."""
    shape = found.shape
    if not shape.has_records or found.records_moved:
        return False
    if shape.format == "json lines":
        return True
    if last and last.has_records and last.path and last.path == shape.path:
        if len(set(last.fields) - set(found.all_fields)) * 2 >= len(last.fields) > 0:
            return False  # they may only be missing from the first records
        if last.count is None:  # the last version was large too, so these records were found to be typical
            return True
    return _list_goes_on_in(text.middle, shape.format, shape.path, shape.fields)


def _list_goes_on_in(window: bytes, format: FeedFormat, path: RecordPath, fields: Collection[str]) -> bool:
    """Whether a later part of a document has the names of the records that were found in its head."""
    if not path:
        return False
    if format == "xml":
        return re.search(rb"[<:]%b[\s/>]" % re.escape(path[-1].encode()), window) is not None
    names = [b'"%b"' % name.encode() for name in fields if name.isascii()]
    is_top_list = path in ((ITEM,), (ANY_KEY,))
    return is_top_list or (all(name in window for name in names) if names else b'":' not in window)


def _survey_outline(outline: Outline, format: FeedFormat, last: Shape | None, is_all: bool) -> Survey:
    root = local_name(outline.root_name)
    top_names = tuple(itertools.islice(map(local_name, outline.root.children), MOST_LISTS))
    # `path` is stored, and says where this version's records are. `compared_path` leads to those that correspond to the
    # last version's. The two differ if a better list has appeared, such as the first products beside the categories.
    path = compared_path = () if format == "json lines" else outline.likeliest_path()
    moved, is_other_kind = False, False
    if last and last.has_records and (last.format, last.root) == (format, root) and not outline.is_broken:
        compared_path = deltas.path_of_same_kind(outline, last)
        if outline.values_at(compared_path):
            path = path if _is_better_path(path, compared_path, last) else compared_path
        elif other_changes := deltas.path_of_other_changes(outline, last):
            path, is_other_kind = other_changes, True
        elif not (moved := _records_moved(outline, path, last, top_names)):
            path = compared_path

    count = outline.count_at(path)
    shape = Shape(
        format=format,
        has_records=outline.values_at(path) > 0 or outline.is_broken,
        count=count if is_all and not outline.is_broken else None,
        fields=() if outline.is_broken and count < 2 else tuple(outline.usual_fields_at(path)[:MOST_FIELDS]),
        root=root,
        path=path,
        top_names=top_names,
        lists=tuple(outline.lists()[:MOST_LISTS]),
        is_notice=is_message(outline),
    )
    all_fields = outline.fields_at(path if moved or is_other_kind else compared_path).keys()
    return Survey(shape, all_fields, not (outline.is_broken or is_other_kind), moved, compared_path)


def _is_better_path(path: RecordPath, compared_path: RecordPath, last: Shape) -> bool:
    """The last version may have had no products yet, or only one, so that another list was taken for the records."""
    is_inside_a_record = bool(compared_path) and path[: len(compared_path)] == compared_path
    return bool(path) and path not in last.lists and not is_inside_a_record


def _records_moved(outline: Outline, likeliest: RecordPath, last: Shape, top_names: tuple[str, ...]) -> bool:
    """Called when the last version's path leads to no value: is this another document, or an empty export?"""
    if not outline.root.values or not last.path:
        return False
    has_empty_json_list = last.format == "json" and len(last.path) > 1 and outline.nodes_at(last.path[:-1])
    if has_empty_json_list or outline.nodes_at(last.path):
        return False
    has_new_list = bool(likeliest) and likeliest not in last.lists
    return has_new_list or set(top_names).isdisjoint(last.top_names)


def is_message(outline: Outline) -> bool:
    """Whether the document only reports on the request, as in {"message": "Try later"}."""
    root = outline.root
    if root.count != 1 or not 0 < root.values <= 10 or ITEM in root.children:
        return False
    holds_a_list = any(outline.fields_at(path) for path in outline.lists() if path != (ANY_KEY,))
    return not holds_a_list and all(field_key(name) in MESSAGE_FIELDS for name in root.children)


def missing_fields(wanted: Collection[str], present: Collection[str]) -> list[str]:
    """An XML attribute may be named with or without its @."""
    return [name for name in wanted if name not in present and f"@{name}" not in present]
