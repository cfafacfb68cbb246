"""200 pages that each take 50 ms, an object of 256 MB from MinIO, and a zstd feed of 512 MB."""

import csv
import hashlib
import json
import subprocess

import requests

import feedkit
import feedkit.download.pages.walk
import feedkit.download.sources.s3.source
from benchmarks.large import md5_alone
from benchmarks.race import python, race, report, shell, timed, warm_memory
from benchmarks.site import HEADER, product_rows, write_feed
from tests.support import minio
from tests.support.daemons import open_folder

PAGES, PAGE_SIZE, WARM = 200, 100, 1000


def with_feedkit(folder, settings, warm):
    def get():
        with feedkit.DownloadManager(folder, {"feed": settings}) as manager:
            return manager.submit("feed").result()["checksum"]

    warm_memory(folder, warm)
    return timed(get)


def as_line(record):
    return json.dumps(record, separators=(",", ":")) + "\n"


def with_a_loop(folder, url, counts_up):
    """Its checksum is taken outside its time."""

    def get():
        with requests.Session() as session, open(folder / "feed.jsonl", "w") as file:
            number, address = 1, url.replace("{page}", "1")
            while address and (response := session.get(address)).ok:
                page, number = response.json(), number + 1
                file.writelines(map(as_line, page["results"]))
                address = url.replace("{page}", str(number)) if counts_up else page["next"]

    return timed(get)[0], hashlib.md5((folder / "feed.jsonl").read_bytes()).hexdigest()


def with_boto3(folder, url):
    """Its checksum is taken outside its time, and so is the making of its client."""
    client = minio.client(url)
    warm_memory(folder, WARM)
    seconds, _ = timed(lambda: client.download_file("shop", "feed.csv", folder / "feed.csv"))
    return seconds, hashlib.md5((folder / "feed.csv").read_bytes()).hexdigest()


def pages(site):
    url, digest = f"{site.http}/after-0.05/{{page}}.json", hashlib.md5()
    for number in range(1, PAGES + 1):
        results = list(csv.DictReader([HEADER, *product_rows(PAGE_SIZE, number)]))
        following = url.format(page=number + 1) if number < PAGES else None
        page = {"count": PAGES * PAGE_SIZE, "next": following, "results": results}
        (site.www / f"{number}.json").write_text(as_line(page))
        digest.update("".join(map(as_line, results)).encode())
    for how, location in ("by `next`", url.format(page=1)), ("by {page}", url):
        ours = python(with_feedkit, {"location": location, "pages": True}, 50)
        theirs = python(with_a_loop, url, location == url)
        took = race(site.scratch, {"feedkit": (ours, digest.hexdigest()), "loop": (theirs, digest.hexdigest())})
        report(f"200 pages at 50 ms, {how}", took["feedkit"], "a loop with requests", took["loop"], at_most=1)


def s3(site):
    md5 = write_feed(feed := site.www / "feed.csv", 256 * 10**6)
    with open_folder() as folder, minio.Minio(folder) as server:
        client = minio.client(server.url)
        client.create_bucket(Bucket="shop")
        client.upload_file(feed, "shop", "feed.csv")
        ours = python(with_feedkit, {"location": "s3://shop/feed.csv", **server.settings}, WARM)
        contestants = {"feedkit": ours, "boto3": python(with_boto3, server.url), "md5": python(md5_alone, feed)}
        took = race(site.scratch, {name: (contestant, md5) for name, contestant in contestants.items()})
    report("256 MB from S3", took["feedkit"], "boto3's download_file", took["boto3"], at_most=1)
    report("256 MB from S3", took["feedkit"], "download_file, then MD5", took["boto3"] + took["md5"])
    report("256 MB from S3", took["feedkit"], "MD5 alone", took["md5"])


def zstd(site):
    md5, url = write_feed(site.www / "feed.csv", 512 * 10**6), f"{site.http}/feed.csv.zst"
    subprocess.run(["zstd", "-q", "feed.csv"], check=True, cwd=site.www)
    curl = shell(f"curl -sSf {url} | zstd -d | tee feed.csv | md5sum", WARM)
    took = race(site.scratch, {"feedkit": (python(with_feedkit, url, WARM), md5), "curl": (curl, md5)})
    report("512 MB as zstd", took["feedkit"], "curl | zstd -d | tee | md5sum", took["curl"], faster=1.5)


def run(site):
    pages(site)
    s3(site)
    zstd(site)
