"""Reads the start of a refusal's body, for a probe only. Runs on the thread that sent the request."""

from __future__ import annotations

from contextlib import suppress

import requests
import urllib3

from feedkit.download.job import stopped_after
from feedkit.download.sources.http import headers
from feedkit.download.sources.http.wire import unmocked_response
from feedkit.download.transcript import MOST_BYTES, Transcript

LONGEST_READ = 3  # seconds. The status is known by then, so a slow or endless body is not worth more.


def note_refusal(response: requests.Response, transcript: Transcript | None) -> None:
    """It does nothing without a transcript, or if the response is closed. The caller must `release` the response."""
    raw = response.raw
    if transcript is None or raw.closed:
        return
    transcript.begin_answer(headers.coding(response.headers), headers.charset(response.headers))
    with stopped_after(LONGEST_READ) as time_limit, suppress(urllib3.exceptions.HTTPError, OSError):
        if real := unmocked_response(raw):
            time_limit.watch(real.socket)
        while len(transcript.body) < MOST_BYTES and (piece := raw.read1(MOST_BYTES, decode_content=False)):
            transcript.add(piece)
