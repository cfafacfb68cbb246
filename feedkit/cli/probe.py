"""Implements `feedkit probe`, which tells a person what a feed is. Runs on the main thread."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterator

from feedkit import ConfigError, DownloadManager, ProbeResult, UnknownFeed
from feedkit._util import display
from feedkit.cli.managers import config_path, manager_for_reading
from feedkit.cli.suggestions import suggested_table
from feedkit.cli.terminal import say, shortened, show_json, with_options
from feedkit.cli.urls import is_url, parsed_settings, url_cache_folder, url_feed_id
from feedkit.download.probe.run import WOULD_BE_HELD, ProbeReport
from feedkit.errors import problem_text
from feedkit.settings.feed import feed_id_of

MOST_NAMES = 30
HEAD_LINES_OF_A_FEED, HEAD_LINES_OF_A_FAILURE = 5, 40


def probe(args: Namespace) -> int:
    url = args.id if is_url(args) else None
    settings = parsed_settings(args.settings or [], may_set_location=url is None)
    findings = _probe_url(url, settings) if url else _probe_id(args, settings)
    result = findings.result()
    if args.json:
        show_json(result)
    else:
        table = suggested_table(findings, result, settings, url)
        say(*(f"{label + ':':9} {text}" for label, text in _facts(findings, result)), *_head_lines(result), "", *table)
    return 0 if result["ok"] else 1


def _probe_url(url: str, settings: dict[str, object]) -> ProbeReport:
    feed_id = url_feed_id(url)
    with DownloadManager(url_cache_folder(), {feed_id: url}) as manager:
        return manager._probe(feed_id, settings)  # the public result lacks what the advice needs


def _probe_id(args: Namespace, settings: dict[str, object]) -> ProbeReport:
    no_scheme = "to try an address, begin it with its scheme, such as https:// or file:"
    try:
        config_path(args)
    except ConfigError as error:
        raise error.with_advice(no_scheme) from None
    with manager_for_reading(args) as manager:
        try:
            return manager._probe(feed_id_of(args.id), settings)
        except UnknownFeed:  # its message would repeat what may be an address with a key
            raise UnknownFeed("no feed has that id", advice=no_scheme) from None


def _facts(findings: ProbeReport, result: ProbeResult) -> Iterator[tuple[str, str]]:
    settings, found = findings.settings, findings.description
    if settings:
        yield "source", str(settings.location)
    problem = with_options(problem_text(result["error"], WOULD_BE_HELD)) if result["error"] else ""
    yield "result", "ok" if result["ok"] else f"{result['error_code']}: {problem}"
    if result["moved"]:
        yield "moved", f"for good, to an address at {result['moved_to']}; ask the supplier for it, or see `curl -I`"
    if sizes := findings.transcript.members.values():
        members = zip(result["members"], sizes, strict=False)
        files = [f"{shortened(name)} ({display.size(size)})" for name, size in members]
        yield "archive", display.listed(files, MOST_NAMES, len(sizes))
    if not (settings and found) or result["size"] is None:
        return
    kind = found.extension if found.format in ("opaque", found.extension) else f"{found.format} ({found.extension})"
    yield "file", f"{kind}, {display.size(result['size'])}, MD5 {result['checksum']}"
    if found.format == "opaque":
        return
    if found.encoding:
        is_a_guess = found.needs_encoding and found.encoding != findings.record_settings.encoding
        guess = f"not UTF-8; {found.encoding} is a guess, so check the text below"
        yield "encoding", guess if is_a_guess else found.encoding
    if found.records is None:
        yield "records", f"diffs can't read them: {found.problem}"
        return
    yield "records", str(found.records)
    if result["fields"]:
        yield "fields", display.listed([shortened(name) for name in result["fields"]], MOST_NAMES)
    if found.key_problem:
        yield "key", "the setting won't do" + ("" if result["error_message"] else f": {found.key_problem}")
    elif not (key := result["key"]):
        yield "key", "none found, so diffs would only add and remove records"
    else:
        yield "key", shortened(display.key_name(key)) + ("" if findings.record_settings.key else " (a guess)")
    if found.left_out.count and not found.key_problem:
        yield "left out", str(found.left_out)
    if result["unread_lists"]:
        yield "not read", display.listed([shortened(name) for name in result["unread_lists"]], MOST_NAMES)


def _head_lines(result: ProbeResult) -> list[str]:
    head = result["head"]
    is_binary = len(re.findall(r"[\0-\x08]", head)) > 5 + len(head) // 100
    if is_binary or not head.strip():
        return []
    lines = [line.expandtabs(4) for line in re.split(r"[\r\n]+", head) if line.strip()]
    if result["ok"]:
        return ["", "It begins:", *(f"  | {shortened(line, 110)}" for line in lines[:HEAD_LINES_OF_A_FEED])]
    return ["", "What came:", *(f"  | {line}" for line in lines[:HEAD_LINES_OF_A_FAILURE])]
