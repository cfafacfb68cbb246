"""Serves a stored version as a download. Runs on the server's request thread."""

from __future__ import annotations

import re
from urllib.parse import quote

from werkzeug.wrappers import Request, Response
from werkzeug.wsgi import FileWrapper

from feedkit import DownloadManager, HistoryEntry, VersionNotFound
from feedkit._util import display
from feedkit.records.description import extension_of
from feedkit.records.text import FeedFile

LONGEST_STEM = 200  # bytes; a file's whole name may have 255


def download(manager: DownloadManager, request: Request, feed_id: str) -> Response:
    """Stream a stored version. This never starts a download, because any site can make a browser send a GET."""
    stream = manager.get_feed(feed_id, history=display.version_choice(request.args.get("history") or "0"))
    version = stream.version
    if request.args.get("checksum", version["checksum"]).lower() != version["checksum"]:
        stream.close()
        raise VersionNotFound("another file has replaced the one with that checksum", feed_id)
    etag = f"{version['version']}-{version['checksum']}"  # two contents can share an MD5
    if request.if_match and not request.if_match.contains(etag):  # Werkzeug would send a range, or the whole body
        stream.close()
        return Response(status=412)
    response = Response(FileWrapper(stream, 1 << 18), mimetype="application/octet-stream")
    response.call_on_close(stream.close)
    response.content_length = version["size"]
    response.set_etag(etag)
    response.accept_ranges = "bytes"
    try:
        response.headers["Content-Disposition"] = attachment(version, f".{extension_of(FeedFile(stream))}")
        other_conditions = request.environ | {"HTTP_IF_MATCH": ""}
        return response.make_conditional(other_conditions, _should_serve_range(request, response), version["size"])
    except BaseException:
        stream.close()
        raise


def _file_stem(feed_id: str) -> str:
    """The id, without what a file's name can't have on Windows, macOS or Linux."""
    stem = "".join(char if char.isprintable() and char not in '"*/:<>?\\|' else "_" for char in feed_id)
    return stem.encode()[:LONGEST_STEM].decode(errors="ignore").lstrip(". ") or "feed"


def attachment(version: HistoryEntry, ending: str) -> str:
    """A Content-Disposition with the exact name, and a plain ASCII one for clients that know only that (RFC 6266)."""
    name = f"{_file_stem(version['feed_id'])}-{version['version']}{ending}"
    ascii_name = re.sub(r"[^\w.-]", "_", name, flags=re.A)
    header = f'attachment; filename="{ascii_name}"'
    return header if name == ascii_name else f"{header}; filename*=UTF-8''{quote(name, safe='')}"


def _should_serve_range(request: Request, response: Response) -> bool:
    """Whether to let Werkzeug handle the Range header.

    Unchecked, it serves a range where a 304 is due, or for a HEAD or a weak If-Range, and answers 416 where HTTP calls
    for the whole file.
    """
    asked = request.range
    if not asked or asked.units != "bytes" or len(asked.ranges) > 1:
        return False
    if request.method != "GET" or request.headers.get("If-Range", "").lstrip().upper().startswith("W/"):
        return False
    fits = asked.ranges[0][0] >= -(response.content_length or 0)
    return fits and not request.if_none_match.contains_weak(response.get_etag()[0] or "")
