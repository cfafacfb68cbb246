"""Reads a sheet of an Excel workbook (xlsx) as a table, by writing it as CSV into a temporary file.

The workbook's XML is read here, as no library does it in bounded memory: openpyxl keeps all texts of a workbook, and
python-calamine a whole sheet with its empty cells.
"""

from __future__ import annotations

import csv
import datetime
import io
import posixpath
import re
import tempfile
import zipfile
import zlib
from array import array
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, BinaryIO, cast

import attrs

from feedkit.records.formats import xml_parser
from feedkit.records.formats.base import NONE_KNOWN, KnownRecords, RecordBatch
from feedkit.records.formats.table import Table
from feedkit.records.formats.table_dialect import TableDialect
from feedkit.records.formats.table_layout import TableLayout, find_layout
from feedkit.records.formats.xml_parser import Element
from feedkit.records.keys import find_name
from feedkit.records.limits import PastLimit, UnreadableRecords
from feedkit.records.settings import RecordSettings
from feedkit.records.text import BLOCK, END, FeedFile, FeedText

MOST_GROWTH = 200  # times the file's size, for its XML and for its text; real workbooks grow about tenfold
ANY_FILE_MAY_GROW_TO = 20_000_000  # bytes
MOST_COLUMNS = 16_384  # as in Excel
LONGEST_ROW = 4_000_000  # bytes of XML; as a tree, it takes over ten times the memory
TEXTS_IN_MEMORY = 8_000_000  # bytes

_BOOK = "xl/workbook.xml"
_LISTED_BOOK = re.compile(rb"PK\x01\x02.{24}\x0f\0.{16}xl/workbook\.xml", re.S)
_DATE_FORMATS = {*range(14, 23), *range(27, 37), 45, 47, *range(50, 59)}  # those that Excel knows by their number
_NO_PART_OF_A_DATE = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|(?<=s)[.,]0+', re.I)
_ESCAPED_CHARACTER = re.compile(r"_x((?![dD][89a-fA-F])[0-9a-fA-F]{4})_")


def is_workbook(file: FeedFile) -> bool:
    """By the list of files at its end. Listing a large archive that is no workbook would take much memory."""
    return _LISTED_BOOK.search(file.read(max(0, file.size - BLOCK), BLOCK)) is not None


class Sheet(Table):
    """`other_sheets` are those that have data too."""

    def __init__(self, text: FeedText, layout: TableLayout, name: str, other_sheets: list[str]) -> None:
        super().__init__(text, layout)
        self.extension, self._name, self._other_sheets = "xlsx", name, other_sheets

    def split(self, known: KnownRecords = NONE_KNOWN) -> Iterator[RecordBatch]:
        return (attrs.evolve(batch, list_name=self._name) for batch in super().split(known))

    def unread_lists(self) -> list[str]:
        return self._other_sheets

    def may_have_other_records(self) -> bool:
        return bool(self._other_sheets)


def open_sheet(file: FeedFile, settings: RecordSettings, cleanup: ExitStack) -> Sheet:
    """The sheet that `records` names, or else the first with data. `cleanup` closes its temporary file."""
    table = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    errors = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, ValueError, OverflowError
    try:
        with zipfile.ZipFile(file.view()) as archive, tempfile.SpooledTemporaryFile(TEXTS_IN_MEMORY) as texts:
            book = _Workbook(archive, texts, max(ANY_FILE_MAY_GROW_TO, MOST_GROWTH * file.size))
            names = [_sheet_named(settings.records, book)] if settings.records else book.visible_sheets
            name = next((one for one in names if book.write_sheet(one, table)), "")
            others = [other for other in book.visible_sheets if other != name and any(book.rows(other))]
    except (*errors, xml_parser.etree().XMLSyntaxError):
        raise UnreadableRecords("the workbook is damaged") from None
    text = FeedText(FeedFile(table, file.checkpoint), "utf-8", in_lines=True)
    no_rows = TableLayout(dialect=TableDialect(","), header=[], has_evident_header=False, width=1, start=0)
    return Sheet(text, find_layout(text.head, settings.key_fields, ",") or no_rows, name, others)


def _sheet_named(wanted: tuple[str, ...], book: _Workbook) -> str:
    if len(wanted) > 1 or not (name := find_name(book.sheets, wanted[0])):
        sheets = ", ".join(repr(name) for name in list(book.sheets)[:20])
        raise UnreadableRecords(
            "the workbook has no such sheet",
            advice=f"`records` must name one of the workbook's sheets, which are {sheets}",
        )
    return name


