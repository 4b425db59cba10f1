"""The package as a whole: its schemas, its start-up and its wheel."""

import json
import runpy
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import jsonschema
import pytest

from streamfie.store import Store

ROOT = Path(__file__).parent.parent


def test_schemas_match_the_source():
    documents = runpy.run_path(ROOT / "scripts/write_schemas.py")["documents"]()
    assert {path.name: path.read_text() for path in (ROOT / "schemas").iterdir()} == documents


def test_written_records_follow_their_schemas(cohort, tmp_path, run):
    run("fit", "--store", cohort / "store", "--atlas", cohort / "atlas.tsv", "--out", tmp_path)
    entry = Store.open(cohort / "store").entries()["sample1"]
    records = {
        "run": json.loads((tmp_path / "run.json").read_text()),
        "manifest": json.loads((cohort / "store/manifest.json").read_text()),
        "sample": asdict(entry.record),
        "receipt": asdict(entry.stored.receipt),
    }
    for name, record in records.items():
        jsonschema.validate(record, json.loads((ROOT / f"schemas/{name}.schema.json").read_text()))


def test_help_imports_nothing_heavy():
    code = "import sys; from streamfie.cli import run; run(['fit', '--help']); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "click" in loaded and not {"numpy", "numba", "dask", "distributed", "pyarrow"} & set(loaded)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("--modle", "x"), 2, "--model"),
        (("--model", "celfish"), 2, "'celfie-ish'"),
        (("--memory", "lots"), 2, "2GB"),
        (("--workers", "0"), 2, "--workers"),
        (("--atlas", "absent.tsv"), 1, "absent.tsv"),
        (("--store", "absent"), 1, "streamfie ingest"),
    ],
)
def test_mistakes_get_a_remedy(cohort, tmp_path, run, arguments, status, words):
    usual = ("--store", cohort / "store", "--atlas", cohort / "atlas.tsv", "--out", tmp_path)
    assert words in run("fit", *usual, *arguments, status=status).err


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path, need_program):
    need_program("uv")
    subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    command = [
        "uv",
        "tool",
        "run",
        "--quiet",
        "--python",
        sys.executable,
        "--from",
        wheel,
        "streamfie",
        "demo",
    ]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    rows = [line.split() for line in shown.splitlines()[1:]]
    assert len(rows) == 8 and all(abs(float(row[1]) - float(row[-1])) < 0.03 for row in rows)
