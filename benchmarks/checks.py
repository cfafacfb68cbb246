"""A changed feed after a stored one, with the content checks: a table, XML and JSON."""

import csv
import hashlib
import json
import os

import feedkit
from benchmarks.race import peak_mb, python, race, report, shell, timed, warm_memory
from benchmarks.site import product_rows

WARM = 1000
CURL = "curl | tee | md5sum"
FIELDS = "id", "title", "description", "price", "availability", "link", "image"
MOST_MB = 100


def as_xml(row):
    cells = zip(FIELDS, next(csv.reader([row])), strict=True)
    return "<item>" + "".join(f"<{name}>{cell}</{name}>" for name, cell in cells) + "</item>\n"


def as_json(row):
    return json.dumps(dict(zip(FIELDS, next(csv.reader([row])), strict=True))) + ",\n"


# A format's first bytes, its way to write a row, and its last bytes.
FORMATS = {
    "csv": (",".join(FIELDS) + "\n", str, ""),
    "xml": ('<?xml version="1.0" encoding="UTF-8"?>\n<rss version="2.0"><channel>\n', as_xml, "</channel></rss>\n"),
    "json": ('{"products": [\n', as_json, '{"id": "0"}\n]}\n'),
}


def write_export(path, megabytes, seed):
    """Whole records, up to about this size. Returns the MD5."""
    opening, write_row, closing = FORMATS[path.suffix[1:]]
    rows = [write_row(row).encode() for row in product_rows(60_000, seed)]
    blocks = [b"".join(rows[start : start + 1000]) for start in range(0, len(rows), 1000)]
    count = megabytes * 10**6 // len(blocks[0])
    digest = hashlib.md5()
    with open(path, "wb") as file:
        for piece in opening.encode(), *(blocks[number % len(blocks)] for number in range(count)), closing.encode():
            file.write(piece)
            digest.update(piece)
    return digest.hexdigest()


def after_stored(folder, stored, url, strict=True):
    def get(address):
        manager = feedkit.DownloadManager(folder, defaults={"cooldown": 0, "strict": strict})
        with manager, manager.get_feed("big", uri=address) as stream:
            return stream.version["checksum"]

    get(stored)
    os.sync()
    warm_memory(folder, WARM)
    return timed(lambda: get(url))


def memory_after_stored(folder, stored, url):
    checksum = after_stored(folder, stored, url)[1]
    return peak_mb(), checksum


def run(site):
    for suffix, megabytes, work, parser, faster in (
        ("csv", 512, "changed 512 MB table", "", 1.5),
        ("xml", 256, "changed 256 MB of XML", "xmllint --stream --noout", 1.5),
        ("json", 256, "changed 256 MB of JSON", "jq empty", 3),
    ):
        old_md5 = write_export(site.www / f"old.{suffix}", megabytes, seed=0)
        md5 = write_export(site.www / f"new.{suffix}", megabytes, seed=1)
        old, new = (f"{site.http}/bare/{name}.{suffix}" for name in ("old", "new"))
        command = f"curl -sSf {new} | tee feed | md5sum" + (f" && {parser} feed" if parser else "")
        took = race(
            site.scratch,
            {
                "changed": (python(after_stored, old, new), md5),
                "peer": (shell(command, WARM), md5),
                "same": (python(after_stored, old, old), old_md5),
                "same, unchecked": (python(after_stored, old, old, False), old_md5),
            },
        )
        peer = f"{CURL}, {parser.split()[0]}" if parser else CURL
        report(work, took["changed"], peer, took["peer"], faster=faster)
        unchanged = "un" + work
        report(unchanged, took["same"], "feedkit, strict = false", took["same, unchecked"], at_most=1.1)
        peak = race(site.scratch, {"memory": (python(memory_after_stored, old, new), md5)}, rounds=1)["memory"]
        print(f"{work:<44} {peak:8.0f} MB at its peak; target {MOST_MB}: {'met' if peak < MOST_MB else 'MISSED'}")
        for name in "old", "new":
            (site.www / f"{name}.{suffix}").unlink()
