"""Parses the lines of FTP's MLSD, LIST and NLST listings. Pure functions, called on a worker thread."""

from __future__ import annotations

import calendar
import re
import time
from contextlib import suppress

from feedkit.download.sources.pickup import Stat

PURE_FTPD_LIMITS = (2000, 10000)  # the most entries that its old and new versions list by default
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_UNIX = re.compile(rf"([-dl])\S{{9,10}} .*? (\d+) +({'|'.join(MONTHS)}) +(\d+) +(?:(\d+):(\d+)|(\d{{4}})) +(.+)", re.I)
_DOS = re.compile(r"(\d\d)[-/](\d\d)[-/](\d\d|\d{4}) +(\d+):(\d\d) ?([AP]M)? +(<DIR>|\d+) +(.+)")

# A name and its Stat, which is None for a folder. A parser returns no Entry for a line in another format.
Entry = tuple[str, Stat | None]


def timestamp(text: str) -> float | None:
    """Parse YYYYMMDDHHMMSS[.sss], in UTC, into a Unix time."""
    if match := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\.\d+)?", text.strip()):
        seconds = _seconds(*map(int, match.groups()[:6]))
        return None if seconds is None else seconds + float(match[7] or 0)
    return None


def number(text: str) -> int | None:
    return int(text) if re.fullmatch(r" *[0-9]{1,19} *", text) else None


def _seconds(*fields: int) -> float | None:
    with suppress(ValueError, OverflowError):
        return calendar.timegm(fields)
    return None


def mlsd_entry(line: str, now: float) -> Entry | None:
    text, _, name = line.lstrip().partition(" ")
    if "=" not in text:
        return None
    facts = dict(fact.partition("=")[::2] for fact in text.lower().split(";"))
    if facts.get("type") in ("dir", "cdir", "pdir"):
        return name, None
    if facts.get("type", "file") != "file":  # a link's size and date are its own, not its target's
        return name, Stat()
    return name, Stat(number(facts.get("size", "")), timestamp(facts.get("modify", "")))


def list_entry(line: str, now: float) -> Entry | None:
    """Parse a Unix or DOS line of LIST.

    Its dates are in minutes or days, and in the server's time zone, so they serve only to order files.
    """
    if match := _UNIX.fullmatch(line):
        kind, size, month, day, hour, minute, year, name = match.groups()
        if kind != "-":
            return (name, None) if kind == "d" else (name.partition(" -> ")[0], Stat())
        rest = MONTHS.index(month.lower()) + 1, int(day), int(hour or 0), int(minute or 0), 0
        latest = time.gmtime(now + 86400)
        # Without a year, the date lies within the last twelve months, give or take a time zone.
        guess = latest.tm_year - (rest[:2] > (latest.tm_mon, latest.tm_mday))
        return name, Stat(number(size), _seconds(int(year or guess), *rest), exact=False)
    if match := _DOS.fullmatch(line):
        month, day, year, hour, minute, half, size, name = match.groups()
        hours = int(hour) % 12 + 12 * (half == "PM") if half else int(hour)
        century = 0 if len(year) == 4 else 1900 if int(year) >= 70 else 2000
        modified = _seconds(century + int(year), int(month), int(day), hours, int(minute), 0)
        return name, None if size == "<DIR>" else Stat(number(size), modified, exact=False)
    return None


def is_cut_short(closing_reply: str, lines: int) -> bool:
    """Whether the server says that it left entries out.

    Pure-FTPd says so in the language that it was built for. In any language, it names its limit.
    """
    at_usual_limit = lines in PURE_FTPD_LIMITS and str(lines) in closing_reply
    return at_usual_limit or bool(re.search(r"(output|list\w*)( \w+)? truncated|out of memory", closing_reply, re.I))


def nlst_entry(line: str, now: float) -> Entry | None:
    return line.rpartition("/")[2], Stat()
