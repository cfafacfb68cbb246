"""All that is stored: the catalog, and the files that it names.

feed_cache.py                                       the public class
store.py, owner.py, slots.py                        transactions, a manager's lock, and its turns at a host
decisions.py, transitions.py, operations.py         whether a feed is due; what a download or an operator changes
retention.py, usage.py                              which versions stay, and the bytes that they take
serving.py, streams.py, diffs.py, summaries.py      reading versions, their changes, and a feed's state
updates.py, update.py, readers.py, positions.py     importers: a call, one of its updates, the rules, and their SQL
backup.py, integrity.py                             copying and checking a whole cache
catalog.py, rows.py, claimed_rows.py                the SQL for feeds and versions, and the rows' format
attempt_log.py, events.py                           the SQL for ended downloads
host_pauses.py, outbox.py                           the SQL for hosts' pauses, and for undelivered messages
db/, files/                                         SQLite and PostgreSQL; the files in the cache's folder
"""
