"""Starts a small shop on loopback, and keeps its product feed fresh."""

import functools
import http.server
import os
import tempfile
import threading
import time
import zipfile
from pathlib import Path

from feedkit import DownloadManager

answers = []


class Shop(http.server.SimpleHTTPRequestHandler):
    def log_request(self, code, *_):
        answers.append(int(code))


def export(folder, rows, seconds_ago):
    """The shop writes its zipped CSV."""
    with zipfile.ZipFile(folder / "products.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("products.csv", "id,name,price\n" + rows)
    os.utime(folder / "products.zip", (time.time() - seconds_ago,) * 2)


def get(manager, title):
    answers.clear()
    with manager.get_feed("shop") as stream:
        asked = f"the shop answered {answers[0]}" if answers else "no request"
        print(f"{title:<16} {asked:<22} {stream.version['version']}  {stream.read()}")


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    export(folder, "1,kettle,24.90\n", seconds_ago=3600)
    shop = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Shop, directory=folder))
    threading.Thread(target=shop.serve_forever, daemon=True).start()

    feeds = {"shop": {"location": f"http://127.0.0.1:{shop.server_port}/products.zip", "cooldown": "2s"}}
    with DownloadManager(folder / "cache", feeds) as manager:
        get(manager, "download")
        get(manager, "cooldown hit")
        time.sleep(2)
        get(manager, "unchanged check")
        export(folder, "1,kettle,19.90\n", seconds_ago=60)
        time.sleep(2)
        get(manager, "new version")

        print("\nhistory")
        for entry in manager.get_feed_history("shop"):
            print("  {version}  {date}  {checksum}  {size} bytes".format(**entry))
