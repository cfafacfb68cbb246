"""`strftime` with the same result in every process, whatever its locale and time zone. Any thread may call it."""

from __future__ import annotations

import datetime
import re

_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
# What these codes stand for in the C locale, at midnight.
_SPELLED_OUT = {"c": "%a %b %e %T %Y", "x": "%m/%d/%y", "X": "%T", "r": "%I:%M:%S AM", "p": "AM", "P": "am", "h": "%b"}
_CODE = re.compile(r"%(?P<flags>[-_^#0-9]*)[EO]?(?P<letter>.)")  # E and O ask for the locale's eras and digits


def formatted_day(format: str, midnight: datetime.datetime) -> str:
    month, weekday = _MONTHS.split()[midnight.month - 1], _WEEKDAYS.split()[midnight.weekday()]
    texts = {"B": month, "b": month[:3], "A": weekday, "a": weekday[:3], "s": f"{midnight.timestamp():.0f}"}

    def formatted(code: re.Match[str]) -> str:
        flags, letter = code["flags"], code["letter"]
        if letter not in texts and letter not in _SPELLED_OUT:
            return midnight.strftime(f"%{flags}{letter}")
        text = texts.get(letter) or formatted_day(_SPELLED_OUT[letter], midnight)
        return text.upper() if "^" in flags or "#" in flags else text

    return _CODE.sub(formatted, format)
