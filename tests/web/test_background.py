"""The background's tasks: each runs once, few run at a time, and they are harmless at exit and across a fork."""

import subprocess
import sys
import threading

import pytest

from feedkit import CacheError, VersionNotFound
from feedkit.web.records import evidence
from feedkit.web.records.background import LARGE_TASK, Background, Task
from tests.support import ROOT, csv, read, until


class SlowTasks:
    """A large one runs until it is released or abandoned, and a small one ends at once."""

    def __init__(self, **options):
        self.background, self.started, self.released = Background(**options), [], threading.Event()

    def result(self, name, size=LARGE_TASK):
        def run(checkpoint):
            self.started.append(name)
            while size >= LARGE_TASK and not self.released.is_set():
                checkpoint()
            return name

        return self.background.answer(Task("acme", name, size, run), []).result


def test_large_tasks_take_turns_and_a_small_one_waits_for_none():
    tasks = SlowTasks(abandon_after=1e6)
    assert [tasks.result(name) for name in "abab"] == [None] * 4
    until(lambda: tasks.result("small", size=1))
    until(lambda: "a" in tasks.started)
    assert sorted(tasks.started) == ["a", "small"]
    tasks.released.set()
    until(lambda: tasks.result("b"))
    assert (tasks.result("a"), sorted(tasks.started)) == ("a", ["a", "b", "small"])


def test_a_task_that_nobody_waits_for_gives_way():
    tasks = SlowTasks(abandon_after=0)
    tasks.result("a")
    until(lambda: tasks.result("b") or "b" in tasks.started)
    tasks.released.set()
    assert tasks.started == ["a", "b"]


@pytest.mark.parametrize(("error", "problem"), [(CacheError("no room"), "no room"), (KeyError(), "unexpected error")])
def test_a_fault_is_shown_and_not_repeated_at_each_refresh(error, problem):
    calls = []

    def run(checkpoint):
        calls.append(checkpoint)
        raise error

    background, task = Background(), Task("acme", "a", 1, run)
    assert problem in until(lambda: background.answer(task, []).problem)
    assert (background.answer(task, []).is_ready, len(calls)) == (True, 1)


def test_findings_about_another_held_download_are_not_kept(acme):
    read(manager := acme(csv(100), csv(5), max_shrink=0.5))
    manager.submit("acme").exception()
    with manager.get_feed("acme", history="held") as stream:
        replaced = stream.version | {"checksum": "of what was held before"}
    task = evidence.task(manager.feed_cache, evidence.file_pair(manager.feed_cache, None, replaced))
    with pytest.raises(VersionNotFound):
        task.run(lambda: None)
    assert not Background().answer(task, []).is_ready


def test_a_forked_child_works_for_itself_and_an_exit_waits_for_nothing():
    code = """
import os
from tests.web.test_background import SlowTasks, until

(tasks := SlowTasks()).result("a")
if os.fork() == 0:
    tasks.released.set()
    until(lambda: tasks.result("a"))
    os._exit(0)
assert os.wait()[1] == 0
assert tasks.result("a") is None
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, timeout=60)
