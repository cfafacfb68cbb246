"""Works out all that the rules know of a download and of the last version. The rules read no file."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing

import attrs

from feedkit._util.lazy import lazy_attribute
from feedkit.checks import diagnostics, notices
from feedkit.checks.notices import Tone
from feedkit.checks.scan import ScanResult, scan
from feedkit.records import shape as shapes
from feedkit.records.detect import syntax_of
from feedkit.records.formats import lines
from feedkit.records.formats.table import Table
from feedkit.records.limits import PastLimit, UnreadableRecords
from feedkit.records.profile import Profile, SharedWork, profile
from feedkit.records.reading import Reading, resolve
from feedkit.records.settings import Envelope, RecordSettings
from feedkit.records.shape import Shape
from feedkit.records.text import END, FeedFile, codec_despite_errors, codecs_to_try, decodes, narrowed, undecodable_line
from feedkit.unpack.whole_archives import sizes_of_files

LONGEST_SEARCH = 4_000_000  # bytes of a feed without a final line break that are searched for a cut line


@attrs.frozen(kw_only=True)
class Examination:
    """Of a last version whose file has been pruned, only `shape` and `size` are known."""

    shape: Shape
    size: int
    profile: Profile | None = None  # None also for a file that has no records, or whose records can't be found
    problem: str | None = None  # why they can't be found
    undecodable_line: int | None = None  # the first, if it decodes neither as it says of itself, nor by `encoding`
    unreadable_line: int | None = None  # near its first syntax error
    is_empty: bool = False  # it has no record with a value
    has_only_deletions: bool = False  # it is empty, but for a list with a name such as `deleted`
    width: int = 0  # of a table
    last_row_is_whole: bool = True
    ends_with_line_break: bool = True
    is_log: bool = False
    tone: Tone = Tone.CODES  # of plain text, and of a table without a header
    first_lines: frozenset[bytes] = frozenset()  # of the same
    files: Mapping[str, int] = {}  # of a whole archive, with their sizes
    # Only a download has these, as they compare it with the last version.
    kept_keys: int | None = None  # how many of that one's sampled keys it has, or at least enough of them
    ends_inside_old_line: bool = False

    @property
    def count(self) -> int | None:
        """None if the records can't be counted."""
        if self.profile:
            return None if self.profile.is_partial else self.profile.count
        return self.shape.count

    @property
    def is_decoded(self) -> bool:
        return self.undecodable_line is None

    @property
    def is_damaged(self) -> bool:
        return self.has_broken_structure or not self.is_decoded

    @property
    def has_broken_structure(self) -> bool:
        shape, has_second_header = self.shape, bool(self.profile and self.profile.repeats_header)
        is_whole = shape.parses and self.last_row_is_whole
        return shape.has_nul_run or shape.has_diagnostics or has_second_header or not is_whole


