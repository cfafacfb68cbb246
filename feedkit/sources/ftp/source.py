"""The ftp://, ftpes:// and ftps:// source."""

from __future__ import annotations

import ftplib
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from feedkit.errors import FeedError, LoginFailed, SourceUnavailable
from feedkit.sources import network
from feedkit.sources.base import CHUNK, Ask, Reply
from feedkit.sources.ftp import listing
from feedkit.sources.ftp.session import Session, code
from feedkit.sources.pickup import Stat, bounded, denied, not_found, pick_up, spellings, spelt

LISTINGS = {"MLSD": listing.mlsd_entry, "LIST": listing.list_entry, "NLST": listing.nlst_entry}
UNKNOWN_COMMAND = ("500", "501", "502", "504", "202")


@contextmanager
def fetch(ask: Ask) -> Iterator[Reply | None]:
    with ExitStack() as stack:
        files = _Ftp(ask, stack)
        with files.explained():
            reply = pick_up(files, ask)
        yield reply


class _Ftp:
    """All paths that it is asked about lie in one folder."""

    def __init__(self, ask: Ask, stack: ExitStack) -> None:
        self._ask, self._stack, self._at = ask, stack, ask.settings.location
        self._ftp = Session(ask)
        self._prefix = ""  # the folder, on a server that refuses CWD
        self._wire_names: dict[str, str] = {}
        self._listed: dict[str, Stat | None] = {}
        self._stat = Stat()
        self._transferred = False

    def listing(self, folder: str) -> list[tuple[str, Stat | None]]:
        self._enter(folder)
        self._listed = self._list()
        return [(name, stat if stat.exact and stat.modified else None) for name, stat in self._listed.items() if stat]

    def stat(self, path: str) -> Stat | None:
        # The file has come whole. If the server now won't speak to us, the size must do as proof.
        with suppress(*[FeedError] * self._transferred), self.explained():
            self._stat = self._look_at(path)
            return self._stat
        return None

    def read(self, path: str, offset: int) -> tuple[int, Iterator[bytes]]:
        name = path.rpartition("/")[2]
        *others, last = [self._wire_names[name]] if name in self._wire_names else _on_wire(name)
        transfer = self._stack.enter_context(ExitStack())
        for wire_name in others:
            with suppress(ftplib.error_perm):
                sock, offset = transfer.enter_context(self._ftp.data(f"RETR {self._prefix}{wire_name}", offset))
                break
        else:
            sock, offset = transfer.enter_context(self._ftp.data(f"RETR {self._prefix}{last}", offset))
        return offset, self._chunks(sock, offset, transfer)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (ftplib.error_perm, ftplib.error_temp) as error:
            raise self._refusal(error) from None
        except ftplib.all_errors as error:
            raise network.explain(error, self._at, self._ask.settings.timeout) from None

    def _refusal(self, error: Exception) -> FeedError:
        """vsftpd says 550 alike for missing and denied; a file that has a size is not missing."""
        number, text = code(error), str(error).lower()
        if number == "530":
            return LoginFailed(f"{self._at} refused the login (530); check `username` and `password`")
        about_file = number in ("450", "451", "532", "533", "550", "551", "553")
        if about_file and not re.search(r"in use|busy|locked|another process", text):
            missing = re.search(r"no such|not found|not exist|cannot find|n't find", text)
            if re.search(r"permission|denied|privilege", text) and not missing:
                return denied(self._at)
            if self._stat.size is None and (missing or number[0] == "5"):
                return not_found(self._at)
            if number[0] == "5":
                return denied(self._at)
        transient = about_file or number[0] == "4"
        return SourceUnavailable(f"{self._at} answered {number}; try later, or tell its owner", transient=transient)

    def _enter(self, folder: str) -> None:
        """As with curl, /f is below the login folder and //f is absolute."""
        if self._ftp.sock:
            return
        self._ftp = Session(self._ask)
        self._stack.callback(self._ftp.end)
        self._ftp.open()
        choices = _on_wire(folder[1:].rstrip("/") or folder[1:])
        if choices[0] and not any(self._ftp.ask(f"CWD {choice}").startswith("2") for choice in choices):
            self._prefix = choices[0].rstrip("/") + "/"

    def _look_at(self, path: str) -> Stat:
        folder, _, name = path.rpartition("/")
        self._enter(folder + "/")
        for wire_name in [self._wire_names[name]] if name in self._wire_names else _on_wire(name):
            replies = [self._ftp.ask(f"{command} {self._prefix}{wire_name}") for command in ("SIZE", "MDTM")]
            size, date = (reply[4:] if reply.startswith("213") else "" for reply in replies)
            if size or date:
                self._wire_names[name] = wire_name
                break
        stat = Stat(listing.number(size), listing.timestamp(date))
        missing = not (size or date) and not all(reply.startswith(UNKNOWN_COMMAND) for reply in replies)
        if (stat.size is not None and stat.modified is not None) or (missing and name not in self._listed):
            return stat
        if name not in self._listed:  # the server lacks a command, so the listing must tell
            with suppress(ftplib.error_perm, ftplib.error_temp):
                self._listed = self._list()
        listed = self._listed.pop(name, None) or Stat()
        size_in_bytes = listed.size if stat.size is None else stat.size
        return Stat(size_in_bytes, stat.modified or listed.modified, bool(stat.modified) or listed.exact)

    def _list(self) -> dict[str, Stat | None]:
        refusal: Exception | None = None
        for command, parse in LISTINGS.items():
            try:
                with self._ftp.data(f"{command} {self._prefix}".strip()) as (sock, _), sock.makefile("rb") as file:
                    lines = bounded(iter(lambda: file.readline(8192), b""), self._at)
                    entries = [parse(line.rstrip(b"\r\n").decode("latin-1"), time.time()) for line in lines]
                self._ftp.voidresp()
            except ftplib.error_perm as error:
                refusal = refusal if refusal and code(error) in UNKNOWN_COMMAND else error
                continue
            if not entries or any(entries):
                names = [(spelt(name.encode("latin-1")), name, stat) for name, stat in filter(None, entries)]
                self._wire_names |= {name: wire_name for name, wire_name, _ in names}
                return {name: stat for name, _, stat in names}
        raise refusal or ftplib.error_perm("502")

    def _chunks(self, sock: socket.socket, position: int, transfer: ExitStack) -> Iterator[bytes]:
        size, rude = self._stat.size, False
        with self.explained(), transfer:
            try:
                while chunk := sock.recv(CHUNK):
                    position += len(chunk)
                    yield chunk
            except OSError as error:
                if position != size and isinstance(error, TimeoutError):
                    raise
                rude = True
        self._ask.control.check()
        confirmed = self._ftp.confirmed(patiently=size is None)
        if position != size and (rude or not confirmed):
            raise network.broke_off(self._at)
        self._transferred = True


def _on_wire(name: str) -> list[str]:
    return [spelling.decode("latin-1") for spelling in spellings(name)]
