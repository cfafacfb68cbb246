"""An SSH server in this process: paramiko's transport, and an SFTP subsystem whose every reply can be replaced."""

import contextlib
import errno
import functools
import logging
import os
import struct

import paramiko
from paramiko import sftp as codes

from tests.support.sites import PASSWORD, USER, SocketSite

logging.getLogger("tests.ssh").setLevel(logging.CRITICAL)


@functools.cache
def key(name):
    """The same key for the same name."""
    return paramiko.RSAKey.generate(2048) if name == "rsa" else paramiko.ECDSAKey.generate()


def string(data):
    return struct.pack(">I", len(data)) + data


def status(code, text=b""):
    return codes.CMD_STATUS, struct.pack(">I", code) + string(text) + string(b"")


def attributes(found):
    flags = paramiko.SFTPAttributes
    present = flags.FLAG_SIZE | flags.FLAG_PERMISSIONS | flags.FLAG_AMTIME
    return struct.pack(">IQIII", present, found.st_size, found.st_mode, 0, int(found.st_mtime))


class SftpSite(SocketSite):
    """`quirks` maps a request's name to a reply, or to a function of the session and the request.

    `before` maps "greeting", "handshake", "login", "channel", "subsystem", "init" or a request's name to a function of
    the connection.
    """

    def __init__(self, root):
        super().__init__(root, "sftp")
        self.base += "/~"
        self.host_keys = [key("host")]
        self.settings = {"username": USER, "password": PASSWORD, "host_key": key("host").fingerprint}
        self.quirks, self.before, self.disabled = {}, {}, {}
        self.logins, self.requests = [], []
        self.methods, self.needs_both = "publickey,password", False
        self.subsystem = SftpSession, self

    def reach(self, stage, connection):
        if action := self.before.get(stage):
            action(connection)

    def serve(self, connection):
        self.reach("greeting", connection)
        if "handshake" in self.before:
            connection.sendall(b"SSH-2.0-Silent\r\n")
            self.reach("handshake", connection)
        with paramiko.Transport(connection, disabled_algorithms=self.disabled) as transport:
            transport.set_log_channel("tests.ssh")
            for host_key in self.host_keys:
                transport.add_server_key(host_key)
            if self.subsystem:
                transport.set_subsystem_handler("sftp", *self.subsystem)
            with contextlib.suppress(paramiko.SSHException):
                transport.start_server(server=_Gate(self, connection))
            transport.join()


class _Gate(paramiko.ServerInterface):
    def __init__(self, site, connection):
        self.site, self.connection = site, connection

    def get_allowed_auths(self, username):
        return self.site.methods

    def get_banner(self):
        return "Grüß Gott".encode("latin-1"), "de"

    def _verdict(self, method, right):
        self.site.logins.append(method)
        self.site.reach("login", self.connection)
        return paramiko.AUTH_SUCCESSFUL if right and method in self.site.methods else paramiko.AUTH_FAILED

    def check_auth_password(self, username, password):
        return self._verdict("password", (username, password) == (USER, PASSWORD))

    def check_auth_publickey(self, username, offered):
        verdict = self._verdict("publickey", (username, offered.fingerprint) == (USER, key("client").fingerprint))
        partly = self.site.needs_both and verdict == paramiko.AUTH_SUCCESSFUL
        return paramiko.AUTH_PARTIALLY_SUCCESSFUL if partly else verdict

    def check_auth_interactive(self, username, submethods):
        return paramiko.InteractiveQuery("", "", ("Password: ", False))

    def check_auth_interactive_response(self, responses):
        return self._verdict("keyboard-interactive", responses == [PASSWORD])

    def check_channel_request(self, kind, chanid):
        self.site.reach("channel", self.connection)
        return paramiko.OPEN_SUCCEEDED

    def check_channel_subsystem_request(self, channel, name):
        self.site.reach("subsystem", self.connection)
        return super().check_channel_subsystem_request(channel, name)


class SftpSession(paramiko.SubsystemHandler):
    """The home folder is the site's root, and other paths are the machine's own."""

    def __init__(self, channel, name, server, site):
        super().__init__(channel, name, server)
        self.site, self.channel, self.socket = site, channel, server.connection
        self.daemon = True

    def start_subsystem(self, name, transport, channel):
        stream = channel.makefile("rb")
        with contextlib.suppress(OSError, EOFError, struct.error), contextlib.ExitStack() as self.stack:
            while True:
                length, kind, self.number = struct.unpack(">IBI", stream.read(9))
                self.handle(codes.CMD_NAMES[kind], paramiko.Message(stream.read(length - 5)))
        transport.close()

    def handle(self, name, request):
        self.site.requests.append(name)
        self.site.reach(name, self.socket)
        action = self.site.quirks.get(name) or getattr(SftpSession, name)
        try:
            reply = action(self, request) if callable(action) else action
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            code = codes.SFTP_PERMISSION_DENIED if error.errno == errno.EACCES else codes.SFTP_NO_SUCH_FILE
            reply = status(code, "Öffnen schlug fehl: ".encode("latin-1") + os.fsencode(error.filename or ""))
        if reply:
            self.send(self.number, *reply)

    def send(self, number, kind, body):
        self.channel.sendall(string(struct.pack(">BI", kind, number) + body))

    def path(self, request):
        return os.path.join(bytes(self.site.root), request.get_binary())

    def init(self, request):
        return codes.CMD_VERSION, b""

    def stat(self, request):
        return codes.CMD_ATTRS, attributes(os.stat(self.path(request)))

    def opendir(self, request):
        self.entries = list(os.scandir(self.path(request)))
        return codes.CMD_HANDLE, string(b"folder")

    def readdir(self, request):
        batch, self.entries = self.entries[:2], self.entries[2:]
        names = [string(one.name) + string(b"") + attributes(one.stat(follow_symlinks=False)) for one in batch]
        return (codes.CMD_NAME, struct.pack(">I", len(names)) + b"".join(names)) if names else status(codes.SFTP_EOF)

    def open(self, request):
        self.file, self.began = self.stack.enter_context(self.site.open(self.path(request))), False
        return codes.CMD_HANDLE, string(b"file")

    def read(self, request, most=1 << 30):
        _, offset, length = request.get_binary(), request.get_int64(), request.get_int()
        if not self.began:
            self.began = True
            self.site.transfers.append(offset)
        block = self.site.block(self.file, offset, self.socket, min(length, most))
        return (codes.CMD_DATA, string(block)) if block else status(codes.SFTP_EOF)

    def close(self, request):
        return status(codes.SFTP_OK)
