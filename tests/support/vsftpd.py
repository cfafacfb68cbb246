"""Debian's vsftpd on loopback, with its own config."""

import os

from tests.support import free_port
from tests.support.daemons import Daemon, program, unprivileged


class Vsftpd(Daemon):
    """Serves `root` to anonymous users, and runs as an ordinary user. `options` go into its config."""

    def __init__(self, folder, root, scheme="ftp", ca=None, **options):
        port, user = free_port(), unprivileged()
        config = {"listen": "YES", "listen_address": "127.0.0.1", "listen_port": port, "background": "NO"}
        config |= {"run_as_launching_user": "YES", "seccomp_sandbox": "NO", "isolate": "NO", "isolate_network": "NO"}
        config |= {"anonymous_enable": "YES", "anon_root": root}
        files = [folder / f"vsftpd-{port}.conf"]
        if scheme != "ftp":
            files.append(folder / f"vsftpd-{port}.pem")
            ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(files[1])
            config |= {"ssl_enable": "YES", "rsa_cert_file": files[1], "allow_anon_ssl": "YES"}
            config |= {"force_anon_logins_ssl": "YES", "force_anon_data_ssl": "YES"}
            config |= {"implicit_ssl": "YES" if scheme == "ftps" else "NO"}
        files[0].write_text("".join(f"{key}={value}\n" for key, value in (config | options).items()))
        for file in files if user else []:
            os.chown(file, user["user"], user["group"])
        super().__init__([program("vsftpd"), files[0]], port, cwd=folder, **user)
        self.url = f"{scheme}://127.0.0.1:{port}"
        self.settings = {"verify": ca.path} if ca else {}
