"""Keeps a SQLite table of products in step with a shop whose prices change."""

import sqlite3
import sys
from pathlib import Path

from feedkit import DownloadManager, FeedCache, FeedError

database = sqlite3.connect("products.db")
database.execute("CREATE TABLE IF NOT EXISTS products (feed, sku, price, PRIMARY KEY (feed, sku))")


def import_updates(cache):
    for update in cache.updates("products-db"):
        try:
            with database:  # one transaction
                if update.previous is None:
                    database.execute("DELETE FROM products WHERE feed = ?", [update.feed_id])
                for change in update.diff(key="sku"):
                    row = update.feed_id, change["key"]
                    if change["new"]:
                        database.execute("REPLACE INTO products VALUES (?, ?, ?)", (*row, change["new"]["price"]))
                    else:
                        database.execute("DELETE FROM products WHERE feed = ? AND sku = ?", row)
            update.done()
        except FeedError as error:  # this feed comes again next time, and the others go on
            print(error, file=sys.stderr)


feeds = {"shop": {"location": "file:shop.csv", "cooldown": 0}}
for rows in "kettle,24.90\npan,12.00\n", "kettle,19.90\npan,12.00\npot,30.00\n", "kettle,19.90\npot,28.50\n":
    Path("shop.csv").write_text("sku,price\n" + rows)
    with DownloadManager("cache", feeds) as manager, FeedCache("cache") as cache:
        manager.get_feed("shop").close()  # usually `feedkit sync` does this, in another process
        import_updates(cache)
    print(dict(database.execute("SELECT sku, price FROM products ORDER BY sku")))
