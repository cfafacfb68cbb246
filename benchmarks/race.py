"""Runs contestants in turn, verifies what each produced, and prints medians and ratios."""

import importlib
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROUNDS = int(os.getenv("ROUNDS", "5"))
results = []


def timed(action):
    """Seconds, and what the action returned."""
    started = time.perf_counter()
    value = action()
    return time.perf_counter() - started, value


def warm_memory(folder, megabytes):
    """A virtual machine returns free memory to its host, and its first use is then ten times slower.

    Filling and freeing the page cache just before the start keeps that lottery out of every contestant's time.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        file.writelines(itertools.repeat(bytes(10**6), megabytes))


def shell(command, warm=100):
    """A contestant that runs in its own folder. The first word that it prints is its result."""

    def run(folder):
        warm_memory(folder, warm)
        line = ["bash", "-o", "pipefail", "-c", command]
        return timed(lambda: subprocess.check_output(line, cwd=folder, text=True).split()[0])

    return run


def python(function, *arguments):
    """A contestant in a new process. It times itself, so starting Python and importing don't count."""

    def run(folder):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_after_imports, function, folder, *arguments).result()

    return run


def _after_imports(function, *arguments):
    if "feedkit" in sys.modules:
        import_all_of_feedkit()
    return function(*arguments)


def import_all_of_feedkit():
    """It would import these on first use."""
    for name in "engine.actor", "engine.executor", "cache.versions.diffs":
        importlib.import_module(f"feedkit.{name}")


def peak_mb():
    with open("/proc/self/status") as status:  # ru_maxrss would include the parent's
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000


def race(scratch, contestants, rounds=ROUNDS):
    """`contestants` maps a name to a function and the result that it must give. Returns the median seconds."""
    seconds = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, (run, expected) in contestants.items():
            folder = Path(tempfile.mkdtemp(dir=scratch))
            os.sync()  # nobody pays for an earlier contestant's writes
            took, result = run(folder)
            for file in list(folder.rglob("*")):  # small files stay: ext4 is slow to create files after many deletions
                if file.stat().st_size > 10**6:
                    file.unlink()
            assert result == expected, f"{name} gave {result}, not {expected}"
            seconds[name].append(took)
    return {name: statistics.median(times) for name, times in seconds.items()}


def report(work, ours, peer, theirs, *, faster=None, at_most=None):
    """The target is either to be so many times as fast, or to take at most so many times as long."""
    ratio = f"{ours / theirs:.2f}x its time" if at_most else f"{theirs / ours:.2f}x as fast"
    met = ours / theirs <= at_most if at_most else theirs / ours >= faster if faster else None
    target = "" if met is None else f"target {at_most or faster}: {'met' if met else 'MISSED'}"
    print(f"{work:<44} {ours:8.3f} s | {peer:<32} {theirs:8.3f} s | {ratio:<16} {target}", flush=True)
    results.append({"work": work, "peer": peer, "ours": ours, "theirs": theirs, "met": met})
