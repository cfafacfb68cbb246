"""Helpers that run the `feedkit` command and read its output."""

import collections
import contextlib
import os
import pty
import re
import select
import sys

HOSTILE = "[red]{x}:smile:\x1b]0;title\x07\r\n\x9b2J\u202e"
ESCAPED = r"[red]{x}:smile:\x1b]0;title\x07\r\n\x9b2J\u202e"
COMMAND = [sys.executable, "-m", "feedkit"]
Result = collections.namedtuple("Result", "code out err")


def ending(process):
    out, err = process.communicate(timeout=60)
    return Result(process.returncode, out, err)


class Screen:
    """A command on a pseudo-terminal."""

    def __init__(self, spawn, *words):
        self._ours, theirs = pty.openpty()
        self.process, self._seen = spawn(*words, stdin=theirs, stdout=theirs, stderr=theirs), b""
        os.close(theirs)

    def _read(self):
        assert select.select([self._ours], [], [], 60)[0], self._seen
        with contextlib.suppress(OSError):  # how Linux reports the end
            self._seen += (data := os.read(self._ours, 65536))
            return data

    def wait_for(self, text):
        while text.encode() not in self._seen:
            assert self._read(), self._seen

    def all(self):
        while self._read():
            pass
        os.close(self._ours)
        self.process.wait(60)
        return self._seen.decode().replace("\r\n", "\n")


def cells(table):
    return [re.split(r"  +", line) for line in table.splitlines()]
