"""A feed's records, whatever format it has and however it was saved."""

import pytest
from feedkit.records.reader import read_records
from feedkit.records.scan import scan
from feedkit.records.survey import survey

from feedkit.records.limits import UnreadableRecords
from feedkit.records.shape import Shape
from feedkit.records.text import FeedText
from tests.support.exports import catalogue, json_lines, json_list, json_object, products, rss, table

RECORDS = [*products(3), {"id": "Q", "name": 'a "b",\nc & <d>', "price": ""}]


@pytest.fixture
def records_of(tmp_path):
    def read(body):
        (tmp_path / "feed").write_bytes(body)
        with open(tmp_path / "feed", "rb") as file:
            text = FeedText(file)
            shape = survey(text, scan(text.raw_chunks()), None).shape
            assert Shape.from_json(shape.to_json()) == shape
            return list(read_records(text, shape, [shape.path]))

    return read


@pytest.mark.parametrize("write", [table, rss, catalogue, json_list, json_object, json_lines])
@pytest.mark.parametrize("copies", [1, 1500])
def test_what_is_written_is_read(records_of, write, copies):
    assert records_of(write(RECORDS * copies)) == RECORDS * copies


def test_a_table_is_read_as_people_save_it(records_of):
    body = table(RECORDS, title="Prices\r\r", encoding="utf-16", delimiter=";", lineterminator="\r\n")
    assert records_of(body) == RECORDS


def test_a_cell_with_tags_is_not_taken_for_the_header(records_of):
    found = records_of(b"sku;tags\nA0;sale,name,cotton,red\n" + b"A1;sale,new,wool,blue\n" * 30)
    assert (len(found), found[0]) == (31, {"sku": "A0", "tags": "sale,name,cotton,red"})


def test_no_cell_of_a_ragged_table_is_lost(records_of):
    found = records_of(b"id,name,name\n1,a,b\n2,c\n3,d,e,f\n4,g,h\n")
    assert found[1:3] == [{"id": "2", "name": "c", "name#3": ""}, {"id": "3", "name": "d", "name#3": "e", "#4": "f"}]


def test_xml_keeps_its_names_attributes_and_nesting(records_of):
    item = '<item id="1"><g:id>A</g:id><pic>x</pic><pic>y</pic><pic>z</pic><size unit="cm">5</size></item>'
    expected = {"@id": "1", "g:id": "A", "pic": ["x", "y", "z"], "size": {"@unit": "cm", "#text": "5"}}
    assert records_of(f'<feed xmlns="urn:a" xmlns:g="urn:g">{item}</feed>'.encode()) == [expected]


def test_json_values_and_ids_become_fields(records_of):
    assert records_of(b'["a", "b"]') == [{"value": "a"}, {"value": "b"}]
    assert records_of(b'{"P1": {"n": 1}, "P2": {"n": 2}}') == [{"@key": "P1", "n": 1}, {"@key": "P2", "n": 2}]


def test_a_list_is_read_by_line(records_of):
    assert records_of(b"a.example\r\n\r\nb.example") == [{"line": "a.example"}, {"line": "b.example"}]


@pytest.mark.parametrize("body", [b'[{"a": 1}, {"a": }]', b'[{"a": 1}, {"a"', b"%PDF-1.7\n", b"x" * 2_100_000], ids=len)
def test_what_cannot_be_read_says_so(records_of, body):
    with pytest.raises(UnreadableRecords):
        records_of(body)


@pytest.mark.parametrize("text", [None, "[]", '{"revision": 0}', '{"revision": 1}', "{"])
def test_a_shape_from_another_revision_is_none(text):
    assert Shape.from_json(text) is None
