"""MinIO on loopback: an S3 server that checks signatures."""

import contextlib
import os

import boto3
import requests

from tests.support import free_port
from tests.support.daemons import Daemon, program

KEY_ID, SECRET_KEY, REGION = "KEYID0123456789", "SECRET/key+0123456789", "eu-test-1"


class Minio(Daemon):
    def __init__(self, folder):
        port = free_port()
        settings = {
            "ROOT_USER": KEY_ID,
            "ROOT_PASSWORD": SECRET_KEY,
            "REGION": REGION,
            "BROWSER": "off",
            "UPDATE": "off",
        }
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        environment |= {f"MINIO_{name}": value for name, value in settings.items()}
        command = [program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
        super().__init__(command, port, env=environment)
        self.url = f"http://127.0.0.1:{port}"
        self.settings = {"endpoint": self.url, "region": REGION, "username": KEY_ID, "password": SECRET_KEY}

    def ready(self):
        with contextlib.suppress(requests.ConnectionError):
            return super().ready() and requests.get(f"{self.url}/minio/health/cluster", timeout=10).ok
        return False


def client(url):
    return boto3.Session(KEY_ID, SECRET_KEY, region_name=REGION).client("s3", endpoint_url=url)
