"""Decides whether a download is published, held or refused. All of it runs on a worker thread.

judge.py                    start here: the order of the checks
refusals.py, file_ends.py, notices.py
                            what is no feed at all
scan.py, diagnostics.py     one fast pass over all bytes, while they arrive
examination.py              all that the rules know of a file
rules.py                    the table of the rules that hold a download
structure.py, values.py     those rules, as pure functions
next_page.py                a download that is only the first of several pages
sameness.py                 whether other bytes are still the same feed
"""
