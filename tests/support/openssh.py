"""An OpenSSH server on loopback, with its own config and keys."""

import os
import pwd
import subprocess

from tests.support import free_port
from tests.support.daemons import UNPACKED, Daemon, program

# Version 9.8 or later. .ci/run adds one if the system's own is older.
RECENT_SSHD = str(UNPACKED / "openssh/bin/sshd") if (UNPACKED / "openssh").exists() else "sshd"


def new_key(path, kind="ed25519", *options):
    """Makes a key pair, and returns its fingerprint."""
    keygen = program("ssh-keygen")
    subprocess.run([keygen, "-q", "-t", kind, "-N", "", *options, "-f", path], check=True)
    return subprocess.check_output([keygen, "-l", "-f", f"{path}.pub"], text=True).split()[1]


class OpenSsh(Daemon):
    """Its only login is the user who runs the tests, by key, starting in `root`. `options` go into its config."""

    def __init__(self, folder, root, host_keys=("ed25519",), sshd="sshd", **options):
        port, user = free_port(), pwd.getpwuid(os.geteuid()).pw_name
        if os.geteuid() == 0:  # as root, sshd needs an empty folder, which its service would make at boot
            os.makedirs("/run/sshd" if sshd == "sshd" else "/var/empty", 0o755, exist_ok=True)
        self.folder = folder = folder / f"sshd-{port}"
        folder.mkdir()
        self.fingerprints = {kind: new_key(folder / kind, kind) for kind in host_keys}
        new_key(folder / "client")
        (folder / "authorized").write_bytes((folder / "client.pub").read_bytes())
        config = {"ListenAddress": f"127.0.0.1:{port}", "PidFile": "none", "UsePAM": "no", "StrictModes": "no"}
        config |= {"AuthorizedKeysFile": folder / "authorized", "Subsystem": f"sftp internal-sftp -d {root}"}
        config |= {"AllowUsers": user, "AuthenticationMethods": "publickey", "DisableForwarding": "yes"}
        lines = [f"{key} {value}\n" for key, value in (config | options).items() if value]
        (folder / "config").write_text("".join(lines + [f"HostKey {folder / kind}\n" for kind in host_keys]))
        super().__init__([program(sshd), "-D", "-e", "-f", folder / "config"], port, cwd=folder)
        self.root = root
        self.url = f"sftp://127.0.0.1:{port}"
        self.settings = {
            "username": user,
            "private_key": str(folder / "client"),
            "host_key": self.fingerprints[host_keys[0]],
        }
