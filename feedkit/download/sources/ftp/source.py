"""The ftp://, ftpes:// and ftps:// source. Runs on a worker thread."""

from __future__ import annotations

import ftplib
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from feedkit.download.sources import failures
from feedkit.download.sources.base import CHUNK, SourceReply, SourceRequest
from feedkit.download.sources.ftp import listing
from feedkit.download.sources.ftp.session import END_WAIT_SECONDS, FtpSession, reply_code
from feedkit.download.sources.pickup import (
    Stat,
    decode_name,
    denied,
    encodings_of,
    limit_entries,
    not_found,
    pick_up,
    refusal_reasons,
)
from feedkit.errors import FeedError, LoginFailed, SourceUnavailable

LISTINGS = {"MLSD": listing.mlsd_entry, "LIST": listing.list_entry, "NLST": listing.nlst_entry}
LONGEST_LINE = 2048
FILE_ERROR_CODES = ("450", "451", "532", "533", "550", "551", "553")
REFUSALS = ftplib.error_perm, ftplib.error_temp


@contextmanager
def fetch(request: SourceRequest) -> Iterator[SourceReply | None]:
    with ExitStack() as stack:
        files = _FtpFiles(request, stack)
        with files.as_feed_errors():
            reply = pick_up(files, request)
        yield reply


