"""Formats values for people: on the command line, on the status page and in messages."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from datetime import datetime

from feedkit.errors import problem_text
from feedkit.status import Attempt, Failed, Finished, HistoryEntry, InProgress, Status, Summary


def plain(text: object) -> str:
    """Escape control and invisible characters, since feed ids and servers' messages may hold anything."""
    if (text := str(text)).isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def size(count: float) -> str:
    for unit in "B", "kB", "MB", "GB":
        if count < 999.95:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def common_start(one: str, other: str) -> int:
    """How many characters the two texts begin with alike."""
    differences = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(one), len(other)))


def timestamp(date: str) -> float:
    return datetime.fromisoformat(date.replace("Z", "+00:00")).timestamp()


def ago(date: str | float) -> str:
    seconds = time.time() - (timestamp(date) if isinstance(date, str) else date)
    for unit, length in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def state(summary: Summary) -> str:
    """Return the state to show. Unlike the status, it tells "queued" from "running" and "held" from "failed"."""
    status = summary["status"]
    if status["state"] == "in_progress":
        return "queued" if status["queued"] else "running"
    if summary["paused"]:
        return "paused"
    hold, failure = summary["hold"], status if status["state"] == "failed" else lasting_failure(summary)
    if failure:
        return "held" if hold and failure["error"]["held"] else "failed"
    return status["state"].replace("_", " ")


def lasting_failure(summary: Summary) -> Failed | None:
    """The last failure, if no download has succeeded since. None if it was a hold, and that has been accepted."""
    failure, newest = summary["last_failure"], summary["newest"]
    if not (failure and newest and newest["origin"] == "accept") or summary["held"]:
        return failure
    return None if failure["error"]["held"] and failure["date"] <= newest["date"] else failure


def progress(status: InProgress) -> str:
    return size(status["bytes"]) + (f" of {size(status['size'])}" if "size" in status else "")


def detail(status: Status) -> str:
    """The progress, or the error without the feed id that it begins with."""
    if status["state"] == "in_progress" and not status["queued"]:
        return progress(status)
    if status["state"] == "failed":
        return problem_text(status["error"])
    return ""


def success(finished: Finished) -> str:
    return f"{'new version' if finished['changed'] else 'unchanged at'} {finished['version']}"


def result(attempt: Attempt, finished: Finished) -> str:
    """As `success`, but it tells what an operator did from a download."""
    if attempt.get("origin") == "accept":
        return f"the held download was accepted as {finished['version']}"
    if attempt.get("origin") == "rollback":
        return f"rolled back; {finished['version']} has the earlier content"
    return success(finished)


def disk_usage(versions: list[HistoryEntry], on_disk: dict[str, int]) -> str:
    whole, stored = size(sum(one["size"] for one in versions)), size(sum(on_disk.values()))
    return f"{counted(len(versions), 'version')} with {whole} in all take {stored} on disk"


def version_choice(text: str) -> int | str:
    """Turn typed text into a `history` argument. 32 or more digits are a checksum, not an index."""
    if text.isdecimal() and len(text) < 32:
        return int(text)
    return re.sub(r"(T[\d:.]+) (\d\d:\d\d)$", r"\1+\2", text)  # in a query, a zone's plus has become a space


def key_name(key: object) -> str:
    """A key, or the names of its fields. Several parts are joined."""
    return ", ".join("" if part is None else str(part) for part in key) if isinstance(key, list | tuple) else str(key)


def listed(items: Sequence[str], most: int, total: int | None = None) -> str:
    """`total` is their number, if `items` are only the first ones."""
    more = (total or len(items)) - most
    return ", ".join(items[:most]) + (f" and {more:,} more" if more > 0 else "")
