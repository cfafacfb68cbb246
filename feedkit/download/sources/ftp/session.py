"""Opens an FTP control connection and its data connections, on sockets that a Job can stop.

Runs on a worker thread.
"""

from __future__ import annotations

import ftplib
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from feedkit.download.sources import network, tls
from feedkit.download.sources.base import SourceRequest
from feedkit.errors import LoginFailed, SourceUnavailable, UntrustedSource

MOST_REPLY_LINES = 1000
END_WAIT_SECONDS = 2  # how long to wait for a server that may have nothing more to say
SERVER_FULL = r"(too many|max\w*)\b.{0,30}(conn|user|client|session)|(connection|user|session) limit|try (again )?later"
_PASV_REPLY = re.compile(r"22[79].*?(?:\d{1,3}, ?){4}(\d{1,3}), ?(\d{1,3})", re.S)
_EPSV_REPLY = re.compile(r"22[79].*?(?:\(|(?=\|))([!-~])\1\1(\d{1,5})\1", re.S)  # the server chooses the delimiter


def reply_code(error: object) -> str:
    """Return a reply's three-digit code. Errors show only that, as the text may repeat the path or the login."""
    return str(error)[:3] if str(error)[:3].isdigit() else "no reply code"


def _passive_port(reply: str) -> int:
    """Return the port in a reply to PASV or EPSV, or 0."""
    if match := _PASV_REPLY.match(reply):
        return int(match[1]) * 256 + int(match[2])
    return int(match[2]) if (match := _EPSV_REPLY.match(reply)) else 0


