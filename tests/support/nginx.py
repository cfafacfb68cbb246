"""Debian's nginx on loopback, with its own config."""

import os

from tests.support import free_port
from tests.support.daemons import Daemon, program, unprivileged

CONFIG = """
daemon off;
pid {folder}/nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}/body;
    proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/fastcgi;
    uwsgi_temp_path {folder}/uwsgi;
    scgi_temp_path {folder}/scgi;
    server {{
        listen 127.0.0.1:{port};
        {locations}
    }}
}}
"""


class Nginx(Daemon):
    """One server with these `location` blocks. It runs as an ordinary user."""

    def __init__(self, folder, locations):
        port, user, config = free_port(), unprivileged(), folder / "nginx.conf"
        config.write_text(CONFIG.format(folder=folder, port=port, locations=locations))
        if user:
            os.chown(folder, user["user"], user["group"])
        super().__init__([program("nginx"), "-e", "stderr", "-p", folder, "-c", config], port, **user)
        self.url = f"http://127.0.0.1:{port}"
