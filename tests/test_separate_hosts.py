"""A scheduler and its workers on hosts of their own: network namespaces, joined by a bridge, that the test makes."""

import contextlib
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from distributed import Security
from helpers import tables_of

pytestmark = pytest.mark.slow
DASK = str(Path(sys.executable).with_name("dask"))
SCHEDULER = "tls://10.77.0.1:8786"
# The client. It cuts a worker's link, or starts more workers, before its nth batch of tasks.
CLIENT = """
import itertools, subprocess, sys
from streamfie import cli
from streamfie.engine import tiles, problems
from streamfie.engine.cluster.dask_workers import DaskWorkers
tiles.JOINT_BLOCK_CPGS = 300
after, action, *arguments = sys.argv[1:]
start, plan = DaskWorkers.start, problems.plan_tiles
starts = itertools.count(1)
def counting(*given):
    if next(starts) == int(after):
        subprocess.run(action, shell=True, check=True)
    return start(*given)
DaskWorkers.start = counting
problems.plan_tiles = lambda *given: print("tiles for", given[2], file=sys.stderr) or plan(*given)
sys.exit(cli.run(arguments))
"""


class Hosts:
    def __init__(self, folder, stack):
        self.stack = stack
        self.prefix = f"streamfie{uuid.uuid4().hex[:6]}-"
        self.keys = {name: folder / name for name in ("ca", "cert", "key")}
        security = Security.temporary()
        for path, text in zip(
            self.keys.values(),
            (security.tls_ca_file, security.tls_client_cert, security.tls_client_key),
            strict=True,
        ):
            path.write_text(text)
        self.add("switch")
        self.ip("switch", "link add bridge0 type bridge")
        self.ip("switch", "link set bridge0 up")

    def ip(self, host, command):
        subprocess.run(["ip", "-n", f"{self.prefix}{host}", *command.split()], check=True)

    def add(self, host):
        subprocess.run(["ip", "netns", "add", f"{self.prefix}{host}"], check=True)
        self.stack.callback(subprocess.run, ["ip", "netns", "delete", f"{self.prefix}{host}"])
        self.ip(host, "link set lo up")

    def on(self, host):
        """Make a host, and give the start of a command that runs there."""
        self.add(host)
        self.ip("switch", f"link add port{host} type veth peer name eth0 netns {self.prefix}{host}")
        self.ip("switch", f"link set port{host} master bridge0 up")
        self.ip(host, f"address add 10.77.0.{host}/24 dev eth0")
        self.ip(host, "link set eth0 up")
        return ["ip", "netns", "exec", f"{self.prefix}{host}"]

    def dask(self, host, *arguments, wait_for=None):
        tls = [
            f"--tls-ca-file={self.keys['ca']}",
            f"--tls-cert={self.keys['cert']}",
            f"--tls-key={self.keys['key']}",
        ]
        waiting = (
            ["sh", "-c", f'until [ -e "{wait_for}" ]; do sleep 0.1; done; exec "$@"', "sh"]
            if wait_for
            else []
        )
        command = [
            *self.on(host),
            *waiting,
            DASK,
            *arguments,
            f"--host=10.77.0.{host}",
            "--protocol=tls",
            *tls,
        ]
        process = subprocess.Popen([*command, "--dashboard-address=127.0.0.1:0"], stderr=subprocess.DEVNULL)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)

    def worker(self, host, wait_for=None):
        self.dask(
            host, "worker", SCHEDULER, "--nthreads=1", "--no-nanny", "--memory-limit=3GiB", wait_for=wait_for
        )

    def awaiting(self, n_workers):
        names = ("tls_ca_file", "tls_client_cert", "tls_client_key")
        keys = dict(zip(names, map(str, self.keys.values()), strict=True))
        client = f"Client('{SCHEDULER}', security=Security(**{keys}), timeout=60)"
        return f'{sys.executable} -c "from distributed import *; {client}.wait_for_workers({n_workers}, 60)"'

    def run(self, n_workers, after, action, *arguments):
        client = self.on(9)
        subprocess.run([*client, "sh", "-c", self.awaiting(n_workers)], check=True)
        where = [
            "--scheduler",
            SCHEDULER,
            "--wait",
            4,
            *(f"--tls-{name}={path}" for name, path in self.keys.items()),
        ]
        command = [*client, sys.executable, "-c", CLIENT, after, action, *arguments, *where]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr
        return done.stderr


@pytest.fixture
def hosts(tmp_path, need):
    can = (
        os.geteuid() == 0 and shutil.which("ip") and not subprocess.run(["unshare", "-n", "true"]).returncode
    )
    need(can, "network namespaces need root, and iproute2")
    with contextlib.ExitStack() as stack:
        made = Hosts(tmp_path, stack)
        made.dask(1, "scheduler")
        yield made


def cut(hosts, host):
    return f"ip -n {hosts.prefix}switch link set port{host} down"


def test_a_cohort_outlives_a_worker_that_is_cut_off(hosts, cohort, run, tmp_path):
    rows = "".join(f"s{number}\t{cohort}/reads/sample{number % 4 + 1}.epiread.gz\n" for number in range(24))
    (tmp_path / "sheet.tsv").write_text("sample\tpath\n" + rows)
    for name in ("here", "there"):
        (tmp_path / f"{name}.toml").write_text(
            f'samples = "sheet.tsv"\natlas = "{cohort}/atlas.tsv"\nstore = "{name}/store"\nout = "{name}/out"'
        )
    run("run", tmp_path / "here.toml")
    hosts.worker(2)
    hosts.worker(3)
    said = hosts.run(2, 5, cut(hosts, 3), "run", tmp_path / "there.toml")
    assert "10.77.0.3" in said and "go to the other workers" in said
    assert tables_of(tmp_path / "there/out") == tables_of(tmp_path / "here/out")


@pytest.fixture
def joint(cohort, run, tmp_path, monkeypatch):
    """Its command, and a check that it gave the local tables."""
    monkeypatch.setattr("streamfie.engine.tiles.JOINT_BLOCK_CPGS", 300)
    inputs = ("fit", "--store", cohort / "store", "--atlas", cohort / "atlas.tsv")
    options = ("--unknowns", 1, "--restarts", 2, "--max-rounds", 35)
    run(*inputs, *options, "--out", tmp_path / "here")
    yield *inputs, *options, "--out", tmp_path / "there"
    assert tables_of(tmp_path / "there") == tables_of(tmp_path / "here")
    assert len({(tmp_path / name / "fitted_atlas.tsv").read_bytes() for name in ("here", "there")}) == 1


def test_a_joint_fit_outlives_a_worker_that_is_cut_off(hosts, joint):
    hosts.worker(2)
    hosts.worker(3)
    assert "Its tiles go to the other workers" in hosts.run(2, 45, cut(hosts, 3), *joint)


def test_tiles_follow_workers_that_come_late(hosts, joint, tmp_path):
    hosts.worker(2)
    for host in (3, 4):
        hosts.worker(host, wait_for=tmp_path / "go")
    said = hosts.run(1, 12, f"touch {tmp_path}/go; {hosts.awaiting(3)}", *joint)
    assert said.index("tiles for 1") < said.index("tiles for 3")
