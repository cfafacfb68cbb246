"""Random files that are hard to split, each with the records that `csv`, lxml or `json` reads from it.

`python -m tests.records.generated SECONDS` tries new ones for that long, and prints the seed of each that fails.
"""

import csv
import io
import json
import random
import sys
import time
from contextlib import closing
from xml.sax.saxutils import escape, quoteattr

import attrs
from lxml import etree

from feedkit.records.diff import Diff
from feedkit.records.limits import UnreadableRecords
from feedkit.records.profile import profile
from feedkit.records.reading import resolve
from feedkit.records.settings import RecordSettings
from feedkit.records.text import FeedFile


def text_of(pick, pieces, most=6):
    return "".join(pick.choices(pieces, k=pick.randint(0, most)))


def ids_of(pick):
    """Mostly different, with a few that are empty or repeated."""
    count, rate = pick.choice([2, 5, 30, 120]), pick.choice([0, 0, 0.1])
    return [f"P{n}" if pick.random() >= rate else pick.choice(["", "P1", "P2"]) for n in range(count)]


def edited(pick, items):
    """A later version of these written records, which are the first half of `items`."""
    old, spare = items[: len(items) // 2], items[len(items) // 2 :]
    rate = pick.choice([0, 0.1, 0.5])
    new = [
        other if pick.random() < rate else one
        for one, other in zip(old, spare, strict=True)
        if pick.random() >= rate / 2
    ]
    if pick.random() < 0.3:
        pick.shuffle(new)
    return old, new + pick.sample(old, pick.choice([0, 0, 1]))


def tables(pick):
    separator, line_end = pick.choice(",;\t|§"), pick.choice(["\n", "\r\n"])
    pieces = [
        "a",
        "ä",
        " ",
        separator,
        separator,
        '"',
        '""',
        "\n",
        "\n",
        "\\n",
        "'",
        "#",
        f"\nP7{separator}x{separator}y\n",
    ]
    odd_rate, quote_rate = pick.choice([0, 0, 0.02, 0.3]), pick.choice([0, 0.2, 1])

    def cell(text):
        if pick.random() < odd_rate:
            return pick.choice(['5" nail', 'a"b"', '"Big" hat', '"x" '])
        is_quoted = pick.random() < quote_rate or any(mark in text for mark in (separator, '"', "\n"))
        return '"{}"'.format(text.replace('"', '""')) if is_quoted else text

    def row(key):
        written = separator.join([cell(text_of(pick, pieces)), key and cell(key), cell(text_of(pick, pieces))])
        # A quote that is closed early is ambiguous if the row has several lines, and may be refused.
        is_ambiguous = "\n" in written and ('"Big" hat' in written or '"x" ' in written)
        return row(key) if is_ambiguous else written + "\n" + pick.choice([""] * 20 + ["\n", separator * 2 + "\n"])

    plain = [f"x{separator}A{n}{separator}y\n" for n in range(140)]  # the dialect is guessed from these
    for rows in edited(pick, [row(key) for key in ids_of(pick) * 2]):
        text = f"sep={separator}\nname{separator}id{separator}price\n" + "".join(plain + rows)
        read = csv.DictReader(io.StringIO(text.partition("\n")[2]), delimiter=separator)
        expected = [record for record in read if "".join(record.values()).strip(" \t")]
        yield text.removesuffix(pick.choice(["", "\n"])).replace("\n", line_end).encode(), expected


def content_of(element):
    fields = {f"@{name}": value for name, value in element.items()}
    for child in element:
        name = (f"{child.prefix}:" if child.prefix else "") + etree.QName(child).localname
        fields.setdefault(name, []).append(content_of(child))
    fields = {name: value if name[0] == "@" or len(value) > 1 else value[0] for name, value in fields.items()}
    text = "".join(element.itertext()).strip(" \t\r\n")
    if "".join([element.text or "", *(child.tail or "" for child in element)]).strip(" \t\r\n") and fields:
        fields["#text"] = text
    return fields or text


def xml_documents(pick):
    false_borders = ["</item>", "<item>", "</item><item>", "</item>\n<item id='P1'>", "<item/>", "<id>P9</id>"]
    pieces, odd_rate = ["a", "ä", " ", "\n", ">", "]]", "&", *false_borders], pick.choice([0, 0.02, 0.3])

    def part():
        if pick.random() >= odd_rate:
            return pick.choice(["<n>{}</n>", "<g:n>{}</g:n>", "<p u='1'>{}</p>"]).format(escape(text_of(pick, pieces)))
        text = text_of(pick, pieces).replace("]]>", "")
        sections = [f"<![CDATA[{text.replace(']]>', '')}]]>", f"<!--{text}-->", f"<?pi {text}?>"]
        inner = ["<item><id>P3</id></item>", "<r><item>a</item><item>b</item></r>", "<item/>", "<items/>", "t<b>x</b>"]
        return pick.choice([*sections, f"<d>{sections[0]}</d>", *inner, f"<e a={quoteattr(text)} b='/>'/>"])

    def item(key):
        parts = [part() for _ in range(pick.randint(1, 3))]
        parts.insert(pick.randint(0, len(parts)), f"<id>{key}</id>")
        if pick.random() < odd_rate / 3 or are_empty:
            return pick.choice(
                [f"<item id='{key}' n='/>'/>{gap}"] * (1 + 50 * are_empty) + [f"<item\n>{''.join(parts)}</item >"]
            )
        after = pick.choice(["<!-- <item></item> -->", "<other/>", "<?pi?>"]) if pick.random() < odd_rate else ""
        return f"<item>{''.join(parts)}</item>{after}{gap}"

    gap, are_empty = pick.choice(["", "\n", "\r\n  "]), pick.random() < 0.15
    for items in edited(pick, [item(key) for key in ids_of(pick) * 2]):
        body = f"<?xml version='1.0'?><rss xmlns:g='urn:g'><channel><title>a</title>{''.join(items)}</channel></rss>"
        root = etree.fromstring(body.encode(), etree.XMLParser(remove_comments=True, remove_pis=True))
        yield body.encode(), [content_of(element) for element in root.iterfind("channel/item")]


def json_documents(pick):
    pieces = ["a", "ä", "\\", '"', "},{", '},{"id":"P1"', "]", "[", "}", ",", "\n", '\\"', "😀"]
    style = {"ensure_ascii": pick.random() < 0.5, **pick.choice([{"separators": (",", ":")}, {}, {"indent": 1}])}
    odd_rate, layout = pick.choice([0, 0, 0.05]), pick.choice(["array", "object", "lines", "by id"])

    def value(depth=0):
        if pick.random() < odd_rate:
            return pick.choice([float("nan"), float("inf"), 2**70, *["\udc00"] * style["ensure_ascii"]])
        if depth < 3 and pick.random() < 0.3:
            inner = [value(depth + 1) for _ in range(pick.randint(0, 3))]
            return pick.choice(
                [inner, [{"id": one} for one in inner], dict(zip(["id", "n", "}"], inner, strict=False))]
            )
        return pick.choice([text_of(pick, pieces), text_of(pick, pieces), 1, 1.5, None, True])

    for records in edited(pick, [{"id": key, "n": value(), "m": value()} for key in ids_of(pick) * 2]):
        if layout == "lines":
            records = [{"id": "A"}, {"id": "B"}, *records]
            yield "".join(json.dumps(record, **style) + "\n" for record in records).encode(), records
        elif layout == "by id":
            by_id = {f'k{number}"': record for number, record in enumerate([{"id": "A"}, *records])}
            yield json.dumps({"products": by_id}, **style).encode(), [{"@key": key} | by_id[key] for key in by_id]
        else:
            document = records if layout == "array" else {"tags": [value()], "products": records, "z": {"id": value()}}
            yield json.dumps(document, **style).encode(), records


def lists(pick):
    lines = [text_of(pick, ["a", "ä", ".org", " ", "#"]) + pick.choice(["\n", "\r\n", "\r"]) for _ in ids_of(pick) * 2]
    for some in edited(pick, lines):
        text = "b.org\n" + "".join(some)
        yield text.encode(), [{"line": line} for line in text.splitlines() if line.strip()]


FORMATS = {
    "table": (tables, RecordSettings(key="id", max_left_out=1)),
    "xml": (xml_documents, RecordSettings(key="id", max_left_out=1, records=("channel/item",))),
    "json": (json_documents, RecordSettings(key="id", max_left_out=1)),
    "list": (lists, RecordSettings(key="line", max_left_out=1)),
}


def exactly(record):
    return json.dumps(record, sort_keys=True)


def key_of(record, field):
    return record.get(field, record.get(f"@{field}", ""))


def left_out(records, field):
    later, count = {}, 0
    for record in reversed(records):
        values = later.setdefault(key_of(record, field), set())
        values.add(exactly(record))
        count += len(values) > 1 or not key_of(record, field).strip()
    return count


def require_law_of_diffs(changes, old, new, field):
    """The changes, applied to the old records, give the new ones. Without a key, a record is its own."""

    def table_of(records):
        pairs = ((key_of(record, field) if field else exactly(record), exactly(record)) for record in records)
        return {key: record for key, record in pairs if key.strip()}

    table = table_of(old)
    for change in changes:
        key = change["key"] if field else exactly(change["old"] or change["new"])
        assert table.pop(key, "null") == exactly(change["old"]) != exactly(change["new"])
        if change["new"] is not None:
            table[key] = exactly(change["new"])
    assert table == table_of(new)
    is_removal = [change["change"] == "removed" for change in changes]
    assert is_removal == sorted(is_removal, reverse=True)


def try_seed(format, seed):
    pick, (generate, settings) = random.Random(seed), FORMATS[format]
    (old_bytes, old), (new_bytes, new) = generate(pick)
    block = pick.choice([pick.randint(16, 200), pick.randint(200, 5000), 100_000])
    before, after = (resolve(FeedFile(data, block=block), settings) for data in (old_bytes, new_bytes))
    assert list(map(exactly, after.records())) == list(map(exactly, new))
    assert profile(after).count == len(new)
    for key, has_old in (settings.key, True), (None, True), (pick.choice([settings.key, None]), False):
        one, other = (reading.with_settings(attrs.evolve(settings, key=key)) for reading in (before, after))
        with closing(Diff(one if has_old else None, other, memory=pick.choice([3000, 10**7]))) as diff:
            diff.compare()
            require_law_of_diffs(list(diff.changes()), old if has_old else [], new, key)
            assert diff.left_out.count == (left_out(new, key) if key else 0)


def try_damaged(format, seed):
    """A damaged file gives the same records, or the same error, wherever its blocks end."""
    pick, (generate, settings) = random.Random(seed), FORMATS[format]
    data = bytearray(next(generate(pick))[0])
    for _ in range(pick.randint(1, 3)):
        at = pick.randrange(len(data) // 2, len(data) + 1)
        data[at : at + pick.choice([0, 1, 9, 10**6])] = pick.choice([b"", *(bytes([one]) for one in b'"\\<>&{}[],\n')])

    def outcome(block):
        try:
            profile(resolve(FeedFile(bytes(data), block=block), settings, is_lenient=True))
            reading = resolve(FeedFile(bytes(data), block=block), settings)
            return list(map(exactly, reading.records()))
        except UnreadableRecords:
            return "unreadable"

    assert outcome(pick.randint(16, 3000)) == outcome(100_000)


if __name__ == "__main__":
    end, seed, count, failures = time.process_time() + float(sys.argv[1]), time.time_ns() // 1000, 0, 0
    while time.process_time() < end and failures < 10:
        for name in FORMATS:
            try:
                try_seed(name, seed + count)
                try_damaged(name, seed + count)
            except Exception as error:
                failures += 1
                print(name, seed + count, f"{error!r:.200}", flush=True)
        count += 1
    print(f"{count} pairs of files of each format; {failures} failed")
    sys.exit(failures > 0)
