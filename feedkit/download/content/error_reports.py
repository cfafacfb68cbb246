"""Recognises a short document that calls itself an error. Runs on a worker thread."""

from __future__ import annotations

import re
from http import HTTPStatus
from typing import Any

from feedkit.records import lists
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reader import read_records
from feedkit.records.shape import Shape, field_key
from feedkit.records.survey import MESSAGE_FIELDS
from feedkit.records.text import FeedText

LONGEST = 16_384  # bytes
MOST_LINES = 3
MOST_OTHER_FIELDS = 3  # with more, it is a record that has a field about errors

# Names and values are compared as `field_key` spells them.
_ERROR_NAME = re.compile(r"(?:api|service)?(?:err|errors?|exception|fault|fehler)(?:code|message|msg|report|response)?")
_SUCCESS_NAMES = {"success", "ok", "succeeded", "successful", "issuccess"}
_STATUS_NAMES = {"status", "stat", "result", "ack", "type", "code", "statuscode", "httpstatus"}
_FAILED = {"error", "err", "fail", "failed", "failure", "exception"}
_NO_ERROR = {"", "0", "00", "200", "false", "no", "noerror", "noerrors", "nil", "none", "null", "ok", "success"}

_HTTP_ERRORS = "|".join(f"{status.value}\\W+{re.escape(status.phrase)}" for status in HTTPStatus if status >= 400)
_ERROR_LINE = re.compile(
    rf"\W{{0,3}}(?:(?:\w+ )?(?:error|exception|fehler)(?: \d+| code)?(?: ?[:!]| - )|error\W?\Z"
    rf"|(?:HTTP\S* |error )?(?:{_HTTP_ERRORS}))",
    re.I,
)


def calls_itself_an_error(text: FeedText, shape: Shape) -> bool:
    if len(text.head) > LONGEST:
        return False
    if shape.format == "list":
        lines = list(lists.entries(text.head))
        return 0 < len(lines) <= MOST_LINES and _ERROR_LINE.match(lines[0]) is not None
    if shape.format not in ("xml", "json", "json lines"):
        return False
    try:
        documents = list(read_records(text, shape, paths=[()]))
    except UnreadableRecords:
        return False
    if len(documents) != 1:
        return False
    if shape.format == "xml":
        return _is_error_root(shape.root, documents[0]) or _is_report(documents[0])
    if shape.root == "array":  # some services send a list of errors
        items = documents[0]["value"]
        return len(items) == 1 and _is_report(items[0], other_fields=0)
    return _is_report(documents[0], other_fields=0 if shape.format == "json lines" else MOST_OTHER_FIELDS)


def _is_error_root(root: str, content: dict[str, Any]) -> bool:
    """<errors> with many children is a list of them, and with none it reports none."""
    if not _ERROR_NAME.fullmatch(field_key(root)):
        return False
    is_list = any(isinstance(value, list) and len(value) > 3 for value in content.values())
    return not is_list and (bool(content) or field_key(root) != "errors")


def _is_report(document: object, other_fields: int = MOST_OTHER_FIELDS, depth: int = 0) -> bool:
    if not isinstance(document, dict) or depth > 3:
        return False
    fields = {field_key(name): value for name, value in document.items()}
    others = [value for name, value in fields.items() if name not in MESSAGE_FIELDS and not _is_about_failure(name)]
    if any(_says_failed(name, value, has_others=bool(others)) for name, value in fields.items()):
        has_data = any(isinstance(value, list | dict) and _has_content(value) for value in others)
        return not has_data and sum(map(_has_content, others)) <= other_fields
    wrappers = [fields[name] for name in ("response", "result", "body", "status") if name in fields]
    only_wraps = not any(_has_content(value) for name, value in fields.items() if name in ("data", "items"))
    is_small = len(others) <= 2 and not any(isinstance(value, list) and value for value in others)
    return only_wraps and is_small and any(_is_report(inner, other_fields, depth + 1) for inner in wrappers)


def _is_about_failure(name: str) -> bool:
    return name in _SUCCESS_NAMES or name in _STATUS_NAMES or _ERROR_NAME.match(name) is not None


def _says_failed(name: str, value: object, has_others: bool) -> bool:
    word = "" if isinstance(value, list | dict) else field_key(str(value))
    if name in _SUCCESS_NAMES:
        return word in ("false", "0")
    if name in _STATUS_NAMES:
        return word in _FAILED or (not has_others and re.fullmatch(r"[45]\d\d", word) is not None)
    if not _ERROR_NAME.fullmatch(name):
        return False
    if word.isdigit() and has_others and not name.endswith("code"):  # a count of errors, or a margin of error
        return False
    if isinstance(value, dict) and field_key(str(value.get("code", value.get("@code", "?")))) in _NO_ERROR - {""}:
        return False
    return _has_content(value)


def _has_content(value: object) -> bool:
    if isinstance(value, list | dict):
        return any(map(_has_content, value.values() if isinstance(value, dict) else value))
    return field_key(str(value)) not in _NO_ERROR
