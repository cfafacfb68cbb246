"""The background comparisons: once for a pair, few at a time, and harmless at exit and across a fork."""

import subprocess
import sys
import threading

import pytest

from feedkit import CacheError, VersionNotFound
from feedkit.web import evidence
from feedkit.web.comparisons import LARGE_PAIR, Comparisons
from feedkit.web.evidence import FilePair, PairFindings
from tests.support import ROOT, csv, read, until


def pair(checksum, size=LARGE_PAIR, version="held"):
    entry = {"feed_id": "acme", "version": version, "date": "", "checksum": checksum, "size": size}
    return FilePair(None, entry, None, None)


class SlowComparer:
    """Compares a large pair until it is released or cancelled, and a small one at once."""

    def __init__(self):
        self.started, self.released = [], threading.Event()

    def __call__(self, files, checkpoint):
        self.started.append(files.new["checksum"])
        while files.size >= LARGE_PAIR and not self.released.is_set():
            checkpoint()
        return PairFindings(records_after=1)


@pytest.fixture
def comparer():
    yield (comparer := SlowComparer())
    comparer.released.set()


def test_large_pairs_take_turns_and_a_small_one_waits_for_none(comparer):
    comparisons = Comparisons(comparer, abandon_after=1e6)
    assert [comparisons.findings(pair(checksum)) for checksum in "abab"] == [None] * 4
    until(lambda: comparisons.findings(pair("small", size=1)))
    until(lambda: "a" in comparer.started)
    assert sorted(comparer.started) == ["a", "small"]
    comparer.released.set()
    until(lambda: comparisons.findings(pair("b")))
    assert comparisons.findings(pair("a", version="v2"))  # the held download, once it is accepted
    assert sorted(comparer.started) == ["a", "b", "small"]


def test_a_comparison_that_nobody_waits_for_gives_way(comparer):
    comparisons = Comparisons(comparer, abandon_after=0)
    comparisons.findings(pair("a"))
    until(lambda: comparisons.findings(pair("b")) or "b" in comparer.started)
    assert comparer.started == ["a", "b"]


@pytest.mark.parametrize(("error", "problem"), [(CacheError("no room"), "no room"), (KeyError(), "unexpected error")])
def test_a_fault_is_shown_and_not_repeated_at_each_refresh(error, problem):
    calls = []

    def compare(files, checkpoint):
        calls.append(files)
        raise error

    comparisons = Comparisons(compare)
    assert problem in until(lambda: comparisons.findings(pair("a"))).problem
    assert comparisons.findings(pair("a"))
    assert len(calls) == 1


def test_findings_about_another_held_download_are_not_kept(acme):
    read(manager := acme(csv(100), csv(5), max_shrink=0.5))
    manager.submit("acme").exception()
    errors = []

    def compare(files, checkpoint):
        with pytest.raises(VersionNotFound) as raised:
            evidence.compare(manager.feed_cache, files, checkpoint)
        errors.append(raised.value)
        raise raised.value

    comparisons = Comparisons(compare)
    assert until(lambda: comparisons.findings(pair("of what was held before")) or len(errors) > 1) is True


def test_a_forked_child_compares_for_itself_and_an_exit_waits_for_nothing():
    code = """
import os
from tests.web.test_comparisons import Comparisons, SlowComparer, pair, until

comparisons = Comparisons(comparer := SlowComparer())
comparisons.findings(pair("a"))
if os.fork() == 0:
    comparer.released.set()
    until(lambda: comparisons.findings(pair("a")))
    os._exit(0)
assert os.wait()[1] == 0
assert comparisons.findings(pair("a")) is None
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, timeout=60)
