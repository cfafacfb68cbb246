"""One large CSV by FTP and SFTP, against the usual tools: python -m benchmarks.remote_files

Needs vsftpd, OpenSSH and curl. Each run of feedkit is a new process with an empty cache. Its time covers all from
making the manager to closing it, but not starting Python and importing.
"""

import argparse
import hashlib
import json
import random
import resource
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.support import ROOT
from tests.support.daemons import open_folder, program
from tests.support.openssh import OpenSsh
from tests.support.vsftpd import Vsftpd

MB = 1 << 20
FETCH = """
import json, sys, time
import feedkit, feedkit.sources.{}.source

def peak():  # ru_maxrss would include the parent's memory at the fork
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) / 1024

idle, start, cpu = peak(), time.perf_counter(), time.process_time()
with feedkit.DownloadManager(sys.argv[1], dict(big=json.loads(sys.argv[2]))) as manager:
    checksum = manager.submit("big").result()["checksum"]
seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
print(json.dumps(dict(seconds=seconds, cpu=cpu, checksum=checksum, idle=idle, peak=peak())))
"""


def write_csv(path, megabytes):
    numbers = random.Random(1)
    rows = "".join(f"{n},Product {numbers.getrandbits(64):x},{numbers.random() * 99:.2f}\n" for n in range(40_000))
    with path.open("wb") as file:
        for n in range(megabytes):
            file.write(f"{n}{rows}".encode()[: MB - 1] + b"\n")
    path.chmod(0o644)


def md5_of(path):
    digest = hashlib.md5()
    with path.open("rb") as file:
        while block := file.read(MB):
            digest.update(block)
    return digest.hexdigest()


def run_feedkit(scheme, settings, out):
    command = [sys.executable, "-c", FETCH.format(scheme), out, json.dumps(settings)]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def run_peer(command, out):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=out, check=True, stdout=subprocess.DEVNULL)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"seconds": seconds, "cpu": cpu, "checksum": md5_of(out / "big.csv")}


def sftp_command(server, path):
    known_hosts = server.folder / "known_hosts"
    known_hosts.write_text(f"[127.0.0.1]:{server.port} {(server.folder / 'ed25519.pub').read_text()}")
    options = [f"-oUserKnownHostsFile={known_hosts}", "-oIdentitiesOnly=yes", "-oIdentityAgent=none", "-oBatchMode=yes"]
    login = ["-i", server.settings["private_key"], "-P", str(server.port)]
    return [program("sftp"), "-q", "-F", "none", *options, *login, f"{server.settings['username']}@127.0.0.1:{path}"]


def compare(scheme, settings, peer_name, peer, target, file, runs):
    out, checksum, ours, theirs = file.parent.with_name("out"), md5_of(file), [], []
    for _ in range(runs):
        for results, run in (ours, lambda: run_feedkit(scheme, settings, out)), (theirs, lambda: run_peer(peer, out)):
            out.mkdir()
            results.append(run())
            shutil.rmtree(out)
            if results[-1]["checksum"] != checksum:
                sys.exit(f"{scheme}: a download has the wrong checksum")

    def median(results, key="seconds"):
        return statistics.median(result[key] for result in results)

    print(f"{scheme}: {file.stat().st_size // MB} MB, median of {runs}")
    for name, results in ("feedkit", ours), (peer_name, theirs):
        times = [result["seconds"] for result in results]
        spread = f"({min(times):.2f} to {max(times):.2f})"
        print(f"  {name:20} {median(results):.2f} s {spread}, CPU {median(results, 'cpu'):.2f} s")
    print(f"  ratio {median(ours) / median(theirs):.2f}, target at most {target}")
    print(f"  feedkit's peak memory {max(one['peak'] for one in ours):.0f} MB, {median(ours, 'idle'):.0f} MB when idle")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with open_folder() as folder:
        file = Path(folder, "files", "big.csv")
        file.parent.mkdir()
        file.parent.chmod(0o755)
        write_csv(file, options.megabytes)
        with Vsftpd(folder, file.parent) as server:
            url = f"{server.url}/big.csv"
            curl = ["bash", "-o", "pipefail", "-c", 'curl -sS --noproxy "*" "$0" | tee big.csv | md5sum', url]
            compare("ftp", {"location": url}, "curl | tee | md5sum", curl, 1.0, file, options.runs)
            server.output = str  # its log is of no interest after a good run
        with OpenSsh(folder, file.parent) as server:
            settings = {"location": f"{server.url}{file}", **server.settings}
            compare("sftp", settings, "sftp", sftp_command(server, file), 1.4, file, options.runs)
            server.output = str


if __name__ == "__main__":
    main()
