"""Describes a file for people: its format, records, fields, likely key and encoding."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

import attrs

from feedkit.records import detect
from feedkit.records.diff import Diff, LeftOut, UnreadableSide
from feedkit.records.formats.base import NONE_KNOWN, KnownRecords, RecordBatch
from feedkit.records.key_guess import guess_key_and_misses
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reading import Reading, resolve
from feedkit.records.settings import NONE_SET, Envelope, KeySetting, RecordSettings
from feedkit.records.text import ANY_BYTES, END, FeedFile, codecs_to_try, decodes

MOST_FIELDS = 1000
ALL_FIELDS_UP_TO = 2_000_000  # bytes; after those, only every 50th record is looked at for more fields
MOST_COMMON_ENCODING = "cp1252"


@attrs.frozen(kw_only=True)
class Description:
    format: str  # "opaque" for a file that has no records
    extension: str  # without a dot
    records: int | None = None  # None if they can't be read
    fields: tuple[str, ...] = ()  # in the order of their first use, up to MOST_FIELDS
    lists: tuple[str, ...] = ()  # that hold the records
    unread_lists: tuple[str, ...] = ()
    key: KeySetting | None = None  # a guess, unless the feed's own key will do
    key_problem: str | None = None  # why the feed's own key won't
    left_out: LeftOut = attrs.Factory(LeftOut)  # by `key`
    encoding: str | None = None  # what it is decoded as, or else a suggestion; None for a binary file
    needs_encoding: bool = False  # it is decoded only with the setting `encoding`, whether that was given or not
    problem: str | None = None  # why its records can't be read


def describe(file: FeedFile, settings: RecordSettings, usual: Envelope | None = None) -> Description:
    """Reads all of a file, in bounded memory. If it can't be decoded, it is read in the suggested encoding."""
    known = Description(format="opaque", extension=extension_of(file))
    try:
        if (syntax := detect.syntax_of(file)) not in ("opaque", "workbook"):
            encoding = suggested_encoding(file, settings.encoding)
            own = codecs_to_try(file, None)[0]
            needs_encoding = bool(encoding) or (bool(settings.encoding) and not decodes(file, own))
            settings = attrs.evolve(settings, encoding=encoding or settings.encoding)
            format = syntax if syntax != "text" else "list" if known.extension == "txt" else "table"
            encoding = settings.encoding if needs_encoding else own
            known = attrs.evolve(known, format=format, encoding=encoding, needs_encoding=needs_encoding)
        with closing(resolve(file, settings, usual)) as reading:
            return _with_records(attrs.evolve(known, format=reading.format.name), _CountingReading(reading))
    except UnreadableRecords as error:
        return attrs.evolve(known, problem=str(error))


class _CountingReading(Reading):
    """Notes the records and their fields on the way, so that trying a key spares a pass for those."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading.format, reading.settings, ExitStack())
        self.count: int | None = None  # until a pass has reached the end
        self.fields = dict.fromkeys(reading.format.columns)
        self._noted_bytes = 0

    def batches(self, known: KnownRecords = NONE_KNOWN) -> Iterator[RecordBatch]:
        count = size = 0
        for batch in super().batches(known):
            count, size = count + len(batch.raws), size + sum(map(len, batch.raws))
            if size > self._noted_bytes and len(self.fields) < MOST_FIELDS:
                some = batch if size <= ALL_FIELDS_UP_TO else RecordBatch(batch.raws[::50])
                self.fields |= dict.fromkeys(itertools.chain.from_iterable(self.format.parse(some)))
                self._noted_bytes = size
            yield batch
        self.count = count


def _with_records(known: Description, reading: _CountingReading) -> Description:
    key, key_problem, left_out = reading.settings.key, None, LeftOut()
    try:
        left_out = left_out_by_key(reading) if key else left_out
    except UnreadableSide as error:
        key, key_problem = None, str(error.error)
    if not key:
        key, misses = guess_key_and_misses([reading])
        if misses:
            left_out = left_out_by_key(reading.with_settings(attrs.evolve(reading.settings, key=key, max_left_out=1)))
    try:
        count = sum(len(batch.raws) for batch in reading.batches()) if reading.count is None else reading.count
    except UnreadableRecords as error:
        return attrs.evolve(known, fields=tuple(reading.fields)[:MOST_FIELDS], problem=str(error))
    return attrs.evolve(
        known,
        records=count,
        fields=tuple(reading.fields)[:MOST_FIELDS],
        lists=reading.format.lists,
        unread_lists=tuple(reading.format.unread_lists()),
        key=key,
        key_problem=key_problem,
        left_out=left_out,
    )


def left_out_by_key(reading: Reading) -> LeftOut:
    """Raises UnreadableSide if a diff would."""
    with closing(Diff(None, reading)) as diff:
        diff.compare()
        return diff.left_out


def extension_of(file: FeedFile) -> str:
    """A file name's usual ending for this content, without a dot. It reads only the file's start."""
    syntax = detect.syntax_of(file)
    if syntax in ("workbook", "xml"):
        return "xml" if syntax == "xml" else "xlsx"
    if syntax == "opaque":
        return detect.extension_of_opaque(file)
    with suppress(UnreadableRecords), closing(resolve(FeedFile(file.head), NONE_SET, codec=ANY_BYTES)) as reading:
        return reading.format.extension
    return "json" if syntax == "json" else "txt"


def with_suggested_encoding(file: FeedFile, settings: RecordSettings) -> RecordSettings:
    return attrs.evolve(settings, encoding=suggested_encoding(file, settings.encoding) or settings.encoding)


def suggested_encoding(file: FeedFile, setting: str | None) -> str | None:
    """A guess from the first lines that are not ASCII. None for a file that needs none, or is no text."""
    if detect.syntax_of(file) in ("opaque", "workbook") or any(
        decodes(file, one) for one in codecs_to_try(file, setting)
    ):
        return None
    import charset_normalizer  # it is slow to load, and rarely needed

    sample = bytearray()
    for chunk in file.chunks():
        if not chunk.isascii():
            sample += b"".join(line for line in chunk.splitlines(keepends=True) if not line.isascii())
        if len(sample) > END:
            break
    matches = charset_normalizer.from_bytes(bytes(sample), preemptive_behaviour=False)
    if not (best := matches.best()):
        return None
    # A short text fits many encodings equally well.
    equals = [match for match in matches if match.chaos <= best.chaos and match.coherence >= best.coherence - 0.1]
    is_common = any(MOST_COMMON_ENCODING in match.could_be_from_charset for match in equals)
    return MOST_COMMON_ENCODING if is_common else best.encoding
