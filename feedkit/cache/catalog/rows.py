"""Turns the records of feed_state.py into catalog rows and back. It runs on whichever thread has the transaction.

The keys in this file are the disk format, so a record's attributes can be renamed freely. The readers take the rows
of every format, and check each value: a damaged row raises DamagedRow here, and nothing unexpected later on.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args

import attrs

from feedkit.cache.db.base import MOST_VALUES, Execute, marks, parts
from feedkit.errors import HELD_ADVICE, DownloadCancelled, DownloadInterrupted, ErrorFields, FeedError, FeedShrank
from feedkit.feed_state import Baseline, Claim, Content, Feed, Held, Outcome, Position, SourceCheck, Version
from feedkit.records.settings import NONE_SET, RECORD_KEYS, RecordSettings
from feedkit.status import Attempt, Failed, Final, PublishedBy

T = TypeVar("T")
Json = dict[str, Any]

YEAR_10000 = 253_402_300_800  # later times can't be written as a date
ORIGINS = get_args(PublishedBy)
STATUS_TEXTS = {
    "finished": ("feed_id", "download_id", "date", "checksum", "version"),
    "failed": ("feed_id", "download_id", "date", "error_message", "error_code"),
}

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class DamagedRow(Exception):
    """A row does not hold what feedkit writes."""


@functools.lru_cache(1024)  # a commit asks several times for each of its feeds
def key(feed_id: str) -> str:
    """The id as it is stored. An id may hold NUL or lone surrogates, which a text column can't."""
    return feed_id.encode("unicode_escape").decode()


def feed_id_of_key(key: str) -> str:
    return key.encode().decode("unicode_escape", "replace") if "\\" in key else key


def by_feed(execute: Execute, sql: str, feed_ids: Sequence[str]) -> dict[str, list[Any]]:
    """The rows of these feeds, in few statements. `sql` selects `feed_id` first, and has `{feeds}` as a condition."""
    found: dict[str, list[Any]] = {key(feed_id): [] for feed_id in feed_ids}
    for part in parts(list(found), MOST_VALUES):
        for row in execute(sql.format(feeds=f"feed_id IN ({marks(len(part))})"), part):
            found[row[0]].append(row)
    return {feed_id: found[key(feed_id)] for feed_id in feed_ids}


# Writing


def feed_row(feed: Feed) -> tuple[object, ...]:
    """The columns of `feeds`: the text from `state_json`, then the parts of the state that queries search by."""
    claim = feed.claim
    return (
        key(feed.feed_id),
        state_json(feed),
        feed.newest and feed.newest.number,
        claim and claim.owner,
        claim.owner if claim and claim.wanted else None,
        claim.host if claim and (claim.runner or not claim.queued) else None,
        feed.held and feed.held.content.name,
    )


def state_json(feed: Feed) -> str:
    state: Json = {
        "check": _check_json(feed.check),
        "claim": feed.claim and _claim_json(feed.claim),
        "held": feed.held and _held_json(feed.held),
        "baseline": feed.baseline and _baseline_json(feed.baseline),
        "last": feed.last,
        "keep": feed.keep,
        "keep_for": feed.keep_for,
        "pruned": feed.pruned,
        "versions": feed.versions,
        "attempts": feed.attempts,
        "succeeded_at": feed.succeeded_at,
        "streak": feed.streak,
        "due_at": feed.due_at,
    }
    only_if_set = {
        "failing_since": feed.failing_since,
        "last_failure": feed.last_failure,
        "could_not_start": feed.could_not_start,
        "trouble": feed.trouble,
        "host": feed.host,
        "paused": feed.paused,
        "keeps_month": feed.keeps_month,
        "queued_up_to": feed.queued_up_to,
        "rolled_back": [_content_json(content) for content in feed.rolled_back],
    }
    if feed.record_settings != NONE_SET:
        state |= {name: value for name, value in attrs.asdict(feed.record_settings).items() if value is not None}
    return to_json(state | {name: value for name, value in only_if_set.items() if value})


def version_row(feed_id: str, version: Version, spare: bool) -> tuple[object, ...]:
    content = version.content
    return (
        key(feed_id),
        version.number,
        version.date,
        content.name,
        content.size,
        content.crc,
        version.origin,
        version.replaced_at,
        int(spare),
    )


