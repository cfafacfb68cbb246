"""FTP servers on loopback: one whose every reply can be replaced, and pyftpdlib."""

import contextlib
import os
import socket
import ssl
import stat
import threading
import time

from tests.support.sites import PASSWORD, USER, SocketSite

STAMP = "%Y%m%d%H%M%S"


class FtpSite(SocketSite):
    """`quirks` maps a command, or "greeting", to a reply or to a function of the session and the argument.

    A list holds one of these for each time, where None is the usual behaviour, as it is after the list.
    """

    def __init__(self, root, scheme="ftp", ca=None, name="127.0.0.1"):
        super().__init__(root, scheme)
        self.scheme, self.quirks, self.commands = scheme, {}, []
        self.settings = {"username": USER, "password": PASSWORD}
        self.protected = []  # for each data connection: whether it resumed the TLS session; None without TLS
        if scheme != "ftp":
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            ca.issue_cert(name).configure_cert(self.tls)
            self.settings["verify"] = ca.path

    def lacks(self, *commands, reply="500 Unknown command."):
        self.quirks |= dict.fromkeys(commands, reply)

    def verbs(self):
        return [command.partition(" ")[0] for command in self.commands]

    def serve(self, connection):
        with contextlib.ExitStack() as stack:
            FtpSession(self, connection, stack).run()


class FtpSession:
    """The login folder is the site's root, and other paths are the machine's own."""

    def __init__(self, site, connection, stack):
        self.site, self.socket, self.stack = site, connection, stack
        self.folder, self.offset, self.private = bytes(site.root), 0, False

    def run(self):
        self.listen_to(secure=self.site.scheme == "ftps")
        self.handle("greeting", "")
        while line := self.lines.readline().decode("latin-1").rstrip("\r\n"):
            self.site.commands.append(line)
            self.handle(*line.partition(" ")[::2])

    def listen_to(self, secure):
        if secure:
            self.socket = self.stack.enter_context(self.site.tls.wrap_socket(self.socket, True))
        self.lines = self.stack.enter_context(self.socket.makefile("rb"))

    def handle(self, verb, argument):
        quirk = self.site.quirks.get(verb)
        if isinstance(quirk, list):
            quirk = quirk.pop(0) if quirk else None
        action = quirk or getattr(FtpSession, verb.lower().replace("pass", "pass_"), "200 Fine.")
        try:
            self.say(action if isinstance(action, str) else action(self, argument))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
            self.say(f"550 Failed to open {argument}.")

    def say(self, reply):
        if reply:
            self.socket.sendall(f"{reply}\r\n".encode("latin-1"))

    def path(self, argument):
        return os.path.join(self.folder, argument.encode("latin-1"))

    def stat_of(self, argument):
        if not stat.S_ISREG((found := os.stat(self.path(argument))).st_mode):
            raise IsADirectoryError
        return found

    @contextlib.contextmanager
    def data(self, reply="150 Here it comes."):
        self.say(reply)
        with self.listener:
            connection = self.listener.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self.site.tls.wrap_socket(connection, True) if self.private else connection as connection:
            self.site.protected.append(getattr(connection, "session_reused", None))
            yield connection

    def send_lines(self, lines):
        with self.data() as connection:
            connection.sendall("".join(f"{line}\r\n" for line in lines).encode("latin-1"))
        return "226 Done."

    def entries(self, argument):
        return [
            (one.name.decode("latin-1"), one.stat(follow_symlinks=False)) for one in os.scandir(self.path(argument))
        ]

    def greeting(self, _):
        return "220 Ready."

    def auth(self, _):
        if self.site.scheme == "ftp":
            return "502 Not implemented."
        self.say("234 Go on.")
        return self.listen_to(secure=True)

    def prot(self, level):
        self.private = level == "P"
        return "200 Fine."

    def cwd(self, argument):
        os.listdir(self.path(argument))
        self.folder = self.path(argument)
        return "250 Fine."

    def size(self, argument):
        return f"213 {self.stat_of(argument).st_size}"

    def mdtm(self, argument):
        return f"213 {_date(STAMP, self.stat_of(argument))}"

    def passive_port(self):
        self.listener = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.listener.settimeout(20)
        return self.listener.getsockname()[1]

    def pasv(self, _):
        return "227 Entering Passive Mode (127,0,0,1,{},{}).".format(*divmod(self.passive_port(), 256))

    def epsv(self, _):
        return f"229 Entering Extended Passive Mode (|||{self.passive_port()}|)"

    def rest(self, argument):
        self.offset = int(argument)
        return "350 Fine."

    def retr(self, argument):
        offset, self.offset = self.offset, 0
        with self.site.open(self.path(argument)) as file:
            try:
                with self.data() as connection:
                    self.site.send(file, offset, connection)
            except OSError:
                return "426 Transfer aborted."
        return "226 Done."

    def mlsd(self, argument):
        kinds = {"d": "dir", "l": "OS.unix=slink", "-": "file"}
        return self.send_lines(
            f"Type={kinds[stat.filemode(one.st_mode)[0]]};Size={one.st_size};Modify={_date(STAMP, one)}; {name}"
            for name, one in self.entries(argument)
        )

    def list(self, argument):
        lines = [
            f"{stat.filemode(one.st_mode)} 1 ftp ftp {one.st_size:8} {_date('%b %d %H:%M', one)} {name}"
            for name, one in self.entries(argument)
        ]
        return self.send_lines(["total 8", *lines])

    def nlst(self, argument):
        return self.send_lines([argument + name for name, _ in self.entries(argument)])

    def user(self, name):
        self.name = name
        return "331 And the password?"

    def pass_(self, password):
        login = tuple(text.encode("latin-1").decode() for text in (self.name, password))
        return "230 Welcome." if login == (USER, PASSWORD) or self.name == "anonymous" else f"530 Not {self.name}."


def _date(form, found):
    return time.strftime(form, time.gmtime(found.st_mtime))


class Pyftpdlib:
    def __init__(self, folder, root, scheme, ca):
        from pyftpdlib import authorizers, handlers, ioloop, servers

        options = {"authorizer": authorizers.DummyAuthorizer(), "auth_failed_timeout": 0}
        options["authorizer"].add_user(USER, PASSWORD, str(root))
        if scheme == "ftpes":
            ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := folder / "pyftpdlib.pem")
            options |= {"certfile": str(pem), "tls_control_required": True, "tls_data_required": True}
        handler = type("Handler", (handlers.TLS_FTPHandler if scheme == "ftpes" else handlers.FTPHandler,), options)
        self._server = servers.FTPServer(("127.0.0.1", 0), handler, ioloop=ioloop.IOLoop())
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._run, daemon=True)
        self.url = f"{scheme}://127.0.0.1:{self._server.address[1]}"
        self.settings = {"username": USER, "password": PASSWORD, "verify": ca.path}

    def _run(self):
        while not self._stop.is_set():
            self._server.ioloop.loop(0.01, blocking=False)
        self._server.close_all()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
