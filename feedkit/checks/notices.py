"""Recognises a notice: a message that a supplier sends in place of the feed, such as "Try again later"."""

from __future__ import annotations

import itertools
import re
from enum import IntEnum
from http import HTTPStatus
from typing import Any

from feedkit.records.formats import lines
from feedkit.records.formats.base import RecordFormat
from feedkit.records.formats.nested import NestedFormat
from feedkit.records.keys import bare_name

LONGEST = 16_384  # bytes
MOST_LINES = 3
MOST_OTHER_FIELDS = 3  # with more, it is a record that has a field about errors

# Names and values are compared as `bare_name` spells them.
_ERROR_NAME = re.compile(r"(?:api|service)?(?:err|errors?|exception|fault|fehler)(?:code|message|msg|report|response)?")
_MESSAGE_FIELDS = {
    *("code", "description", "detail", "details", "documentationurl", "error", "errorcode", "errormessage", "errors"),
    *("help", "hint", "hostid", "info", "instance", "message", "messages", "meta", "msg", "note", "ok", "path"),
    *("reason", "requestid", "response", "result", "retryafter", "stat", "state", "status", "statuscode", "success"),
    *("text", "time", "timestamp", "title", "traceid", "type"),
}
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
_TWO_WORDS = re.compile(r"(?<!\S)[^\W\d_]+[,:.!]? [^\W\d_]+[,:.!?]*(?!\S)")
_ONE_WORD = re.compile(r"[^\W\d_]+[.!]*|[A-Z]{2,}(?:_[A-Z\d]+)+|\d{3}:? [^\W\d_]+\.?|0|[45]\d\d")  # or ACCESS_DENIED
_COMPLAINT = re.compile(
    r"(?<![\w.@/-])(?:error|exception|traceback|invalid|denied|forbidden|unauthori[sz]ed|unavailable|expired|exceeded"
    r"|maintenance|failed|not found|too many|try again)(?![\w@/-]|\.\w)|\w(?:exception|error): ",
    re.I,
)


class Tone(IntEnum):
    """How much like a notice plain text is."""

    CODES = 0  # addresses, ids and the like
    WORDS = 1  # a word to a line, as in a list of brands
    SENTENCES = 2
    COMPLAINT = 3  # its first lines have a word such as "error"


def tone_of(head: bytes) -> Tone:
    """The highest that a third of its first lines reach, so that a list's title does not count."""
    texts = [line[:2000].decode(errors="replace") for line in itertools.islice(lines.entries(head[:LONGEST]), 100)]
    if any(_COMPLAINT.search(text) for text in texts[:2] if "://" not in text):
        return Tone.COMPLAINT
    tones = [Tone.SENTENCES if _TWO_WORDS.search(text) else Tone(bool(_ONE_WORD.fullmatch(text))) for text in texts]
    return sorted(tones, reverse=True)[(len(tones) - 1) // 3] if tones else Tone.CODES


def begins_as_error_line(head: bytes) -> bool:
    """Whether it is a few lines, of which the first is like "ERROR: no such export" or "503 Service Unavailable"."""
    first = list(itertools.islice(lines.entries(head), MOST_LINES + 1)) if len(head) <= LONGEST else []
    return 0 < len(first) <= MOST_LINES and _ERROR_LINE.match(first[0].decode(errors="replace")) is not None


def calls_itself_an_error(format: RecordFormat, usual_fields: tuple[str, ...]) -> bool:
    """A document that has all the usual fields of JSON Lines is a record, even if that is about an error."""
    if format.name == "list":
        return begins_as_error_line(format.text.head)
    if not isinstance(format, NestedFormat) or format.name == "json lines" or len(format.text.head) > LONGEST:
        return False
    if (document := format.whole()) is None:
        return False
    if format.name == "xml" and format.envelope:
        content = document if isinstance(document, dict) else {"#text": document} if document else {}
        return _is_error_root(format.envelope.root, content) or _is_report(content)
    if isinstance(document, list):  # some services send a list of errors
        return len(document) == 1 and _is_report(document[0], other_fields=0)
    if usual_fields and document.keys() >= set(usual_fields):
        return False
    return _is_report(document, other_fields=0 if usual_fields else MOST_OTHER_FIELDS)


def _is_error_root(root: str, content: dict[str, Any]) -> bool:
    """<errors> with many children is a list of them, and with none it reports none."""
    if not _ERROR_NAME.fullmatch(bare_name(root)):
        return False
    is_list = any(isinstance(value, list) and len(value) > 3 for value in content.values())
    return not is_list and (bool(content) or bare_name(root) != "errors")


def _is_report(document: object, other_fields: int = MOST_OTHER_FIELDS, depth: int = 0) -> bool:
    if not isinstance(document, dict) or depth > 3:
        return False
    fields = {bare_name(name): value for name, value in document.items()}
    others = [value for name, value in fields.items() if name not in _MESSAGE_FIELDS and not _is_about_failure(name)]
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
    word = "" if isinstance(value, list | dict) else bare_name(str(value))
    if name in _SUCCESS_NAMES:
        return word in ("false", "0")
    if name in _STATUS_NAMES:
        return word in _FAILED or (not has_others and re.fullmatch(r"[45]\d\d", word) is not None)
    if not _ERROR_NAME.fullmatch(name):
        return False
    if word.isdigit() and has_others and not name.endswith("code"):  # a count of errors, or a margin of error
        return False
    if isinstance(value, dict) and bare_name(str(value.get("code", value.get("@code", "?")))) in _NO_ERROR - {""}:
        return False
    return _has_content(value)


def _has_content(value: object) -> bool:
    if isinstance(value, list | dict):
        return any(map(_has_content, value.values() if isinstance(value, dict) else value))
    return bare_name(str(value)) not in _NO_ERROR
