"""Debian's Pure-FTPd on loopback, with one virtual user. It runs only as root."""

import subprocess

from tests.support import free_port
from tests.support.daemons import Daemon, program, unprivileged


class PureFtpd(Daemon):
    def __init__(self, folder, root, most_listed):
        port, passwords, users = free_port(), folder / "pure.passwd", folder / "pure.pdb"
        hashed = subprocess.check_output([program("openssl"), "passwd", "-6", "sesame"], text=True).strip()
        nobody = unprivileged()  # the hash that `pure-pw useradd` makes would take seconds at each login
        passwords.write_text(f"merchant:{hashed}:{nobody['user']}:{nobody['group']}::{root}/./{':' * 12}\n")
        subprocess.run([program("pure-pw"), "mkdb", users, "-f", passwords], check=True)
        options = ["-S", f"127.0.0.1,{port}", "-l", f"puredb:{users}", "-L", f"{most_listed}:5", "-g", folder / "pid"]
        super().__init__([program("pure-ftpd"), "-E", "-H", "-f", "none", *options], port, cwd=folder)
        self.url = f"ftp://127.0.0.1:{port}"
        self.settings = {"username": "merchant", "password": "sesame"}
