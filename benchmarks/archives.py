"""Peak memory while 32 downloads unpack the same archive at once."""

import bz2
import gzip
import hashlib
import lzma
import os
from unittest import mock

import feedkit
from benchmarks.race import peak_mb, python
from benchmarks.scale import limit
from benchmarks.site import write_feed
from tests.support.packing import zipped

AT_ONCE = 32


def download_all(folder, url):
    """The checksums or error codes that the downloads ended with, and the peak memory."""
    with feedkit.DownloadManager(folder, dict.fromkeys(range(AT_ONCE), url), per_host=AT_ONCE) as manager:
        futures = [manager.submit(number) for number in range(AT_ONCE)]
        return {one.exception().code if one.exception() else one.result()["checksum"] for one in futures}, peak_mb()


def archives(scratch):
    """Yields a name, the archive, and the checksum or error code that its download must end with."""
    feed = b"id,text\n" + (b"1," + b"a" * 997 + b"\n") * 101_000  # just over the largest dictionary that is accepted
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 96 << 20}]
    yield "xz that fills 96 MiB", lzma.compress(feed, filters=filters), hashlib.md5(feed).hexdigest()
    entries = {f"{number:x}": b"" for number in range(80_000)}
    yield "zip with 80,000 entries", zipped(entries, method=0), feedkit.MultipleFilesInZip.code
    for name, megabytes, pack in ("bz2", 7, bz2.compress), ("gzip", 28, gzip.compress):
        checksum = write_feed(scratch / "feed", megabytes * 10**6)
        yield f"{megabytes} MB feed as {name}", pack((scratch / "feed").read_bytes()), checksum


def run(site):
    for number, (name, archive, expected) in enumerate(archives(site.scratch)):
        (site.www / str(number)).write_bytes(archive)
        with mock.patch.dict(os.environ, MALLOC_ARENA_MAX="64"):  # glibc's limit on eight cores
            endings, peak = python(download_all, f"{site.http}/{number}")(site.scratch / str(number))
        assert endings == {expected}, f"{name} gave {endings}, not {expected}"
        limit(f"{AT_ONCE} x {name}: peak memory", peak, "MB", 500)
