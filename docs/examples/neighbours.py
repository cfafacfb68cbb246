"""A config server names a feed, feedkit downloads it, and an importer reads the version that a message announces.

python neighbours.py                            # the message goes to a Dirigent
python neighbours.py redis://127.0.0.1:6379/0   # and to this broker; needs the extra `messaging`
"""

import hmac
import json
import queue
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from feedkit import DownloadManager, FeedCache

SECRET = "known to feedkit and the Dirigent"
QUEUE = "feedkit.example"
exports = [b"sku,price\nlamp,19.90\n", b"sku,price\nlamp,17.50\n"]
heard = queue.Queue()


class Neighbours(BaseHTTPRequestHandler):
    """Plays the config server, the merchant and the Dirigent."""

    def do_GET(self):
        if self.path == "/feeds/acme":
            self.answer(200, json.dumps({"location": f"{home}/products.csv", "cooldown": 0}).encode())
        elif self.path == "/products.csv":
            self.answer(200, exports.pop(0))
        else:
            self.answer(404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        expected = "sha256=" + hmac.new(SECRET.encode(), body, "sha256").hexdigest()
        if hmac.compare_digest(expected.encode(), self.headers.get("X-Feedkit-Signature", "").encode()):
            heard.put(json.loads(body))
            self.answer(200)
        else:
            self.answer(403)

    def answer(self, code, body=b""):
        self.send_response(code)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def import_feed(folder, status, sender):
    """The importer needs the cache folder, and neither a manager nor its config."""
    if status["state"] == "finished" and status["changed"]:
        with FeedCache(folder) as cache, cache.open(status["feed_id"], history=status["version"]) as stream:
            print(f"{sender} announced {status['feed_id']} {status['version']}: {stream.read()}")


broker = sys.argv[1] if len(sys.argv) > 1 else None
server = ThreadingHTTPServer(("127.0.0.1", 0), Neighbours)
home = f"http://127.0.0.1:{server.server_port}"
threading.Thread(target=server.serve_forever, daemon=True).start()

with tempfile.TemporaryDirectory() as folder:
    with DownloadManager(
        folder,
        config_server=home + "/feeds/{feed_id}",
        dirigent={"url": home + "/done", "secret": SECRET},
        messaging=broker and {"url": broker, "queue": QUEUE},
        defaults={"allow_private": True},  # only because this merchant is on loopback
    ) as manager:
        for _ in range(2):
            manager.submit("acme").result()

    # By now v2 is the newest, and yet the first message leads to v1.
    for _ in range(2):
        import_feed(folder, heard.get(timeout=30), "the Dirigent")

    if broker:
        import kombu

        with kombu.Connection(broker) as connection, connection.SimpleQueue(QUEUE) as messages:
            for _ in range(2):
                message = messages.get(timeout=30)
                import_feed(folder, message.payload, "the broker")
                message.ack()

server.shutdown()
server.server_close()