def position_row(position: Position) -> tuple[object, ...]:
    return (
        key(position.reader),
        key(position.feed_id),
        int(position.every_version),
        position.finished,
        position.since,
        position.holder,
        position.taken,
        position.previous,
        to_json(position.diffed_by),
        position.unfinished,
        int(position.afresh),
    )


def attempt_json(outcome: Outcome, duration: float, received: int, origin: PublishedBy) -> str:
    data = {"status": outcome.status, "duration": duration, "bytes": received, **_retry_json(outcome)}
    return to_json(data if origin == "download" else data | {"origin": origin})


def _retry_json(outcome: Outcome) -> Json:
    if outcome.error_code is None:
        return {}
    return {"transient": outcome.transient, "retry_after": outcome.retry_after}


def _check_json(check: SourceCheck) -> Json:
    data: Json = {
        "fingerprint": check.fingerprint,
        "version": check.version,
        "download_id": check.download_id,
        "began_at": check.began_at,
        "checked_at": check.checked_at,
        "transferred_at": check.transferred_at,
        "validators": check.validators,
        "stamp": check.stamp,
    }
    if check.moved_to:
        data["moved_to"] = check.moved_to
    if check.failure:
        data |= {"failure": check.failure.status, "failures": check.failures, **_retry_json(check.failure)}
        data |= {"failed_at": check.failed_at, "retry_at": check.retry_at}
    return data


def _claim_json(claim: Claim) -> Json:
    return {
        "download_id": claim.download_id,
        "owner": claim.owner,
        "fingerprint": claim.fingerprint,
        "forced": claim.forced,
        "started_at": claim.started_at,
        "host": claim.host,
        "targets": claim.targets,
        "remote": claim.remote,
        "runner": claim.runner,
        "wanted": claim.wanted,
        "queued": claim.queued,
        "bytes": claim.bytes,
        "size": claim.size,
        "callback_occasion": claim.callback_occasion,
        "restarts": claim.restarts,
    }


def _held_json(held: Held) -> Json:
    return {
        "content": _content_json(held.content),
        "fingerprint": held.fingerprint,
        "date": held.date,
        "code": held.code,
        "error": held.reason,
        "validators": held.validators,
        "transferred_at": held.transferred_at,
        "part": held.part,
        "shape": held.shape,
        "has_records": held.has_records,
        "field": held.field,
        "judged_by": held.judged_by,
        "scheduled_at": held.scheduled_at,
        "cooldown": held.cooldown,
    }


def _baseline_json(baseline: Baseline) -> Json:
    return {"part": baseline.part, "content": _content_json(baseline.content), "shape": baseline.shape}


def _content_json(content: Content) -> Json:
    return {"name": content.name, "size": content.size, "crc": content.crc}


# Reading


def read_feed(feed_id: str, state: str, newest: Sequence[Any]) -> Feed:
    """`newest` holds the columns of the newest version, which are all None if there is none."""
    return _guarded(lambda: _feed(feed_id, json.loads(state), _version(*newest) if newest[0] else None))


def read_version(row: Sequence[Any]) -> Version:
    return _guarded(lambda: _version(*row))


def read_position(row: Sequence[Any]) -> Position:
    reader, feed_id, every_version, finished, since, holder, taken, previous, diffed_by, unfinished, afresh = row

    def read() -> Position:
        return Position(
            feed_id_of_key(reader),
            feed_id_of_key(feed_id),
            bool(every_version),
            finished=_int(finished),
            since=_optional(_time, since),
            holder=_name(holder),
            taken=_int(taken),
            previous=_int(previous),
            diffed_by=_text_list(json.loads(diffed_by)),
            unfinished=_int(unfinished),
            afresh=bool(afresh),
        )

    return _guarded(read)


def read_size(size: object) -> int:
    """A version's size for the budget. That of a damaged row counts as 0, so that the row can still be deleted."""
    return size if isinstance(size, int) else 0


def read_attempt(text: str) -> Attempt:
    def read() -> Attempt:
        data = json.loads(text)
        attempt = Attempt(status=_final(data["status"]), duration=_time(data["duration"]), bytes=_int(data["bytes"]))
        if data.get("origin") in ORIGINS:
            attempt["origin"] = data["origin"]
        return attempt

    return _guarded(read)


