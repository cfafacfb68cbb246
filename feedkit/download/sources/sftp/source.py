"""The sftp:// source. Runs on a worker thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import paramiko
from paramiko import sftp as codes

from feedkit.download.job import stopped_after
from feedkit.download.sources import failures
from feedkit.download.sources.base import SourceReply, SourceRequest
from feedkit.download.sources.pickup import Stat, decode_name, denied, encodings_of, not_found, pick_up, refusal_reasons
from feedkit.download.sources.sftp.channel import Refusal, SftpChannel
from feedkit.download.sources.sftp.login import log_in
from feedkit.errors import FeedError, FeedNotFound, SourceUnavailable

T = TypeVar("T")

NO_SUCH_PATH = 10  # from a later version of the protocol, but Windows servers send it


@contextmanager
def fetch(request: SourceRequest) -> Iterator[SourceReply | None]:
    with ExitStack() as stack:
        with _as_feed_errors(request):
            reply = pick_up(_SftpFiles(request, _start_sftp(request, stack)), request)
        yield reply


def _start_sftp(request: SourceRequest, stack: ExitStack) -> SftpChannel:
    at, timeout = request.settings.location, request.settings.timeout
    transport = log_in(request, stack)
    with stopped_after(timeout) as timer:  # starting a subsystem has no time-out of its own
        timer.watch(transport.sock)  # type: ignore[arg-type]
        try:
            channel = transport.open_session(timeout=2 * timeout)
            channel.invoke_subsystem("sftp")
            channel.settimeout(timeout)
            # Every server must take reads of 32 KiB; a few answer larger ones wrongly.
            return SftpChannel(channel, 1 << 17 if "OpenSSH" in transport.remote_version else 1 << 15)
        except (paramiko.SSHException, paramiko.SFTPError, EOFError, OSError) as error:
            if timer.stopped or isinstance(error, TimeoutError):
                raise failures.to_feed_error(TimeoutError(), at, request.settings) from None
            raise SourceUnavailable(
                f"{at} does not start SFTP for this login", advice="ask its owner", transient=not transport.is_active()
            ) from None


@contextmanager
def _as_feed_errors(request: SourceRequest) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise _error(refusal, request.settings.location) from None
    except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
        raise failures.to_feed_error(error, request.settings.location, request.settings) from None


def _error(refusal: Refusal, source: object, path: bytes = b"") -> FeedError:
    """Turn a refusal into a FeedError. Some servers use one code for every failure, and give the reason in words."""
    reasons = refusal_reasons(str(refusal), path.decode("latin-1")) if refusal.code == codes.SFTP_FAILURE else set()
    if refusal.code in (codes.SFTP_NO_SUCH_FILE, NO_SUCH_PATH) or "missing" in reasons:
        return not_found(source)
    if refusal.code == codes.SFTP_PERMISSION_DENIED or "denied" in reasons:
        return denied(source)
    return SourceUnavailable(
        f"{source} answered with SFTP status {refusal.code}", advice="try later, or tell its owner", transient=True
    )


class _SftpFiles:
    """Implements `pickup.FileAccess` over SFTP."""

    def __init__(self, request: SourceRequest, channel: SftpChannel) -> None:
        self._request, self._channel = request, channel
        self._wire_paths: dict[str, bytes] = {}
        self._size: int | None = None

    def listing(self, folder: str) -> Iterator[tuple[str, Stat | None]]:
        for name, stat in self._call_with_path(folder, self._channel.listing):
            self._wire_paths[folder + decode_name(name)] = self._wire_paths[folder] + name
            # A link has no Stat here, so the caller looks up its target's.
            yield decode_name(name), stat if stat and stat.modified else None

    def stat(self, path: str) -> Stat | None:
        with _as_feed_errors(self._request):
            try:
                stat = self._call_with_path(path, self._channel.stat)
            except FeedNotFound:
                stat = None
            except FeedError:  # some servers allow reading a file but refuse a stat
                stat = Stat()
        self._size = stat.size if stat else None
        return stat

    def read(self, path: str, offset: int) -> tuple[int, Iterator[bytes]]:
        blocks = self._call_with_path(path, lambda wire_path: self._channel.read(wire_path, offset, self._size))
        return offset, self._chunks(blocks)

    def _chunks(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        with _as_feed_errors(self._request):
            yield from blocks

    def _call_with_path(self, path: str, call: Callable[[bytes], T]) -> T:
        """Try `call` with each encoding of the path until the server accepts one.

        As with curl, /f is absolute and /~/f is below the home folder.
        """
        known, errors = self._wire_paths.get(path), []
        for wire_path in [known] if known else encodings_of("./" + path[3:] if path.startswith("/~/") else path):
            try:
                result = call(wire_path)
            except Refusal as refusal:
                errors.append(_error(refusal, self._request.settings.location, wire_path))
            else:
                self._wire_paths[path] = wire_path
                return result
        # "Not found" may only mean the wrong encoding, so prefer any other error.
        raise min(errors, key=lambda error: isinstance(error, FeedNotFound))
