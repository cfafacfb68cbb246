"""What the page shows of a feed's records.

evidence.py, changes.py     what changed between two files: in short; in full
record.py                   one record through all versions
background.py               the threads that work those three out
fields.py, plot.py          records as text; values over time
"""
