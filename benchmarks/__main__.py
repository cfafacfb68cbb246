"""python -m benchmarks [SUITE ...] [--chart FILE]; $ROUNDS sets how often each contestant runs."""

import argparse
import importlib

from benchmarks import race
from benchmarks.site import nginx

SUITES = [
    "every_call",
    "large",
    "checks",
    "diffs",
    "sweeps",
    "scale",
    "archives",
    "budget",
    "history",
    "remote_files",
    "sources",
    "cluster",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios into this SVG file")
    args = parser.parse_args()
    for name in args.suites or SUITES:
        with nginx() as site:
            importlib.import_module(f"benchmarks.{name}").run(site)
    if args.chart:
        importlib.import_module("benchmarks.chart").draw(race.results, args.chart)


if __name__ == "__main__":
    main()
