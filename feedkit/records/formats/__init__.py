"""One class for each format. base.py says what it must do, and the table in ../reading.py mounts it.

lines.py                                            plain text
table.py, table_layout.py, table_dialect.py         CSV and its kin: the rows, the header, the quoting
workbook.py                                         xlsx, which is read as a table
json.py, xml.py, xml_parser.py                      the two nested formats
nested.py, outline.py, places.py                    what those share: the walk through a document, which lists it
                                                    has, and which of them hold the records
"""
