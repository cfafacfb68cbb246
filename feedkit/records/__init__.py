"""Reads a feed as records, and describes its shape. All of it runs on the thread that calls it, unless it says so.

A record is a row of a table, an item of XML or JSON, a line of JSON Lines, or a line of plain text.

    text.py, formats.py         a file as UTF-8, and which format it begins as
    tables.py, layout.py, dialect.py, lists.py, xml_feeds.py, json_feeds.py
                                what is particular to each format
    plain_tables.py             a short cut for the facts of a small, regular table
    xml_records.py, ampersands.py, json_records.py
                                the records at a path in a nested document
    outline.py                  where the records are in a nested document
    deltas.py                   where a delta feed's records have moved to
    scan.py, diagnostics.py     one fast pass over all bytes, for damage
    copies.py                   whether a file holds itself twice
    survey.py, shape.py         all findings about one file
    reader.py                   its records for the checks, despite damage
    diff/                       the changes between two files
"""
