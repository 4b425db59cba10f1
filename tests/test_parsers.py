"""Hostile sizes and random damage."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import epiread, write


@pytest.mark.slow
def test_a_bounded_fuzz_run():
    script = Path(__file__).parent.parent / "scripts/fuzz.py"
    done = subprocess.run([sys.executable, script, "150"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and done.stdout.count("refused") == 14, done.stdout + done.stderr


GOOD = "\t".join(map(str, epiread("chr1", [4], "C"))) + "\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD * 9 + "chr1\t5\t9\t" + "x" * (1 << 25), "16,777,216 bytes"),
        ("chr1\t0\t20\tr\t1\t+\tx99999999Mx3\t.\tx20\n", "10,000,000"),
        ("\t".join(map(str, epiread("chr1", range(20_000, 0, -2), "C" * 10_000))), "5,000"),
    ],
    ids=["line", "run", "disorder"],
)
def test_limits(tmp_path, run, text, words):
    (tmp_path / "a.gz").write_bytes(gzip.compress(text.encode(), 1))
    assert (
        words
        in run(
            "ingest", tmp_path / "a.gz", "--regions", "chr1:0-99", "--store", tmp_path / "store", status=1
        ).err
    )


def test_an_endless_line_in_a_table(tmp_path, run):
    (tmp_path / "r.gz").write_bytes(gzip.compress(b"chr1\t1\t2\n" * 9 + b"x" * (1 << 26), 1))
    reads = write(tmp_path / "a.epiread", [epiread("chr1", [4], "C")])
    assert (
        "16,777,216 bytes"
        in run("ingest", reads, "--regions", tmp_path / "r.gz", "--store", tmp_path / "store", status=1).err
    )
