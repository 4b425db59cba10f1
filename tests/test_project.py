"""The package as a whole: its schemas, its start-up and its wheel."""

import ast
import graphlib
import json
import runpy
import shutil
import subprocess
import sys
import zipfile
from dataclasses import asdict
from pathlib import Path

import jsonschema
import pytest

import streamfie
from streamfie.core.registry import registered
from streamfie.models import MODELS, Model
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


@pytest.fixture
def wheel(tmp_path, need_program):
    need_program("uv")
    subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    return next(tmp_path.glob("*.whl"))


def test_the_wheel_ships_only_the_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = [
            name for name in archive.namelist() if ".dist-info/" not in name and not name.endswith(".py")
        ]
    assert {Path(name).name for name in shipped} == {
        "py.typed",
        "report.html",
        "report.css",
        "data.js",
        "list.js",
        "sheet.js",
    }


@pytest.mark.slow
def test_the_wheel_runs_the_demo_outside_the_checkout(wheel, tmp_path):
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


# From the top down.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__"},
    {"api"},
    {"results"},
    {"engine"},
    {"quality"},
    {"simulation"},
    {"models"},
    {"readers", "store"},
    {"atlas"},
    {"kernels"},
    {"io"},
    {"core"},
    {"options", "errors", "version"},
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    depth = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "streamfie").rglob("*.py"):
        own = path.relative_to(ROOT / "streamfie").parts[0].removesuffix(".py")
        for name in imports_of(path):
            package, inner, *_ = [*name.split("."), "__init__"]
            assert package != "streamfie" or depth[inner] >= depth[own], f"{path} imports {name}"
            assert package not in ("dask", "distributed", "dask_jobqueue") or path.parent.name == "cluster", (
                path
            )
            assert package not in ("numba", "llvmlite") or own == "kernels", path


@pytest.mark.parametrize(
    ("declared", "words"),
    [(MODELS["uxm"], "must be a tuple"), ((MODELS["celfie"],), "is taken"), ((Model,), "needs a `name`")],
)
def test_a_slip_in_a_new_model_is_named(monkeypatch, declared, words):
    monkeypatch.setattr("streamfie.models.uxm.MODELS", declared)
    with pytest.raises(TypeError, match=f"streamfie.models.uxm.*{words}"):
        registered("streamfie.models", ["celfie", "uxm"], "MODELS")


def test_no_modules_import_each_other():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "streamfie").rglob("*.py")
    }
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports_of(path)} - {module}
        for module, path in paths.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(paths)  # a circle would raise


FIXTURES = sorted((ROOT / "tests/fixtures").iterdir())


@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
def test_every_released_format_opens_whole(folder, tmp_path, run):
    """Each folder was written by that release: see tests/fixtures/*/README.md."""
    old = shutil.copytree(folder, tmp_path / "old")
    atlas, results = streamfie.read_atlas(old / "atlas.parquet"), streamfie.read_results(old / "results")
    assert atlas.counts and atlas.epistates and atlas.classes
    assert {own["cell_type"] for own in atlas.provenance["references"]} == set(atlas.cell_types)
    assert bool(atlas.states and atlas.donors) == (folder.name != "version1")
    assert [estimate.status for estimate in results.estimates] == [
        "failed",
        "ok",
        "ok",
    ] and results.run.metadata["sample1"] == {"arm": "a"}
    run("store", "verify", old / "store")
    run("report", old / "results")
    run(
        "fit",
        "--store",
        old / "store",
        "--atlas",
        old / "atlas.parquet",
        "--model",
        results.run.model,
        "--out",
        tmp_path / "new",
        status=3,
    )
    for then, now in zip(results.fitted, streamfie.read_results(tmp_path / "new").fitted, strict=True):
        assert now.proportion == pytest.approx(then.proportion, abs=1e-6) and now.fragments == then.fragments


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/fixtures/*/baseline.parquet")), ids=lambda path: path.parent.name
)
def test_every_released_baseline_gives_its_answers(path):
    inputs = {"store": path.with_name("store"), "atlas": path.with_name("atlas.parquet")}
    then = streamfie.read_results(path.with_name("results")).excess
    now = streamfie.fit(**inputs, baseline=path).excess
    assert len(then) == 8
    for column in ("excess", "excess_low", "q_value"):
        assert now[column].to_list() == pytest.approx(then[column].to_list(), abs=1e-6)


def test_formats_from_a_later_release_are_refused(tmp_path, run):
    old = shutil.copytree(FIXTURES[0], tmp_path / "old")
    for record, command in (
        ("store/manifest.json", ("store", "list", old / "store")),
        ("results/run.json", ("report", old / "results")),
    ):
        (old / record).write_text(json.dumps(json.loads((old / record).read_text()) | {"format_version": 99}))
        assert "Upgrade streamfie" in run(*command, status=1).err
