"""Reads a feed as records, and compares two files. All of it runs on the thread that calls it.

A record is a row of a table or a workbook, an item of XML or JSON, a line of JSON Lines, or a line of plain text.
The checks, `records()`, diffs and `probe` all read through `reading.resolve`, and so see the same records.

    reading.py          start here: which format a file has, and the table of formats
    formats/            for each format, where its records begin and end, and how one is parsed
    text.py, detect.py  a file as UTF-8; what its first bytes say about it
    keys.py             a record's key, and when two records are the same
    key_guess.py        the only code that guesses a key
    diff.py, spill.py   the changes between two files; the part of that work that goes to disk
    profile.py          counts and a sample of the values, which the checks compare
    paging.py           what a JSON document says of its next page
    shape.py            the few facts about a version that are stored with it
    description.py      what people are told about a file
"""
