"""deploy/ and the SLURM workers, against the real programs."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import server, tables_of, unused_port

import streamfie

DEPLOY = Path(__file__).parent.parent / "deploy"


@pytest.mark.slow
def test_slurm(cohort, tmp_path, need, need_program):
    need_program("slurmctld")
    need(os.geteuid() == 0, "starting SLURM needs root")
    common = (
        (DEPLOY / "streamfie.toml")
        .read_text()
        .replace("samples.tsv", str(cohort / "samples.tsv"))
        .replace("atlas.parquet", str(cohort / "atlas.tsv"))
    )
    for name, more in {
        "batch": "",
        "workers": "[compute.slurm]\njobs = 2",
        "refused": '[compute.slurm]\npartition = "absent"',
    }.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "run.toml").write_text(common + more)
    script = (
        f"sbatch --wait --cpus-per-task=2 {DEPLOY}/slurm/nightly.sbatch batch/run.toml"
        " && streamfie run workers/run.toml && ! streamfie run refused/run.toml"
    )
    with tempfile.TemporaryDirectory() as state:  # a socket's path must be short
        command = [
            "unshare",
            "--net",
            "bash",
            Path(__file__).parent / "in_slurm.sh",
            state,
            "bash",
            "-c",
            script,
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0 and "SLURM refuses" in done.stderr, done.stderr
    assert any("tls://127.0.0.1" in log.read_text() for log in tmp_path.glob("workers/slurm-logs/*.err"))
    streamfie.ingest(samples=cohort / "samples.tsv", regions=cohort / "atlas.tsv", store=tmp_path / "store")
    streamfie.fit(store=tmp_path / "store", atlas=cohort / "atlas.tsv", out=tmp_path / "out")
    assert (
        tables_of(tmp_path / "batch/results")
        == tables_of(tmp_path / "workers/results")
        == tables_of(tmp_path / "out")
    )


def test_systemd(tmp_path, need_program):
    need_program("systemd-analyze")
    units = shutil.copytree(DEPLOY / "systemd", tmp_path / "units")
    verify = ["systemd-analyze", "verify", "--recursive-errors=no", *units.iterdir()]
    assert subprocess.run(verify).returncode == 0
    (units / "streamfie.timer").write_text(
        (units / "streamfie.timer").read_text().replace("Persistent", "Persistant")
    )
    assert subprocess.run(verify, capture_output=True).returncode != 0


@pytest.fixture
def kubectl(tmp_path, need_program):
    need_program("kube-apiserver")
    etcd, peers, port = (unused_port() for _ in range(3))
    subprocess.run(["openssl", "genrsa", "-out", tmp_path / "key"], check=True, capture_output=True)
    (tmp_path / "tokens").write_text("token,tester,1,system:masters\n")
    client = [
        "kubectl",
        f"--server=https://127.0.0.1:{port}",
        f"--certificate-authority={tmp_path}/apiserver.crt",
        "--token=token",
        f"--cache-dir={tmp_path}",
    ]
    database = [
        *("etcd", f"--data-dir={tmp_path}/etcd", f"--listen-peer-urls=http://127.0.0.1:{peers}"),
        *(f"--{kind}-client-urls=http://127.0.0.1:{etcd}" for kind in ("listen", "advertise")),
    ]
    api = [
        *(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{etcd}",
            f"--secure-port={port}",
            f"--cert-dir={tmp_path}",
        ),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *(
            f"--token-auth-file={tmp_path}/tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://localhost",
        ),
        *(f"--service-account-{kind}-file={tmp_path}/key" for kind in ("key", "signing-key")),
    ]
    with contextlib.ExitStack() as stack:
        stack.enter_context(server(database, lambda: True))
        stack.enter_context(
            server(
                api,
                lambda: (
                    subprocess.run([*client, "get", "namespace/default"], capture_output=True).returncode == 0
                ),
            )
        )
        yield lambda *arguments: subprocess.run([*client, *arguments], capture_output=True, text=True)


def test_kubernetes(kubectl, tmp_path):
    applied = kubectl("apply", "--dry-run=server", "-f", DEPLOY / "kubernetes")
    assert applied.returncode == 0 and applied.stdout.count("created") == 4, applied.stderr
    (tmp_path / "bad.yaml").write_text(
        (DEPLOY / "kubernetes/cronjob.yaml").read_text().replace("0 2 *", "0 25 *")
    )
    assert kubectl("apply", "--dry-run=server", "-f", tmp_path / "bad.yaml").returncode != 0
