"""What people are told about a file."""

import gzip
import io
import zipfile

import attrs
import pytest

from feedkit.records.description import Description, describe
from feedkit.records.settings import RecordSettings
from feedkit.records.text import FeedFile
from tests.support.exports import catalogue, hosts, json_lines, json_object, products, table

RECORDS = products(3)


@pytest.fixture
def description_of(tmp_path):
    def read(body, **settings):
        (tmp_path / "feed").write_bytes(body)
        with open(tmp_path / "feed", "rb") as file:
            return describe(FeedFile(file), RecordSettings(**settings))

    return read


def zip_of(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "text")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("body", "format", "extension"),
    [
        (table(RECORDS), "table", "csv"),
        (table(RECORDS, delimiter="\t"), "table", "tsv"),
        (catalogue(RECORDS), "xml", "xml"),
        (json_object(RECORDS), "json", "json"),
        (json_lines(RECORDS), "json lines", "jsonl"),
    ],
    ids=range(5),
)
def test_a_feed_is_described(description_of, body, format, extension):
    facts = {"records": 3, "fields": ("id", "name", "price"), "key": "id", "encoding": "utf-8"}
    assert attrs.evolve(description_of(body), lists=()) == Description(format=format, extension=extension, **facts)


@pytest.mark.parametrize(
    ("body", "extension"),
    [
        (zip_of("a.csv"), "zip"),
        (zip_of("[Content_Types].xml", "word/document.xml"), "docx"),
        (gzip.compress(table(RECORDS)), "gz"),
        (b"%PDF-1.7\n", "pdf"),
        (b"<!DOCTYPE html><p>Hello", "html"),
        (bytes(range(1, 256)), "bin"),
    ],
    ids=range(6),
)
def test_a_binary_file_has_no_records(description_of, body, extension):
    found = description_of(body)
    assert (found.format, found.extension, found.records, found.encoding) == ("opaque", extension, None, None)


@pytest.mark.parametrize(
    ("body", "key"),
    [
        (b"name,product_code\na,1\nb,2\n", "product_code"),
        (b"id,name\n1,a\n1,b\n", "name"),
        (b"id,name\n1,a\n,a\n,b\n1,b\n", ("id", "name")),
        (table([*products(1500), {"id": "", "name": "x", "price": "1"}]), "id"),
        (hosts(RECORDS), None),
    ],
    ids=range(5),
)
def test_a_guessed_key_tells_the_records_apart(description_of, body, key):
    assert description_of(body).key == key


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Käse und Würstchen für die Größe", "cp1252"), ("Очень хороший товар для дома и сада", "cp1251")],
)
def test_an_encoding_is_suggested(description_of, text, encoding):
    body = f"id,name\n1,{text}\n".encode(encoding)
    unset, given = description_of(body), description_of(body, encoding=encoding)
    assert unset == given
    assert (given.encoding, given.needs_encoding, given.records) == (encoding, True, 1)


def test_a_syntax_error_is_a_problem(description_of):
    found = description_of(b'[{"id": 1},\n{"id": }]')
    assert (found.records, found.fields, found.problem) == (None, ("id",), "line 2: the JSON has a syntax error")
