"""RabbitMQ with an epmd of its own. Both, and Erlang's distribution port, listen on loopback only."""

import contextlib
import os
import shutil

from tests.support import free_port
from tests.support.daemons import Daemon, open_folder, program


class _Broker(Daemon):
    starts = 0

    def start(self):
        self.starts += 1
        super().start()

    def ready(self):
        return super().ready() and self.output().count("Server startup complete") == self.starts


@contextlib.contextmanager
def rabbitmq(certificate):
    """A running broker that keeps its queues across a restart. It has `url` and `tls_url`."""
    ports = set()
    while len(ports) < 4:
        ports.add(free_port())
    port, tls_port, epmd_port, dist_port = ports
    with open_folder() as folder:
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "plugins").write_text("[].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}\n"
            f"ssl_options.certfile = {folder}/server.pem\nssl_options.keyfile = {folder}/server.pem\n"
            "default_user = feeds\ndefault_pass = s3cret\ndisk_free_limit.absolute = 1MB\n"
        )
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": "feedkit@localhost",
            "RABBITMQ_DIST_PORT": str(dist_port),
            "RABBITMQ_CONF_ENV_FILE": os.devnull,
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": f"{folder}/log",
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none -kernel inet_dist_use_interface {127,0,0,1}",
            # For the short-lived nodes that the server starts in order to wake epmd.
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        }
        # Debian's wrapper in /usr/sbin would switch to the system's user and folders.
        server = shutil.which("rabbitmq-server", path="/usr/lib/rabbitmq/bin") or program("rabbitmq-server")
        with Daemon([program("epmd")], epmd_port, env=env), _Broker([server], env=env, cwd=folder) as broker:
            broker.url = f"amqp://feeds:s3cret@127.0.0.1:{port}//"
            broker.tls_url = f"amqps://feeds:s3cret@127.0.0.1:{tls_port}//"
            yield broker