class Examiner:
    """Looks at one file, no further than it is asked to. `cleanup` closes what it opens.

    Args:
        known: What a scan during the transfer has found, or the stored shape. Without either, it scans the file.
    """

    def __init__(
        self,
        file: FeedFile,
        known: ScanResult | Shape | None,
        settings: RecordSettings,
        usual: Envelope | None,
        cleanup: ExitStack,
    ) -> None:
        self.file, self._settings, self._usual, self._cleanup = file, settings, usual, cleanup
        self._stored = known if isinstance(known, Shape) and known.revision == shapes.REVISION else None
        self.scanned = known if isinstance(known, ScanResult) else None if self._stored else scan(file.chunks())
        self.problem: str | None = None

    @lazy_attribute
    def _codecs(self) -> list[str]:
        return codecs_to_try(self.file, self._settings.encoding)

    @lazy_attribute
    def _decodes_by_itself(self) -> bool:
        if self._stored:
            return self._stored.decodes
        if not self.scanned or self.scanned.syntax == "opaque":
            return True
        if self._codecs[0] == "utf-8" and (self.scanned.is_utf8 is not None or self.scanned.xml_parses):
            return self.scanned.is_utf8 is not False
        return decodes(self.file, self._codecs[0])

    @lazy_attribute
    def _codec(self) -> str | None:
        if self._decodes_by_itself:
            return self._codecs[0]
        return next((codec for codec in self._codecs[1:] if decodes(self.file, codec)), None)

    @lazy_attribute
    def reading(self) -> Reading | None:
        """None for a binary file, or if there is a `problem`. Text that can't be decoded is read all the same."""
        if syntax_of(self.file) == "opaque":
            return None
        codec = self._codec or codec_despite_errors(self.file)
        try:
            reading = resolve(self.file, self._settings, self._usual, codec=codec, is_lenient=True)
        except PastLimit:
            raise
        except UnreadableRecords as error:
            self.problem = error.reason
            return None
        return self._cleanup.enter_context(closing(reading))

    def first_look(self) -> Examination:
        """Enough for a download that has nothing to be compared with. It does not read a table's rows."""
        assert self.scanned
        if self.scanned.syntax in ("text", "opaque") and not self.scanned.may_have_diagnostics:
            return Examination(shape=self._with_damage(Shape(format=self.scanned.syntax), None), size=self.file.size)
        is_json = self.scanned.syntax == "json"  # whose syntax only the reader checks
        return self._examination(profile(self.reading, with_fields=False) if is_json and self.reading else None)

    def examine(self, may_estimate: bool, shared: SharedWork) -> Examination:
        """Raises PastLimit."""
        if not (reading := self.reading):
            return attrs.evolve(self._examination(None), files=sizes_of_files(self.file.view(), self.file.checkpoint))
        may_estimate = may_estimate and not (self.scanned and self.scanned.repeats_first_line)
        format, found = reading.format, profile(reading, may_estimate=may_estimate, shared=shared)
        text, is_plain = format.text, not format.has_field_names
        has_only_comments = format.name in ("list", "table") and text.head_is_all and not any(lines.entries(text.head))
        has_unseen = found.damaged or found.error or (found.count and not found.sampled)
        is_empty = not has_unseen and (not found.has_values or (has_only_comments and not self._has_diagnostics))
        return attrs.evolve(
            self._examination(found),
            is_empty=is_empty,
            has_only_deletions=is_empty and format.may_have_other_records(),
            width=format.layout.width if isinstance(format, Table) else 0,
            last_row_is_whole=format.last_row_is_whole(),
            ends_with_line_break=text.tail.rstrip(b" \t").endswith(b"\n"),
            tone=notices.tone_of(text.head) if is_plain else Tone.CODES,
            first_lines=frozenset(itertools.islice(lines.entries(text.head[:END]), 1000) if is_plain else ()),
        )

    def _examination(self, found: Profile | None) -> Examination:
        if reading := self.reading:
            format, envelope = reading.format, reading.format.envelope or Envelope("", ())
            usual = [name for name, count in found.top_fields.items() if count * 2 >= found.sampled] if found else []
            names = (format.columns or usual) if format.has_field_names else ()
            shape = Shape(
                format=format.name,
                count=found.count if found and not found.is_partial else None,
                fields=tuple(name[:200] for name in names[: shapes.MOST_FIELDS]),
                root=envelope.root[:200],
                names_beside=envelope.names,
                paths=tuple(path[:200] for path in format.lists[: shapes.MOST_LISTS]),
            )
        else:
            syntax = syntax_of(self.file)
            shape = Shape(format="table" if syntax == "workbook" else syntax)
        shape = self._with_damage(shape, found)
        start = next(narrowed(self.file.chunks()), b"")[:END] if shape.has_diagnostics else b""
        return Examination(
            shape=shape,
            size=self.file.size,
            profile=found,
            problem=self.problem,
            undecodable_line=None if self._codec else undecodable_line(self.file, self._codecs[-1]) or 1,
            unreadable_line=(self.scanned and self.scanned.xml_error_line) or (found and found.unreadable_line) or None,
            is_log=shape.format in ("list", "table") and diagnostics.is_log(start),
        )

    def _with_damage(self, shape: Shape, found: Profile | None) -> Shape:
        stored, scanned = self._stored, self.scanned or ScanResult()
        records_parse = not (found and (found.damaged or found.error or found.is_lax)) and not self.problem
        return attrs.evolve(
            shape,
            parses=records_parse and (stored.parses if stored and shape.format == "xml" else scanned.xml_parses),
            decodes=self._decodes_by_itself,
            has_nul_run=stored.has_nul_run if stored else scanned.has_nul_run,
            has_diagnostics=self._has_diagnostics,
            revision=shapes.REVISION,
        )

    @lazy_attribute
    def _has_diagnostics(self) -> bool:
        if not self.scanned or not self.scanned.may_have_diagnostics:
            return bool(self._stored and self._stored.has_diagnostics)
        spans = {"xml": diagnostics.CDATA, "json": diagnostics.JSON_STRINGS}.get(self.scanned.syntax)
        if self.reading and isinstance(table := self.reading.format, Table) and (quote := table.layout.dialect.quote):
            spans = diagnostics.quoted_cells(table.layout.dialect.separator.encode(), quote.encode())
        return diagnostics.found_in(narrowed(self.file.chunks()), spans)


def ends_inside_old_line(new: Reading, old: Reading) -> bool:
    """Whether it has no final line break, and its last line is only the start of one in the last version.

    This finds a cut in a row's last cell, which leaves the row with all its cells.
    """
    text, old_text = new.format.text, old.format.text
    if new.format.name not in ("table", "list") or text.tail.rstrip(b" \t").endswith(b"\n"):
        return False
    had_line_break = old_text.tail.rstrip(b" \t").endswith(b"\n")
    if not had_line_break and not text.file.size < old_text.file.size < LONGEST_SEARCH:
        return False  # no version of this feed ends in a line break, so each would need the search below
    last_lines = text.tail[-END:].splitlines(keepends=True)
    # A whole line can be the start of another, as "/p/1" is of "/p/12". Where that is likely, two lines must match.
    count = 1 if new.format.name == "table" and had_line_break and len(b"".join(last_lines[-1:])) >= 12 else 2
    if len(last_lines) <= count or last_lines[-1].endswith(b'"'):
        return False
    ending = b"\n" + b"".join(last_lines[-count:])
    following = set(_bytes_after(ending, old_text.chunks()))
    if not following or following & {b"\n", b"\x1a", b""}:
        return False
    if not had_line_break:
        return ending not in old_text.tail[-2 * len(ending) :]  # the old last value may have changed
    return not old_text.tail.rstrip(b" \t\n,;|").endswith(ending.rstrip(b" \t,;|"))  # or only its padding has gone


def _bytes_after(needle: bytes, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """For each place that has the needle, the byte after it, which is empty at the end of the text."""
    rest = b""
    for chunk in chunks:
        data, position = rest + chunk, 0
        while 0 <= (found := data.find(needle, position)) < len(data) - len(needle):
            position = found + len(needle)
            yield data[position : position + 1]
        rest = data[max(position, len(data) - len(needle)) :]
    if rest == needle:
        yield b""