def read_event(attempt: str, count: object, first_date: object) -> Attempt:
    def read() -> Attempt:
        entry = read_attempt(attempt)
        entry["count"], entry["first_date"] = _int(count), _text(first_date or entry["status"]["date"])
        return entry

    return _guarded(read)


def read_outcome(attempt: str) -> Outcome:
    def read() -> Outcome:
        data = json.loads(attempt)
        return _outcome(data["status"], data)

    return _guarded(read)


def _guarded(read: Callable[[], T]) -> T:
    try:
        return read()
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise DamagedRow from error


def _feed(feed_id: str, state: Json, newest: Version | None) -> Feed:
    check, last_failure = _check(state["check"]), _last_failure(state) if state["streak"] else None
    if "baseline" in state:
        baseline = _optional(_baseline, state["baseline"])
    else:  # format 1
        baseline = Baseline("", newest.content, None) if newest else None
    return Feed(
        feed_id,
        newest,
        check,
        claim=_optional(_claim, state["claim"]),
        held=None if state["held"] is None else _held(state["held"], check),
        baseline=baseline,
        last=_optional(_final, state["last"]),
        keep=_optional(_int, state["keep"]),
        keep_for=_number(state.get("keep_for", 0)),
        keeps_month=bool(state.get("keeps_month")),
        queued_up_to=_int(state.get("queued_up_to", 0)),
        pruned=_int(state.get("pruned", 0)),
        versions=_int(state["versions"]),
        attempts=_int(state["attempts"]),
        succeeded_at=_time(state.get("succeeded_at", max(check.checked_at, newest.date) if newest else 0)),
        streak=_int(state["streak"]),
        failing_since=_text(state.get("failing_since", "")),
        last_failure=last_failure,
        trouble=_text(state.get("trouble") or _trouble_in_format_2(last_failure)),
        host=_text(state.get("host", "")),
        could_not_start=bool(state.get("could_not_start")),
        due_at=_time(state.get("due_at", 0)),
        record_settings=NONE_SET if state.keys().isdisjoint(RECORD_KEYS) else _record_settings(state),
        paused=bool(state.get("paused")),
        rolled_back=tuple(map(_content, state.get("rolled_back", ()))),
    )


def _trouble_in_format_2(failure: Failed | None) -> str:
    if not failure or failure["error_code"] == DownloadInterrupted.code:
        return ""
    return "held" if failure["error"]["held"] else "failed"


def _record_settings(state: Json) -> RecordSettings:
    key = state.get("key")
    return RecordSettings(
        key=key if type(key) is str else _optional(_text_list, key),
        encoding=_optional(_text, state.get("encoding")),
        records=_optional(_text_list, state.get("records")),
        separator=_optional(_text, state.get("separator")),
        ignore_fields=_optional(_text_list, state.get("ignore_fields")),
        max_left_out=_optional(_number, state.get("max_left_out")),
    )


def _last_failure(state: Json) -> Failed | None:
    """Format 1 has it only under the other two keys."""
    for candidate in state.get("last_failure"), state["last"], state["check"].get("failure"):
        final = _optional(_final, candidate)
        if final and final["state"] == "failed" and final["error_code"] != DownloadCancelled.code:
            return final
    return None


def _check(data: Json) -> SourceCheck:
    check = SourceCheck(
        fingerprint=_text(data["fingerprint"]),
        version=_int(data["version"]),
        download_id=_text(data["download_id"]),
        began_at=_time(data.get("began_at", data["checked_at"])),
        checked_at=_time(data["checked_at"]),
        transferred_at=_time(data["transferred_at"]),
        validators=_texts(data["validators"]),
        stamp=_text(data["stamp"]),
        moved_to=_text(data.get("moved_to", "")),
    )
    if data.get("failure") is None:
        return check
    return attrs.evolve(
        check,
        failure=_outcome(data["failure"], data),
        failures=_int(data["failures"]),
        failed_at=_time(data["failed_at"]),
        retry_at=_time(data["retry_at"]),
    )


