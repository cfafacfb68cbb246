"""All that is stored: the catalog, and the files that it names.

feed_cache.py                                   the public class
store.py, owner.py, slots.py                    transactions, a manager's lock, and its turns at a host
decisions.py, transitions.py, operations.py     whether a feed is due; what a download or an operator changes
retention.py, trash.py, summaries.py            which versions stay; which files go; a feed's state for people
versions/, importers/, maintenance/             reading versions; `updates`; packing, backup and check
catalog/, db/, files/                           the SQL; SQLite and PostgreSQL; the files in the cache's folder
"""