class _FtpFiles:
    """Implements `pickup.FileAccess` over FTP. All the paths given to one instance must be in the same folder."""

    def __init__(self, request: SourceRequest, stack: ExitStack) -> None:
        self._request, self._stack, self._at = request, stack, request.settings.location
        self._ftp = FtpSession(request)
        stack.callback(lambda: self._ftp.end())
        self._path = ""  # the path of the latest call
        self._prefix = ""  # the folder, on a server that refuses CWD
        self._wire_names: dict[str, str] = {}  # name -> that name in the server's encoding
        self._listed: dict[str, Stat | None] = {}  # `stat` uses an entry once, and then needs a new listing
        self._stat = Stat()
        self._transferred = False

    def listing(self, folder: str) -> list[tuple[str, Stat | None]]:
        self._connect_to_folder(folder)
        self._listed = self._list()
        return [(name, stat if stat.exact and stat.modified else None) for name, stat in self._listed.items() if stat]

    def stat(self, path: str) -> Stat | None:
        if not self._transferred:
            self._stat = self._query_stat(path)
            return self._stat
        for _ in range(1 + bool(self._ftp.sock)):  # an open session may have timed out during a long transfer
            with suppress(FeedError, *ftplib.all_errors):
                return self._query_stat(path)
            self._ftp.end()
        return None  # the server no longer answers, so only the size or the closing reply vouches for the file

    def read(self, path: str, offset: int) -> tuple[int, Iterator[bytes]]:
        self._connect_to_folder(path)
        transfer, errors = self._stack.enter_context(ExitStack()), []
        for wire_name in self._wire_names_for(path.rpartition("/")[2]):
            try:
                sock, offset = transfer.enter_context(self._ftp.data(f"RETR {self._prefix}{wire_name}", offset))
            except REFUSALS as error:
                errors.append(error)
            else:
                return offset, self._chunks(sock, offset, transfer)
        # Some servers accept REST and then refuse the transfer. A retry starts from the beginning.
        raise failures.broke_off(self._at) if offset else errors[0]

    @contextmanager
    def as_feed_errors(self) -> Iterator[None]:
        try:
            yield
        except REFUSALS as error:
            raise self._refusal(error) from None
        except ftplib.all_errors as error:
            raise failures.to_feed_error(error, self._at, self._request.settings) from None

    def _refusal(self, error: Exception) -> FeedError:
        """Turn an error reply into a FeedError.

        vsftpd answers 550 for both a missing and a forbidden file. A file that has a size or a date is not missing.
        """
        number, reasons = reply_code(error), refusal_reasons(str(error), self._path)
        if number == "530":
            return LoginFailed(
                f"{self._at} refused the login (530)", advice="check `username` and `password`", setting="username"
            )
        permanent = "busy" not in reasons and (reasons or number[0] == "5")
        if number in FILE_ERROR_CODES and permanent:
            return denied(self._at) if reasons == {"denied"} or self._stat != Stat() else not_found(self._at)
        transient = number in FILE_ERROR_CODES or number[0] == "4"
        return SourceUnavailable(
            f"{self._at} answered {number}", advice="try later, or tell its owner", transient=transient
        )

    def _connect_to_folder(self, path: str) -> None:
        """Log in and change to the path's folder, unless a session is open.

        As with curl, /f is below the login folder and //f is absolute.
        """
        self._path = path
        if self._ftp.sock:
            return
        self._ftp = FtpSession(self._request)
        self._ftp.open()
        folder = path[1 : path.rindex("/") + 1]
        choices = _on_wire(folder.rstrip("/") or folder)
        entered = not folder or any(self._ftp.reply_to(f"CWD {choice}").startswith("2") for choice in choices)
        self._prefix = "" if entered else choices[0].rstrip("/") + "/"

    def _wire_names_for(self, name: str) -> list[str]:
        return [self._wire_names[name]] if name in self._wire_names else _on_wire(name)

    def _query_stat(self, path: str) -> Stat:
        """Get the size and date from SIZE and MDTM, or else from a listing.

        An empty Stat does not prove that the file is missing. Only RETR can tell.
        """
        self._connect_to_folder(path)
        name = path.rpartition("/")[2]
        for wire_name in self._wire_names_for(name):
            replies = [self._ftp.reply_to(f"{command} {self._prefix}{wire_name}") for command in ("SIZE", "MDTM")]
            size, date = (reply[4:] if reply.startswith("213") else "" for reply in replies)
            if size or date:
                self._wire_names[name] = wire_name
                break
        length, modified = listing.number(size), listing.timestamp(date)
        incomplete = length is None or modified is None  # the server may lack or forbid either command
        if incomplete and name not in self._listed:
            try:
                self._listed = self._list()
            except REFUSALS:
                pass
            except SourceUnavailable:  # the session may be stuck in the middle of a listing
                self._ftp.end()
        listed = self._listed.pop(name, None) or Stat()
        length = listed.size if length is None else length
        return Stat(length, modified) if modified else Stat(length, listed.modified, listed.exact)

    def _list(self) -> dict[str, Stat | None]:
        """List the folder with the first of LISTINGS that the server accepts and whose lines can all be parsed."""
        refusal = None
        for command, parse in LISTINGS.items():
            try:
                entries = [parse(line, time.time()) for line in self._lines(f"{command} {self._prefix}".strip())]
            except REFUSALS as error:
                if reply_code(error) in FILE_ERROR_CODES:
                    refusal = error
                elif isinstance(error, ftplib.error_temp):
                    raise
                continue
            if all(entries):  # a line that we can't read may be the newest file
                names = [(decode_name(name.encode("latin-1")), name, stat) for name, stat in filter(None, entries)]
                self._wire_names |= {name: wire_name for name, wire_name, _ in names}
                return {name: stat for name, _, stat in names}
        raise refusal or SourceUnavailable(f"{self._at} gives no listing that we can read", advice="name one file")

    def _lines(self, command: str) -> list[str]:
        with self._ftp.data(command) as (sock, _), sock.makefile("rb") as file:
            lines = limit_entries(iter(lambda: file.readline(LONGEST_LINE), b""), self._at)
            found = [line.rstrip(b"\r\n").decode("latin-1") for line in lines]
        if listing.is_cut_short(self._ftp.read_closing_reply(), len(found)):  # the newest file may be left out
            raise SourceUnavailable(
                f"{self._at} lists only {len(found)} of the folder's entries",
                advice="name one file, or ask its owner to remove old ones",
            )
        return [line for line in found if line and not re.fullmatch(r"total \d+", line, re.I)]

    def _chunks(self, sock: socket.socket, position: int, transfer: ExitStack) -> Iterator[bytes]:
        size, ended_with_error = self._stat.size, False
        with self.as_feed_errors(), transfer:
            try:
                while chunk := sock.recv(CHUNK):
                    position += len(chunk)
                    yield chunk
                    if position == size:  # some servers wait for us to hang up first
                        sock.settimeout(END_WAIT_SECONDS)
            except OSError as error:
                if position != size and isinstance(error, TimeoutError):
                    raise
                ended_with_error = True
        self._request.job.raise_if_stopped()
        confirmed = self._ftp.confirmed(patiently=not size)
        if position != size and (ended_with_error or not confirmed):
            raise failures.broke_off(self._at)
        self._transferred = True
        self._listed.clear()


def _on_wire(name: str) -> list[str]:
    """Return each encoding of the name, as the Latin-1 text that FtpSession sends byte for byte."""
    return [spelling.decode("latin-1") for spelling in encodings_of(name)]