class _Workbook:
    def __init__(self, archive: zipfile.ZipFile, texts: IO[bytes], most_bytes: int) -> None:
        self._archive, self._texts, self._most_bytes = archive, texts, most_bytes
        if sum(info.file_size for info in archive.infolist() if info.filename.endswith(".xml")) > most_bytes:
            raise self._too_large()
        paths = {
            link.get("Id"): posixpath.normpath(posixpath.join("/xl", link.get("Target", "")))[1:]
            for link in self._elements("xl/_rels/workbook.xml.rels", "Relationship")
        }
        self.sheets: dict[str, str] = {}  # each name with its path
        self.visible_sheets: list[str] = []
        self._day_zero = datetime.datetime(1899, 12, 30)
        for element in self._elements(_BOOK, "sheet", "workbookPr", "definedName"):
            if element.get("date1904") in ("1", "true"):
                self._day_zero = datetime.datetime(1904, 1, 1)
            for link in (value for name, value in element.items() if name.endswith("}id")):
                self.sheets[element.get("name", "")] = paths[link]
                if element.get("state", "visible") == "visible":
                    self.visible_sheets.append(element.get("name", ""))
        self._number_formats = list(self._read_number_formats())
        self._text_ends = array("q", [0])
        for element in self._elements("xl/sharedStrings.xml", "si"):
            self._text_ends.append(self._text_ends[-1] + texts.write(_text_of(element).encode()))

    def _too_large(self) -> PastLimit:
        return PastLimit(f"the workbook unpacks to more than {MOST_GROWTH} times its size")

    def _elements(self, path: str, *names: str) -> Iterator[Element]:
        """Those with these names. Each is dropped when the next is asked for."""
        if path not in self._archive.NameToInfo:
            return
        parser = xml_parser.etree().XMLPullParser(tag=[f"{{*}}{name}" for name in names], **xml_parser.NO_OUTSIDE)
        since_element = 0
        with self._archive.open(path) as part:
            while chunk := part.read(END):
                parser.feed(chunk)
                since_element += len(chunk)
                for _, element in parser.read_events():
                    yield element
                    since_element = 0
                    element.clear()
                    while element.getprevious() is not None:
                        del element.getparent()[0]
                if since_element > LONGEST_ROW:
                    raise UnreadableRecords(f"the workbook has a row or a text of more than {LONGEST_ROW // 10**6} MB")
            parser.close()

    def _read_number_formats(self) -> Iterator[str]:
        """For each style: "date", the zeros that a number is padded to as in "00000", or ""."""
        codes: dict[int, str] = {}
        for element in self._elements("xl/styles.xml", "numFmt", "xf", "font", "fill", "border", "dxf", "cellStyle"):
            number, parent = int(element.get("numFmtId", 0)), element.getparent().tag
            if parent.endswith("}numFmts"):
                codes[number] = element.get("formatCode", "")
            elif parent.endswith("}cellXfs"):
                code = codes.get(number, "d" if number in _DATE_FORMATS else "")
                parts = _NO_PART_OF_A_DATE.sub("", code).lower()  # "0.00 CHF" has an h, but also places for digits
                is_date = re.search("[dmyhs]", parts) and not re.search("[0#]", parts) and "[h" not in code.lower()
                yield "date" if is_date else code if re.fullmatch("0{2,30}", code) else ""

    def write_sheet(self, name: str, table: BinaryIO) -> bool:
        """False if it has no data. All rows get the width of the widest so far, as in Excel's own export."""
        text = io.TextIOWrapper(table, "utf-8", newline="")
        try:
            writer, width, size = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n"), 0, 0
            for row in self.rows(name):
                width = max(width, len(row))
                size += cast(int, writer.writerow(row + [""] * (width - len(row)) if row else row))
                if size > self._most_bytes:
                    raise self._too_large()
        finally:
            text.detach()  # this flushes it
        if not width:
            table.truncate(table.seek(0))
        return width > 0

    def rows(self, sheet: str) -> Iterator[list[str]]:
        """An empty row is [], and also stands for each that the file leaves out, so that a line is a row's number."""
        count = 0
        for row in self._elements(self.sheets[sheet], "row", "sheetData"):
            if row.tag.endswith("}sheetData"):  # only links and formats follow
                return
            count += 1
            for _ in range(count, min(int(row.get("r", count)), 1 << 20)):
                count += 1
                yield []
            cells: list[str] = []
            column = -1
            for cell in row:
                column = _column_of(reference) if (reference := cell.get("r")) else column + 1
                if len(cell) and (value := self._value(cell)):
                    cells += [""] * (column - len(cells))
                    cells.append(value)
            yield cells

    def _value(self, cell: Element) -> str:
        kind = cell.get("t", "n")
        if kind == "inlineStr":
            return _text_of(cell[-1])
        value: str = next((part.text or "" for part in cell if part.tag.endswith("}v")), "")
        if kind == "s" and value:
            start, end = self._text_ends[int(value)], self._text_ends[int(value) + 1]
            self._texts.seek(start)
            return self._texts.read(end - start).decode()
        if kind == "b":
            return "TRUE" if value == "1" else "FALSE"
        if kind != "n" or not value:
            return _unescaped(value)
        style = int(cell.get("s", 0))
        return self._number(value, self._number_formats[style] if style < len(self._number_formats) else "")

    def _number(self, written: str, number_format: str) -> str:
        number = float(written)
        if number_format == "date" and 0 <= number < 2_950_000:
            moment = self._day_zero + datetime.timedelta(seconds=round(number * 86400))
            return moment.time().isoformat() if number < 1 else moment.isoformat().removesuffix("T00:00:00")
        if number.is_integer() and abs(number) < 1e21:
            digits = written if written.isdigit() else str(int(number))
            return digits if number_format == "date" else digits.zfill(len(number_format))
        return f"{number:.15g}"  # Excel's own precision, which hides the error in 0.1 + 0.2


def _column_of(reference: str) -> int:
    """0 for "A7", and 26 for "AA7"."""
    number = 0
    for letter in reference.rstrip("0123456789")[:4]:
        number = 26 * number + ord(letter) - ord("A") + 1
    if not 0 < number <= MOST_COLUMNS:
        raise ValueError
    return number - 1


def _text_of(element: Element) -> str:
    """A text may have runs in several fonts. `rPh` only tells how to pronounce it."""
    parts = (part for part in element.iter("{*}t") if not part.getparent().tag.endswith("}rPh"))
    return _unescaped("".join(part.text or "" for part in parts))


def _unescaped(text: str) -> str:
    return _ESCAPED_CHARACTER.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text
