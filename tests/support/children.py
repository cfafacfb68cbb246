"""Other processes that use the cache."""

import contextlib
import multiprocessing
import subprocess
import sys

PRELUDE = """
import os, sys, time, feedkit
folder, url, catalog = sys.argv[1:4]
manager = feedkit.DownloadManager(folder, lambda feed_id: url, catalog=catalog or None)
def say(*words): print(*words, flush=True)
"""


@contextlib.contextmanager
def child(code, folder, url, catalog=None):
    """A new interpreter that has `manager`, for which every feed is at `url`, and `say`."""
    command = [sys.executable, "-c", PRELUDE + code, str(folder), url, catalog or ""]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def forked(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def exit_code(process):
    process.join(60)
    return process.exitcode
