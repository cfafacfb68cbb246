"""Writes the same records in each format, and in the ways that people save them."""

import csv
import io
import json
from xml.sax.saxutils import escape

import xlsxwriter


def products(count, start=0, price="9.99"):
    return [{"id": f"P{n}", "name": f"Käse, no. {n}", "price": price} for n in range(start, start + count)]


def table(records, fields=None, title="", encoding="utf-8", **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, fields or list(records[0]), **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(records)
    return (title + text.getvalue()).encode(encoding)


def items(records, tag="item"):
    def element(record):
        return "".join(f"<{name}>{escape(value)}</{name}>" for name, value in record.items())

    return "".join(f"<{tag}>{element(record)}</{tag}>\n" for record in records)


def rss(records, encoding="utf-8"):
    channel = f"<channel><title>Shop</title>\n{items(records)}</channel>"
    return f'<?xml version="1.0" encoding="{encoding}"?>\n<rss version="2.0">{channel}</rss>\n'.encode(encoding)


def catalogue(records, categories=30):
    """A shop's XML, with its categories before its offers."""
    groups = "".join(f'<category id="{n}">Group {n}</category>\n' for n in range(categories))
    shop = f"<shop><categories>\n{groups}</categories><offers>\n{items(records, 'offer')}</offers></shop>"
    return f'<?xml version="1.0"?>\n<yml_catalog>{shop}</yml_catalog>\n'.encode()


def json_list(records, encoding="utf-8", indent=1):
    return json.dumps(records, indent=indent, ensure_ascii=False).encode(encoding)


def json_object(records, encoding="utf-8", indent=1):
    return json_list({"shop": "Acme", "tags": ["a", "b"], "products": records}, encoding, indent)


def json_by_id(records):
    return json_list({record["id"]: record for record in records})


def json_lines(records, encoding="utf-8"):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode(encoding)


def workbook(sheets, **options):
    """`sheets` has each sheet's rows by its name. A cell is a value, or a value and its number format."""
    book = xlsxwriter.Workbook(file := io.BytesIO(), options)
    for name, rows in sheets.items():
        sheet = book.add_worksheet(name)
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                value, code = cell if isinstance(cell, tuple) else (cell, None)
                sheet.write(row, column, value, code and book.add_format({"num_format": code}))
    book.close()
    return file.getvalue()


def excel(records):
    return workbook({"Prices": [list(records[0]), *(list(record.values()) for record in records)]})


def hosts(records):
    return "".join(f"{record['id'].lower()}-{record['price']}.example\n" for record in records).encode()


WRITERS = [table, rss, catalogue, json_list, json_object, json_by_id, json_lines, hosts]
