"""One class for each format. base.py says what it must do, and the table in ../reading.py mounts it.

lines.py                                            plain text
table.py, table_layout.py, table_dialect.py         CSV and its kin: the rows, the header, the quoting
workbook.py                                         xlsx, which is read as a table
json.py, json_cursor.py                             JSON and JSON Lines
xml.py, xml_cursor.py, xml_parser.py                XML
nested.py, outline.py, place.py                     what those two share: the walk through a document, and its paths
guessed_lists.py, list_names.py, named_lists.py     which lists hold the records: by a guess, or by the setting
"""
