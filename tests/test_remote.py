"""Inputs over HTTP, and everything on a real MinIO."""

import http.server
import os
import re
import shutil
import threading
import urllib.request

import pyarrow.fs
import pysam
import pytest
from helpers import server, stored, tables_of, unused_port, write

import streamfie
from streamfie.io import remote

SECRET = "s3cr3tsignature"


@pytest.fixture
def web(cohort):
    """Serves the cohort by ranges. `faults` says how to spoil the next replies."""
    faults = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, fault = cohort / self.path[1:].partition("?")[0], faults.pop() if faults else None
            if fault == "later":
                self.send_response(429)
                self.send_header("Retry-After", "7")
                return self.end_headers()
            if fault == "busy" or not path.is_file():
                return self.send_error(503 if fault else 404)
            data = path.read_bytes()
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            self.send_response(200 if fault == "whole" else 206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            self.send_header("Content-Length", last + 1 - first)
            if path.suffix == ".gz":
                self.send_header("Content-Encoding", "gzip")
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


def test_retry_after_is_waited_for(web, monkeypatch):
    address, faults = web
    faults.append("later")
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", waits.append)
    assert streamfie.io.files.exists(f"{address}/regions.bed") and waits == [7]


def test_a_bucket_that_may_not_be_listed(cohort, tmp_path, run, monkeypatch):
    """S3 then answers 403 for whatever is absent."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = cohort / "reads" / self.path.removeprefix("/reads/")
            data = path.read_bytes() if path.is_file() else b""
            first, last = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{len(data) - 1}"))
            self.send_response(200 if data else 403)
            self.send_header("Content-Length", len(data[first : last + 1]))
            self.end_headers()
            return data[first : last + 1]

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        settings = {
            "ENDPOINT_URL": f"http://127.0.0.1:{running.server_port}",
            "EC2_METADATA_DISABLED": "true",
        }
        for name, value in (settings | {"ACCESS_KEY_ID": "tester", "SECRET_ACCESS_KEY": SECRET}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        run(
            "ingest",
            "s3://reads/sample1.epiread.gz",
            "--regions",
            cohort / "regions.bed",
            "--store",
            tmp_path,
        )
        running.shutdown()
    assert stored(tmp_path) == stored(cohort / "store", "sample1")


@pytest.mark.parametrize(("usual", "used"), [("eu-west-1", "us-west-2"), ("cn-north-1", "cn-north-1")])
def test_a_buckets_own_region_comes_first(monkeypatch, usual, used):
    monkeypatch.setenv("AWS_REGION", usual)
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setattr(pyarrow.fs, "resolve_s3_region", lambda _: "us-west-2")
    monkeypatch.setattr(pyarrow.fs, "S3FileSystem", lambda **given: given["region"])
    assert remote.s3("s3://public-data/a.bam") == (used, "public-data/a.bam")


def test_a_crams_reference_is_never_downloaded(genome, study, web, tmp_path):
    address, faults = web
    faults.append("busy")
    header = {
        "SQ": [
            {"SN": name, "LN": len(bases), "UR": f"{address}/g.fa"} for name, bases in genome.bases.items()
        ]
    }
    fasta = shutil.copy(genome.folder / "genome.fa", tmp_path / "g.fa")
    with pysam.AlignmentFile(tmp_path / "a.cram", "wc", header=header, reference_filename=str(fasta)) as out:
        for read in genome.single_reads(genome.molecules(depth=2)):
            out.write(pysam.AlignedSegment.fromstring("\t".join(map(str, read.bismark())), out.header))
    os.remove(fasta)
    study(
        tmp_path / "a.cram",
        "--fasta",
        write(tmp_path / "part.fa", [[">chr1"], [genome.bases["chr1"]]]),
        status=1,
    )
    assert "not the reference that it was written with" in study.said and faults == ["busy"]
    # Before 1.22, htslib also asked a public server.
    assert tuple(map(int, pysam.version.__htslib_version__.split(".")[:2])) >= (1, 22)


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