def _claim(data: Json) -> Claim:
    return Claim(
        download_id=_text(data["download_id"]),
        owner=_name(data["owner"]),
        fingerprint=_text(data["fingerprint"]),
        forced=bool(data["forced"]),
        started_at=_time(data["started_at"]),
        host=_text(data["host"]),
        targets=_texts(data["targets"]),
        remote=bool(data["remote"]),
        runner=_name(data["runner"]),
        wanted=bool(data["wanted"]),
        queued=bool(data["queued"]),
        bytes=_int(data["bytes"]),
        size=_optional(_int, data["size"]),
        callback_occasion=_text(data.get("callback_occasion", "")),
        restarts=_int(data.get("restarts", 0)),
    )


def _held(data: Json, check: SourceCheck) -> Held:
    content, fingerprint = _content(data["content"]), _text(data["fingerprint"])
    if "code" not in data:  # format 1, in which only `max_shrink` held a download
        error = FeedShrank("it shrank", advice="that is more than `max_shrink` allows", held=True)
        return Held(content, fingerprint, check.failed_at, error.code, error.fields())
    return Held(
        content,
        fingerprint,
        date=_time(data["date"]),
        code=_text(data["code"]),
        reason=_error_fields(data["error"]) if "error" in data else _split_message(data["reason"], held=True),
        validators=_texts(data["validators"]),
        transferred_at=_time(data["transferred_at"]),
        part=_text(data.get("part", "")),
        shape=_optional(_text, data["shape"]),
        has_records=bool(data["has_records"]),
        field=_optional(_text, data.get("field")),
        judged_by=_text(data.get("judged_by", "")),
        scheduled_at=_time(data.get("scheduled_at", 0)),
        cooldown=_number(data.get("cooldown", 0)),
    )


def _baseline(data: Json) -> Baseline:
    return Baseline(_text(data.get("part", "")), _content(data["content"]), _optional(_text, data["shape"]))


def _version(
    number: object, date: object, name: object, size: object, crc: object, origin: Any, replaced_at: object
) -> Version:
    if origin not in ORIGINS:
        raise ValueError
    content = Content(_name(name), _int(size), _int(crc))
    return Version(_int(number), _time(date), content, origin, _optional(_time, replaced_at))


def _content(data: Json) -> Content:
    return Content(_name(data["name"]), _int(data["size"]), _int(data["crc"]))


def _outcome(status: Json, retry: Json) -> Outcome:
    return Outcome(_final(status), bool(retry.get("transient")), _number(retry.get("retry_after", 0)))


def _final(status: Any) -> Final:
    for name in STATUS_TEXTS[status["state"]]:
        _text(status[name])
    if status["state"] == "finished" and type(status["changed"]) is not bool:
        raise TypeError
    if status["state"] == "failed" and "error" in status:
        status["error"] = _error_fields(status["error"])
    elif status["state"] == "failed":
        problem = status["error_message"].removeprefix(f"feed {status['feed_id']!r}: ")
        status["error"] = _split_message(problem, held=HELD_ADVICE in problem)
    final: Final = status
    return final


def _error_fields(data: Json) -> ErrorFields:
    return {
        "finding": _text(data["finding"]),
        "advice": _text(data["advice"]),
        "setting": _optional(_text, data["setting"]),
        "value": _optional(_text, data["value"]),
        "held": bool(data["held"]),
        "own_fault": bool(data["own_fault"]),
    }


def _split_message(message: object, held: bool) -> ErrorFields:
    """Formats 1 and 2 stored an error only as its message."""
    finding, _, advice = _text(message).replace(f"; {HELD_ADVICE}", "").partition("; ")
    return FeedError(finding, advice=advice, held=held).fields()


def _optional(read: Callable[[Any], T], value: object) -> T | None:
    return None if value is None else read(value)


def _text(value: object) -> str:
    if type(value) is not str:
        raise TypeError
    return value


def _name(value: object) -> str:
    """Text that becomes a file's name."""
    name = _text(value)
    if "/" in name or not name.isprintable():
        raise ValueError
    return name


def _text_list(value: object) -> tuple[str, ...]:
    if type(value) is not list:
        raise TypeError
    return tuple(map(_text, value))


def _texts(value: Any) -> dict[str, str]:
    return {name: _text(text) for name, text in value.items()}


def _int(value: object) -> int:
    if type(value) is not int or value < 0:
        raise ValueError
    return value


def _number(value: Any) -> float:
    if not 0 <= value < float("inf"):
        raise ValueError
    number: float = value
    return number


def _time(value: Any) -> float:
    if not 0 <= value < YEAR_10000:
        raise ValueError
    time: float = value
    return time
