"""Real servers, started on loopback with their own config. A missing one is a failure, not a skip."""

import contextlib
import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from signal import SIGTERM

from tests.support import free_port, until

UNPACKED = Path("/opt/feedkit-test-servers")  # where .ci/run puts those that are not installed as packages


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    folders += [f"{UNPACKED}/usr/sbin", f"{UNPACKED}/usr/bin", f"{UNPACKED}/minio/bin"]
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, f"{name} is not installed; .ci/run lists the packages"
    return found


def unprivileged():
    """Popen arguments for a server that refuses to run as root."""
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}


@contextlib.contextmanager
def open_folder():
    """A temporary folder that other users can enter, which pytest's is not."""
    with tempfile.TemporaryDirectory(prefix="feedkit-", ignore_cleanup_errors=True) as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


class Daemon:
    """A process group that is ready once its port accepts a connection. It can be stopped and started again."""

    def __init__(self, command, port=None, **popen):
        self.command, self.port, self._popen = [str(word) for word in command], port, popen
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = None

    def start(self):
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(self.command, start_new_session=True, **streams, **self._popen)
        until(self.ready, 90)

    def ready(self):
        assert self.process.poll() is None, self.output()
        with contextlib.suppress(OSError):
            if self.port:
                socket.create_connection(("127.0.0.1", self.port), 1).close()
            return True
        return False

    def output(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace")

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def stop(self, how=SIGTERM):
        self.signal(signal.SIGCONT)
        self.process.send_signal(how)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(20)
        self.signal(signal.SIGKILL)
        return self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            if self.process:
                self.stop(signal.SIGKILL)
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        if "PYTEST_CURRENT_TEST" in os.environ:  # shown if the test failed
            print(self.output()[-4000:])
        self._log.close()


class Redis(Daemon):
    """It keeps nothing on disk, so a restart loses all its data."""

    def __init__(self):
        port = free_port()
        super().__init__([program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""], port)
        self.url = f"redis://127.0.0.1:{port}/0"


class PgBouncer(Daemon):
    """`url` leads to the database `name` of that PostgreSQL, which it creates."""

    def __init__(self, folder, postgres, name, *options):
        import psycopg

        with psycopg.connect(f"postgresql://feeds@127.0.0.1:{postgres.port}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        port, config = free_port(), folder / "pgbouncer.ini"
        lines = ["[databases]", f"{name} = host=127.0.0.1 port={postgres.port} user=feeds", "[pgbouncer]", *options]
        lines += ["listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir =", "auth_type = any"]
        config.write_text("\n".join(lines))
        super().__init__([program("pgbouncer"), config], port, cwd=folder, **unprivileged())
        self.url = f"postgresql://feeds@127.0.0.1:{port}/{name}"


class Postgres(Daemon):
    def __init__(self, folder):
        data, port, user = folder / "data", free_port(), unprivileged()
        if user:
            os.chown(folder, user["user"], user["group"])
        initdb = [program("initdb"), "-D", data, "-U", "feeds", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, check=True, capture_output=True, cwd=folder, **user)
        options = ["-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-N", 200]
        super().__init__([program("postgres"), *options], port, cwd=folder, **user)
        self._url, self._count = f"postgresql://feeds@127.0.0.1:{port}/", 0

    @contextlib.contextmanager
    def frozen(self):
        """Each of its processes leads a group of its own, so a signal to ours would not reach them."""
        pid = self.process.pid
        os.kill(pid, signal.SIGSTOP)
        children = [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        try:
            for one in children:
                os.kill(one, signal.SIGSTOP)
            yield
        finally:
            for one in *children, pid:
                os.kill(one, signal.SIGCONT)

    def ready(self):
        import psycopg

        with contextlib.suppress(psycopg.OperationalError):
            return super().ready() and not psycopg.connect(self._url + "postgres").close()
        return False

    def stop(self, how=signal.SIGINT):  # SIGTERM would wait for the clients
        return super().stop(how)

    def new_catalog(self):
        """The address of an empty schema, which is quicker to make than a database."""
        import psycopg

        self._count += 1
        with psycopg.connect(self._url + "postgres", autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA cache{self._count}")
        return f"{self._url}postgres?options=-csearch_path%3Dcache{self._count}"
