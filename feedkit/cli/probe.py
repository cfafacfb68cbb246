"""Implements `feedkit probe`, which tells a person what a feed is. Runs on the main thread."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterator

from feedkit import DownloadManager, ProbeResult
from feedkit._util import display
from feedkit.cli import url_settings
from feedkit.cli.commands import is_url, open_manager, url_cache_folder, url_feed_id
from feedkit.cli.suggestions import suggested_table
from feedkit.cli.terminal import listed, say, shortened, show_json, with_options
from feedkit.download.probe.run import Findings
from feedkit.settings.feed import feed_id_of

MOST_NAMES = 30
HEAD_LINES_OF_A_FEED, HEAD_LINES_OF_A_FAILURE = 5, 40


def probe(args: Namespace) -> int:
    url = args.id if is_url(args) else None
    settings = url_settings.parsed(args.settings or [], may_set_location=url is None)
    if url:
        manager, feed_id = DownloadManager(url_cache_folder(), {url_feed_id(url): url}), url_feed_id(url)
    else:
        manager, feed_id = open_manager(args), feed_id_of(args.id)
    try:
        findings = manager._probe(feed_id, settings)  # the public result lacks what the advice needs
    finally:
        manager.close(cancel=True)  # without delivering other runs' messages
    result = findings.result()
    if args.json:
        show_json(result)
    else:
        table = suggested_table(findings, result, settings, url)
        say(*(f"{label + ':':9} {text}" for label, text in _facts(findings, result)), *_head_lines(result), "", *table)
    return 0 if result["ok"] else 1


def _facts(findings: Findings, result: ProbeResult) -> Iterator[tuple[str, str]]:
    if findings.settings:
        yield "source", str(findings.settings.location)
    problem = with_options(result["error_message"] or "").removeprefix(f"feed {findings.feed_id!r}: ")
    yield "result", "ok" if result["ok"] else f"{result['error_code']}: {problem}"
    if members := findings.transcript.members:
        yield (
            "archive",
            listed([f"{shortened(name)} ({display.size(size)})" for name, size in members.items()], MOST_NAMES),
        )
    found = findings.description
    if not found or result["size"] is None:
        return
    kind = found.extension if found.format in ("opaque", found.extension) else f"{found.format} ({found.extension})"
    yield "file", f"{kind}, {display.size(result['size'])}, MD5 {result['checksum']}"
    if found.format == "opaque":
        return
    if found.encoding:
        is_a_guess = found.needs_encoding and not (findings.settings and findings.settings.encoding == found.encoding)
        yield (
            "encoding",
            f"not UTF-8; {found.encoding} is a guess, so check the text below" if is_a_guess else found.encoding,
        )
    if found.records is None:
        yield "records", f"diffs can't read them: {found.problem}"
        return
    yield "records", str(found.records)
    if result["fields"]:
        yield "fields", listed([shortened(name) for name in result["fields"]], MOST_NAMES)
    if not (key := result["key"]):
        yield "key", "none found, so diffs would only add and remove records"
    elif not (findings.settings and findings.settings.key):
        yield "key", f"{shortened(key)} (a guess)"
    else:
        yield "key", key if {key, f"@{key}"} & set(found.fields) else f"{key}, but the records have no such field"


def _head_lines(result: ProbeResult) -> list[str]:
    head = result["head"]
    is_binary = len(re.findall(r"[\0-\x08]", head)) > 5 + len(head) // 100
    if is_binary or not head.strip():
        return []
    lines = [line.expandtabs(4) for line in re.split(r"[\r\n]+", head) if line.strip()]
    if result["ok"]:
        return ["", "It begins:", *(f"  | {shortened(line, 110)}" for line in lines[:HEAD_LINES_OF_A_FEED])]
    return ["", "What came:", *(f"  | {line}" for line in lines[:HEAD_LINES_OF_A_FAILURE])]