class FtpSession(ftplib.FTP):
    """One control connection. Its encoding is Latin-1, so each character of a string is one byte on the wire."""

    def __init__(self, request: SourceRequest) -> None:
        super().__init__(encoding="latin-1")
        self._settings, self._job, self._at = request.settings, request.job, request.settings.location
        self._context = None
        if self._at.scheme != "ftp":
            self._context = tls.context_for(self._at, self._settings)
        self._reply_lines = 0
        self._early_closing_reply = ""  # set if the server has already reported the end of the current transfer

    def open(self) -> None:
        """Connect, start TLS if the scheme calls for it, log in, and switch to binary transfers."""
        at, settings = self._at, self._settings
        self.sock = network.connect(at.host, at.port, settings.timeout, self._job, settings.public_only)
        # Routers drop a control connection that idles through a long transfer.
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._peer = self.sock.getpeername()[0]
        self._read_from(self.sock, secure=at.scheme == "ftps")
        self._read_greeting()
        if at.scheme == "ftpes":
            self._require_tls_command("AUTH TLS")
            self._read_from(self.sock, secure=True)
        self._log_in()
        if self._context:
            self.reply_to("PBSZ 0")
            self._require_tls_command("PROT P")
        self.reply_to("OPTS UTF8 ON")
        if not (reply := self.reply_to("TYPE I")).startswith("2"):
            raise SourceUnavailable(f"{at} refuses binary transfers ({reply_code(reply)})", advice="tell its owner")

    def end(self) -> None:
        """Send QUIT and close the connection, without waiting for the server."""
        if self.sock:
            with suppress(OSError):
                self.sock.settimeout(0)
                self.putcmd("QUIT")
                socket.socket.shutdown(self.sock, socket.SHUT_RDWR)
        self.close()

    def reply_to(self, command: str) -> str:
        """Send a command and return its reply, even a refusal. Only the refusal 421, "service closing", raises."""
        try:
            return self.sendcmd(command)
        except (ftplib.error_perm, ftplib.error_temp) as error:
            if reply_code(error) == "421":
                raise
            return str(error)

    @contextmanager
    def data(self, command: str, offset: int = 0) -> Iterator[tuple[socket.socket, int]]:
        """Send a command that transfers data, and yield its data connection and the offset that it starts at.

        The caller must read the closing reply afterwards.
        """
        assert self.sock
        self._job.unwatch()  # otherwise each listing would hold a descriptor until the download ends
        self._job.watch(self.sock)
        sock = self._connect_passive()
        try:
            if offset and not self.reply_to(f"REST {offset}").startswith("3"):
                offset = 0
            if (reply := self.sendcmd(command)).startswith("200"):  # some servers send 200 before they begin
                reply = self.getresp()
            self._early_closing_reply = reply if reply.startswith("2") else ""  # some servers send only that
            if self._context and isinstance(self.sock, ssl.SSLSocket):
                # vsftpd refuses a data connection that does not reuse the control connection's session.
                sock = self._context.wrap_socket(sock, server_hostname=self._at.host, session=self.sock.session)
            yield sock, offset
        finally:
            with suppress(OSError, ValueError):
                sock.settimeout(0)
                if isinstance(sock, ssl.SSLSocket):
                    sock.unwrap()
            with suppress(OSError):  # closing is not enough while the job holds a duplicate
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()

    def read_closing_reply(self) -> str:
        """Return the reply that ends a transfer, and wait for it unless it has already come."""
        return self._early_closing_reply or self.voidresp()

    def confirmed(self, *, patiently: bool) -> bool:
        """Return whether the server reports the transfer as complete, and close the session if it does not.

        Waits for the feed's `timeout` if `patiently` is set, and otherwise for END_WAIT_SECONDS.
        """
        assert self.sock
        try:
            self.sock.settimeout(self._settings.timeout if patiently else END_WAIT_SECONDS)
            self.read_closing_reply()
            self.sock.settimeout(self._settings.timeout)
        except ftplib.all_errors:
            self.end()
            return False
        return True

    def getmultiline(self) -> str:
        self._reply_lines = 0
        reply = super().getmultiline()
        if self._job.transcript:
            self._job.transcript.ftp_reply = reply if reply.startswith(("4", "5")) else ""
        return reply

    def getline(self) -> str:
        self._reply_lines += 1
        if self._reply_lines > MOST_REPLY_LINES:
            raise ftplib.error_proto("endless reply")
        line = super().getline()
        if self._reply_lines == 1 and line.startswith("SSH-"):  # ftplib would wait for the end of a long reply
            raise SourceUnavailable(f"{self._at} is an SSH server", advice="use sftp://")
        return line

    def _read_from(self, sock: socket.socket, *, secure: bool) -> None:
        if self.file:  # closing it discards any plain text that an attacker injected before the handshake
            self.file.close()
        if secure and self._context:
            self.sock = sock = self._context.wrap_socket(sock, server_hostname=self._at.host)
        self.file = sock.makefile("r", encoding=self.encoding)

    def _read_greeting(self) -> None:
        try:
            while self.getresp().startswith("1"):  # "ready in a moment"
                pass
        except (ftplib.error_perm, ftplib.error_temp, EOFError, ConnectionError) as error:
            raise SourceUnavailable(
                f"{self._at} turned the connection away ({reply_code(error)})",
                advice="try later, or ask its owner",
                transient=True,
            ) from None

    def _require_tls_command(self, command: str) -> None:
        if not (reply := self.reply_to(command)).startswith("2"):
            raise UntrustedSource(
                f"{self._at} refuses {command} ({reply[:3]})", advice="use ftp:// if it may be read unencrypted"
            )

    def _log_in(self) -> None:
        user, password = (text or "" for text in (self._settings.username, self._settings.password))
        try:
            self.login(*(text.encode().decode("latin-1") for text in (user, password)))
        except (ftplib.error_perm, ftplib.error_temp, ftplib.error_reply) as error:
            code = reply_code(error)
            temporary = code.startswith("4") and code != "430"  # 430 means a wrong user name or password
            if temporary or re.search(SERVER_FULL, str(error), re.I):
                raise SourceUnavailable(f"{self._at} is busy ({code})", advice="try later", transient=True) from None
            if str(error).startswith("500 OOPS"):  # vsftpd reports an error in its own config this way
                raise SourceUnavailable(f"{self._at} is set up wrongly (500)", advice="tell its owner") from None
            finding = f"{self._at} refused the login ({code})"
            if not self._context and re.search(r"tls|ssl|encrypt", str(error), re.I):
                raise LoginFailed(finding, advice="it wants encryption, so use ftpes://") from None
            raise LoginFailed(finding, advice="check `username` and `password`", setting="username") from None

    def _connect_passive(self) -> socket.socket:
        """Open a data connection to the control connection's address.

        The address in a PASV reply is ignored: it is often wrong, and a hostile server could name another host.
        """
        failure = SourceUnavailable(f"{self._at} offers no passive mode", advice="ask its owner to enable it")
        for command in ["EPSV"] if ":" in self._peer else ["PASV", "EPSV"]:
            port = _passive_port(reply := self.reply_to(command))
            if 0 < port < 1 << 16:
                try:
                    return network.connect(self._peer, port, self._settings.timeout, self._job, False)
                except ConnectionError:
                    failure = SourceUnavailable(
                        f"{self._at} refuses the data connection",
                        advice="ask its owner to open its passive ports",
                        transient=True,
                    )
            elif reply.startswith("4"):  # the server has no free port at the moment
                failure.transient = True
        raise failure
