import contextlib
import io
import itertools
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import MARKUP, Site, lines, tables_of, write
from hypothesis import settings
from molecules import Genome

import streamfie
from streamfie import cli

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does; idle threads would spin
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI that has the real data provides everything else too, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("STREAMFIE_TEST_EVERYTHING"):
        report.outcome = "failed"
        report.longrepr = f"skipped, though nothing should be missing: {report.longrepr[-1]}"
    return report


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def run():
    """Run the command line in this process, and check its exit status."""

    def run(*arguments, status=0):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            outcome = Outcome(cli.run([str(argument) for argument in arguments]), "", "")
        outcome.out, outcome.err = out.getvalue(), err.getvalue()
        assert outcome.status == status, outcome.err
        assert "Traceback" not in outcome.err and "unexpected" not in outcome.err, outcome.err
        return outcome

    return run


@pytest.fixture(scope="session")
def need():
    """Skip a test that lacks something."""

    def need(is_there, reason):
        if not is_there:
            pytest.skip(reason)

    return need


@pytest.fixture(scope="session")
def need_program(need):
    return lambda name: need(shutil.which(name), f"{name} is not installed")


@pytest.fixture(scope="session")
def shared(need):
    need(SHARED.is_dir(), "the real test data (../shared/data) is absent")
    return SHARED


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Four simulated samples and their store. Tests must not change it."""
    folder = tmp_path_factory.mktemp("cohort")
    streamfie.simulate(
        folder, streamfie.SimulationOptions(cell_types=5, markers=450, depth=10, atlas_depth=60)
    )
    streamfie.ingest(samples=folder / "samples.tsv", regions=folder / "regions.bed", store=folder / "store")
    return folder


@pytest.fixture(scope="session")
def odd_results(cohort, tmp_path_factory):
    """With a report, a failed sample, and names that look like markup and formulas."""
    folder = tmp_path_factory.mktemp("report")
    names = [MARKUP, "=1+1", "s10", "s9"]
    rows = [
        (name, cohort / f"reads/sample{n + 1}.epiread.gz", ["<i>case", "@control"][n % 2])
        for n, name in enumerate(names)
    ]
    header, *counts = lines(cohort / "atlas.tsv")
    write(folder / "atlas.tsv", counts, [name.replace("type2", "<b>$x^{") for name in header])
    write(folder / "sheet.tsv", [*rows, ("<u>gone", "absent.gz", "")], ["sample", "path", "arm"])
    (folder / "run.toml").write_text(
        'samples = "sheet.tsv"\natlas = "atlas.tsv"\nstore = "store"\nout = "out"'
    )
    streamfie.run(folder / "run.toml")
    return folder / "out"


@pytest.fixture(scope="session")
def loyfer(shared, tmp_path_factory):
    """The real mixture's folder, and its store."""
    folder, store = shared / "loyfer_odd", tmp_path_factory.mktemp("loyfer")
    streamfie.ingest(folder / "mixture.epiread.gz", regions=folder / "regions.bed", store=store)
    return folder, store


@pytest.fixture(scope="session")
def plasma(shared, tmp_path_factory):
    """CelFiE's matrix of pregnant and other women, and its store."""
    matrix, store = shared / "restricted/celfie/sample_data.txt.gz", tmp_path_factory.mktemp("plasma")
    streamfie.ingest(matrix, regions=matrix, store=store)
    return matrix, store


@pytest.fixture(params=["indexed", "scanned"])
def both_ways(request, monkeypatch):
    """Small files are scanned whole by default; this also sends them through their index."""
    if request.param == "indexed":
        monkeypatch.setattr("streamfie.readers.scan.WHOLE_SCAN_BYTES", 0)


@pytest.fixture
def site(cohort, tmp_path):
    return Site(tmp_path / "site", cohort)


@pytest.fixture
def undisturbed(cohort, tmp_path, run):
    def undisturbed(*numbers, more=""):
        other = Site(tmp_path / f"undisturbed{len(numbers)}", cohort)
        other.configure(more)
        other.receive(*numbers)
        run("run", other.config)
        return tables_of(other.out)

    return undisturbed


@pytest.fixture
def without_figures(monkeypatch):
    """Rendering them is most of a small run."""
    monkeypatch.setattr("streamfie.results.report.figures.render", lambda *_: b"")


@pytest.fixture(scope="session")
def genome(tmp_path_factory):
    """Its files are in `genome.folder`."""
    made = Genome()
    made.folder = tmp_path_factory.mktemp("genome")
    made.save(made.folder)
    return made


@pytest.fixture
def study(genome, tmp_path, run):
    """Ingest files over the genome's markers into a fresh store, and perhaps fit them. Returns the folder."""
    folders = (tmp_path / f"study{number}" for number in itertools.count())

    def study(*arguments, atlas=None, regions="uxm.l4.tsv", status=0, fit=()):
        folder = next(folders)
        common = ("--store", folder / "store")
        study.said = run(
            "ingest", *arguments, "--regions", genome.folder / regions, *common, status=status
        ).err
        if atlas:
            study.said += run("fit", *common, "--atlas", genome.folder / atlas, "--out", folder, *fit).err
        return folder

    return study
