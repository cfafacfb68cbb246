"""Reads the start of a refusal's body. Runs on the thread that sent the request."""

from __future__ import annotations

from contextlib import suppress

import requests
import urllib3

from feedkit.download.job import stopped_after
from feedkit.download.sources.http import headers
from feedkit.download.sources.http.wire import unmocked_response
from feedkit.download.transcript import MOST_BYTES, Transcript

LONGEST_READ = 3  # seconds. The status is known by then, so a slow or endless body is not worth more.


def note_error_body(response: requests.Response, transcript: Transcript | None) -> None:
    """For a body that only a probe has use for."""
    if transcript:
        read_error_body(response, transcript)


def read_error_body(response: requests.Response, transcript: Transcript | None) -> bytes:
    """It is empty if the response is closed. The caller must `release` the response."""
    raw, body = response.raw, b""
    if raw.closed:
        return body
    with stopped_after(LONGEST_READ) as time_limit, suppress(urllib3.exceptions.HTTPError, OSError):
        if real := unmocked_response(raw):
            time_limit.watch(real.socket)
        while len(body) < MOST_BYTES and (piece := raw.read1(MOST_BYTES, decode_content=False)):
            body += piece
    if transcript:
        transcript.begin_answer(headers.coding(response.headers), headers.charset(response.headers))
        transcript.add(body)
    return body
