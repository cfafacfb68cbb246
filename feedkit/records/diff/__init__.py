"""Works out which records differ between two files. It must lose nothing, and so reads more strictly than the checks.

    record_file.py              a version's records; read this first
    decoding.py, places.py      its encoding, and which list holds its records
    packed.py, packed_rows.py, row_splitter.py
                                records as bytes that can be compared unparsed
    keys.py, changes.py         when records are the same, and the changes between two versions
    spill.py                    sorting on disk
    description.py, key_guess.py
                                what people are told about a file

All of it runs on the thread that calls it.
"""
