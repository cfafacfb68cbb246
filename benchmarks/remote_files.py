"""One feed of 256 MB from vsftpd and from OpenSSH."""

import feedkit
import feedkit.download.sources.ftp.source
import feedkit.download.sources.sftp.source
from benchmarks.race import peak_mb, python, race, report, shell, timed, warm_memory
from benchmarks.site import write_feed
from tests.support.daemons import open_folder
from tests.support.openssh import OpenSsh
from tests.support.vsftpd import Vsftpd

SIZE, WARM = 256 * 10**6, 500


def with_feedkit(folder, settings, peak_file):
    def get():
        with feedkit.DownloadManager(folder, {"big": settings}) as manager:
            return manager.submit("big").result()["checksum"]

    warm_memory(folder, WARM)
    result = timed(get)
    peak_file.write_text(f"{peak_mb():.0f}")
    return result


def sftp_command(server, path):
    """Its checksum is taken outside its time."""
    known_hosts = server.folder / "known_hosts"
    known_hosts.write_text(f"[127.0.0.1]:{server.port} {(server.folder / 'ed25519.pub').read_text()}")
    options = f"-F none -oUserKnownHostsFile={known_hosts} -oIdentitiesOnly=yes -oIdentityAgent=none -oBatchMode=yes"
    login = f"-i {server.settings['private_key']} -P {server.port} {server.settings['username']}@127.0.0.1"
    fetch = shell(f"sftp -q {options} {login}:{path} && echo done", WARM)
    return lambda folder: (fetch(folder)[0], shell(f"md5sum {path.name}", 0)(folder)[1])


def run(site):
    feed, peak_file = site.www / "feed.csv", site.scratch / "peak"
    md5 = write_feed(feed, SIZE)

    def compare(work, settings, peer, contestant, at_most):
        ours = python(with_feedkit, settings, peak_file)
        took = race(site.scratch, {"feedkit": (ours, md5), peer: (contestant, md5)})
        report(work, took["feedkit"], peer, took[peer], at_most=at_most)
        print(f"{work}: peak memory {peak_file.read_text()} MB")

    with open_folder() as folder, Vsftpd(folder, site.www) as server:
        url = f"{server.url}/feed.csv"
        curl = shell(f"curl -sS {url} | tee feed.csv | md5sum", WARM)
        compare("256 MB by FTP", {"location": url}, "curl | tee | md5sum", curl, 1)
    with open_folder() as folder, OpenSsh(folder, site.www) as server:
        settings = {"location": f"{server.url}{feed}", **server.settings}
        compare("256 MB by SFTP", settings, "sftp", sftp_command(server, feed), 1.4)
