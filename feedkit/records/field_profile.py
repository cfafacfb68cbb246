"""Sums up the values of one field: how many are filled, numbers, zero or garbled, and what the usual ones are."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import attrs

from feedkit.records.formats.outline import spread

_CURRENCY = r"[^\w\s.,+-]{1,2}|[A-Z]{3}\s|R\$|(?:R[sp]|[KkF]r)\.?"  # €, EUR, R$, Rs., kr
_NUMBER = re.compile(
    rf"\s*(?:{_CURRENCY})?\s*[-+]?(\d[\d.,'\s]{{0,30}})(?<!\.)(?!\.)(?:\.?-|[eE][-+]?\d+)?\s*\D{{0,6}}"
)
_PRICE = re.compile(r"\D{0,8}(\d[\d.,'\s]{0,30}[.,]\d\d)\D{0,30}")  # two decimals allow more words, as in "ab R$ 9,90"
_EXPONENT = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")  # as Excel shows a long number
# UTF-8 that was read as Windows-1252, -1250 or -1251, such as "Ã¤", and the mark for a byte that could not be read.
_AS_WESTERN, _AS_EASTERN, _AS_CYRILLIC = (
    bytes(range(0x80, 0xC0)).decode(codec, "ignore") for codec in ("cp1252", "cp1250", "cp1251")
)
_NEXT_BYTE = f"[\x80-\xbf{_AS_WESTERN}]"
_GARBLED = re.compile(
    f"[\xc2-\xc5\xce-\xd1\xd7-\xd9]{_NEXT_BYTE}|[\xe0-\xf0]{_NEXT_BYTE}{{2}}"
    f"|[\u0102\xc4\u0139][\x80-\x9f{_AS_EASTERN}][a-z]|(?:[\u0420\u0421][{_AS_CYRILLIC}]){{2}}|\ufffd"
)
_MAY_BE_GARBLED = re.compile(f"[\x80-\xbf{_AS_WESTERN}\u0102\u0139\u0420\u0421\ufffd]")


@attrs.frozen(kw_only=True)
class FieldProfile:
    """The counts are of sampled records. Of a list in a record, one item counts, and each in turn."""

    present: int = 0  # also if it is empty
    filled: int = 0
    numeric: int = 0  # as 19.99 and "19,99 EUR" are
    zero: int = 0
    # Of the numbers that are not zero, without their sign: the median, and those a tenth below and above it.
    middle: tuple[float, float, float] = (0, 0, 0)
    has_fractions: bool = False
    with_exponent: int = 0
    not_ascii: int = 0
    garbled: int = 0
    values: frozenset[int] = frozenset()  # the hashes of the different ones
    examples: tuple[str, ...] = ()  # the most frequent values
    text_length: float = 0  # the mean of the different texts

    @property
    def median(self) -> float:
        return self.middle[1]


def field_profile(values: list[Any]) -> FieldProfile:
    counts = Counter(values)
    for blank in [value for value in counts if value is None or (type(value) is str and not value.strip())]:
        del counts[blank]
    numbers: list[float] = []
    if any(as_number(value) is not None for value in spread(list(counts), 6)):
        for value, count in counts.items():
            if (number := as_number(value)) is not None:
                numbers += [number] * count
    not_zero = sorted(filter(None, numbers)) or [0]
    below, median, above = (not_zero[(len(not_zero) - 1) * tenths // 10] for tenths in (4, 5, 6))
    texts = [value for value in counts if type(value) is str]
    joined, not_ascii = "".join(texts), [value for value in texts if not value.isascii()]
    is_any_garbled = _MAY_BE_GARBLED.search("".join(not_ascii))  # several times as fast as the whole test
    return FieldProfile(
        present=len(values),
        filled=counts.total(),
        numeric=len(numbers),
        zero=numbers.count(0),
        middle=(below, median, above),
        has_fractions=any(number % 1 for number in spread(not_zero, 20)),
        with_exponent=sum(map(counts.__getitem__, filter(_EXPONENT.fullmatch, texts))) if "E+" in joined else 0,
        not_ascii=sum(map(counts.__getitem__, not_ascii)),
        garbled=sum(counts[value] for value in not_ascii if _GARBLED.search(value)) if is_any_garbled else 0,
        values=frozenset(map(hash, counts)),
        examples=tuple(str(value)[:200] for value, _ in counts.most_common(3)),
        text_length=len(joined) / max(1, len(texts)),
    )


def as_number(value: object) -> float | None:
    """Without its sign. The last point or comma is the decimal mark, unless it is that of "1,200" or "1.200.000"."""
    if not isinstance(value, str):
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
        return abs(value) if is_number else None  # type: ignore[arg-type]
    if not (found := _NUMBER.fullmatch(value) or _PRICE.fullmatch(value)):
        return None
    if (written := found[1].rstrip()).replace(".", "", 1).isdecimal():  # as most are
        return float(written)
    written = re.sub(r"['\s]", "", written).rstrip(".,")
    whole, mark, decimals = written.rpartition(max(".,", key=written.rfind))
    if mark and mark in whole and len(decimals) != 3:  # a date such as 31.01.2027
        return None
    if mark in whole or (mark == "," and len(decimals) == 3 and whole != "0" and "." not in whole):
        whole, decimals = written, ""
    return float(f"0{re.sub('[.,]', '', whole)}.{decimals}")
