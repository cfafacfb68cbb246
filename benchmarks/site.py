"""nginx on loopback, and the feeds that it serves."""

import contextlib
import hashlib
import os
import random

import attrs
import trustme

from tests.support import free_port
from tests.support.daemons import Daemon, open_folder, program

CONFIG = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off;
pid {folder}/nginx.pid;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    sendfile on;
    keepalive_requests 1000000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port};
        listen 127.0.0.1:{tls_port} ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate {folder}/server.pem;
        ssl_certificate_key {folder}/server.pem;
        root {folder}/www;
        location /bare/ {{ alias {folder}/www/; etag off; if_modified_since off; add_header Last-Modified ""; }}
        location ~ ^/after-(?<seconds>[0-9.]+)(?<file>/.*) {{ echo_sleep $seconds; echo_exec $file; }}
    }}
}}
"""
HEADER = "id,title,description,price,availability,link,image\n"
WORDS = "cotton steel oak wireless compact classic outdoor kids premium set with for and blue red black large small"
THINGS = "shirt lamp table speaker kettle backpack jacket drill blanket mug chair watch"


def product_rows(count, seed):
    """About 270 bytes a row. gzip packs them about five to one, as it does real catalogues."""
    pick, words, things = random.Random(seed), WORDS.split(), THINGS.split()
    for _ in range(count):
        sku, thing = pick.getrandbits(32), pick.choice(things)
        title, text = (" ".join(pick.choices(words, k=length)) for length in (3, 20))
        yield (
            f'{sku},{title} {thing},"{text}",{pick.uniform(1, 500):.2f} EUR,{pick.choice(["in stock", "sold out"])},'
            f"https://shop.example/{thing}/{sku},https://img.shop.example/{sku}.jpg\n"
        )


def write_feed(path, size, seed=0):
    """A product CSV of exactly `size` bytes, dated long ago. Returns its MD5."""
    block = "".join(product_rows(min(size // 200 + 1, 60_000), seed)).encode()  # far longer than gzip's window
    digest, left = hashlib.md5(), size
    with open(path, "wb") as file:
        while left:
            piece = (HEADER.encode() + block if left == size else block)[:left]
            file.write(piece)
            digest.update(piece)
            left -= len(piece)
    os.utime(path, (1e9, 1e9))
    return digest.hexdigest()


@attrs.frozen
class Site:
    """Below /bare/ there are no validators, and below /after-0.05/ each answer takes 50 ms."""

    www: object
    scratch: object
    http: str
    https: str
    ca: str


@contextlib.contextmanager
def nginx():
    with open_folder() as folder:
        port, tls_port, ca = free_port(), free_port(), trustme.CA()
        ca.cert_pem.write_to_path(folder / "ca.pem")
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "nginx.conf").write_text(CONFIG.format(folder=folder, port=port, tls_port=tls_port))
        for name in "www", "scratch":
            (folder / name).mkdir()
        with Daemon([program("nginx"), "-c", folder / "nginx.conf", "-e", "stderr"], port):
            urls = f"http://127.0.0.1:{port}", f"https://127.0.0.1:{tls_port}"
            yield Site(folder / "www", folder / "scratch", *urls, str(folder / "ca.pem"))
