"""Inputs over HTTP, and everything on a real MinIO."""

import http.server
import os
import re
import threading
import urllib.request

import pyarrow.fs
import pytest
from helpers import server, stored, tables_of, unused_port, write

import streamfie

SECRET = "s3cr3tsignature"


@pytest.fixture
def web(cohort):
    """Serves the cohort by ranges. `faults` says how to spoil the next replies."""
    faults = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, fault = cohort / self.path[1:].partition("?")[0], faults.pop() if faults else None
            if fault == "busy" or not path.is_file():
                return self.send_error(503 if fault else 404)
            data = path.read_bytes()
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            self.send_response(200 if fault == "whole" else 206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            self.send_header("Content-Length", last + 1 - first)
            self.end_headers()
            self.wfile.write(data[first : last + (fault != "cut")])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://user:{SECRET}@127.0.0.1:{running.server_port}", faults
        running.shutdown()


def test_http_with_faults_and_credentials(cohort, web, tmp_path, run, both_ways):
    address, faults = web
    faults += [None, "busy", "cut", "busy", None, None] * 8
    reads = [f"{address}/reads/{name}.epiread.gz?signature={SECRET}" for name in ("sample1", "absent")]
    said = run(
        "ingest",
        *reads,
        "--regions",
        f"{address}/regions.bed",
        "--store",
        tmp_path / "store",
        "--workers",
        1,
        status=3,
    ).err
    assert "404" in said and stored(tmp_path / "store") == stored(cohort / "store", "sample1")
    said += run(
        "fit",
        "--store",
        tmp_path / "store",
        "--atlas",
        f"{address}/atlas.tsv?key={SECRET}",
        "--out",
        tmp_path / "out",
        status=3,
    ).err
    places = f'watch = "{cohort}/reads/sample1.*"\nstore = "night/store"\nout = "night/out"\n'
    (tmp_path / "run.toml").write_text(f'{places}atlas = "{address}/atlas.tsv?key={SECRET}"')
    said += run("run", tmp_path / "run.toml").err
    (tmp_path / "run.toml").unlink()
    assert SECRET not in said and not any(
        SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )


@pytest.mark.parametrize(("fault", "words"), [("busy", "5 attempts"), ("whole", "range request")])
def test_a_server_that_will_not_do(web, tmp_path, run, fault, words):
    address, faults = web
    faults += [fault] * 100
    assert (
        words
        in run("ingest", "a.gz", "--regions", f"{address}/regions.bed", "--store", tmp_path, status=1).err
    )
    assert len(faults) >= 95


@pytest.fixture
def bucket(tmp_path, need_program, monkeypatch):
    need_program("minio")
    address = f"127.0.0.1:{unused_port()}"
    settings = {
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://{address}",
    }
    for name, value in (settings | {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    own = {
        "MINIO_ROOT_USER": "tester",
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = ["minio", "server", "--quiet", "--address", address, tmp_path / "minio"]
    with server(
        command,
        lambda: urllib.request.urlopen(f"http://{address}/minio/health/cluster", timeout=1),
        env=os.environ | own,
    ):
        system = pyarrow.fs.S3FileSystem(endpoint_override=f"http://{address}", allow_bucket_creation=True)
        system.create_dir("cohort")
        yield system


def test_a_cohort_on_s3(cohort, bucket, tmp_path, run, monkeypatch, both_ways):
    def upload(source, key):
        with bucket.open_output_stream(f"cohort/{key}", compression=None) as file:
            file.write(source.read_bytes())

    for day in (1, 2):  # the same base name, with other reads
        for suffix in ("gz", "gz.tbi"):
            upload(cohort / f"reads/sample{day}.epiread.{suffix}", f"day{day}/reads.epiread.{suffix}")
    upload(
        write(
            tmp_path / "sheet.tsv",
            [(f"sample{day}", f"day{day}/reads.epiread.gz") for day in (1, 2)],
            ["sample", "path"],
        ),
        "sheet.tsv",
    )
    for name in ("atlas.tsv", "regions.bed"):
        upload(cohort / name, name)
    keys = {
        "samples": "sheet.tsv",
        "atlas": "atlas.tsv",
        "regions": "regions.bed",
        "store": "store",
        "out": "out",
    }
    (tmp_path / "run.toml").write_text(
        "".join(f'{key} = "s3://cohort/{name}"\n' for key, name in keys.items())
    )
    run("run", tmp_path / "run.toml")
    assert "0 fitted anew" in run("run", tmp_path / "run.toml").err
    run("store", "verify", "s3://cohort/store")

    streamfie.ingest(
        sorted(cohort.glob("reads/*.gz"))[:2], regions=cohort / "regions.bed", store=tmp_path / "store"
    )
    streamfie.fit(store=tmp_path / "store", atlas=cohort / "atlas.tsv", out=tmp_path / "out")
    assert [
        bucket.open_input_file(f"cohort/out/{name}").read() for name in ("proportions.tsv", "samples.tsv")
    ] == tables_of(tmp_path / "out")
    assert streamfie.io.files.matching("s3://cohort/day*/*.gz") == [
        f"s3://cohort/day{day}/reads.epiread.gz" for day in (1, 2)
    ]

    # A run that died while copying its tables out leaves the committed ones readable.
    with monkeypatch.context() as killed:
        killed.setattr("streamfie.io.publish._settle", lambda _: None)
        run(
            "fit",
            *(f"--{key}=s3://cohort/{keys[key]}" for key in ("store", "atlas", "out")),
            "--model",
            "nnls",
        )
    upload(cohort / "samples.tsv", "out/samples.tsv")
    assert streamfie.read_results("s3://cohort/out").run.model == "nnls"
    run("run", tmp_path / "run.toml")
    assert not [name for name in streamfie.io.files.list_folder("s3://cohort/out") if name.startswith(".")]
    run("store", "remove", "s3://cohort/store", "sample2")
    assert len(streamfie.fit(store="s3://cohort/store", atlas=cohort / "atlas.tsv").estimates) == 1
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong" + SECRET)
    assert SECRET not in run("run", tmp_path / "run.toml", status=1).err
