"""The SQL for each table of the catalog, the same for SQLite and PostgreSQL. Start at feeds.py."""
