"""A lab's months, played at random: the tables always equal a fresh run's, and nothing is lost unasked."""

import contextlib
import io
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from crash import killed_at
from helpers import lines, table, write
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import streamfie
from streamfie import cli
from streamfie.results.folder import Report, ReportRecord
from streamfie.store import Store

N_FILES = 12
IN_THE_WAY = ("proportions_wide.tsv", "samples.tsv", "report.html")
USERS_FILES = ("notes.txt", "fitted_atlas.tsv", *IN_THE_WAY)
numbers = st.integers(0, 100)


def quietly(*arguments):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        status = cli.run([*map(str, arguments), "--quiet"])
    assert "unexpected" not in said.getvalue(), said.getvalue()
    return status, said.getvalue()


class Lab(RuleBasedStateMachine):
    """Files are numbered by content. `present` has where each listed sample's file lies, and which it is."""

    def __init__(self, source):
        super().__init__()
        self.source, self.root = source, Path(tempfile.mkdtemp(dir=source))
        self.out, self.store = self.root / "out", self.root / "store"
        self.counter = itertools.count()
        self.present, self.archived, self.arms, self.users_files = {}, {}, {}, {}
        self.atlas = "atlas.tsv"

    def teardown(self):
        shutil.rmtree(self.root)

    def some(self, number):
        return sorted(self.present)[number % len(self.present)]

    def put(self, name, content, path=None):
        path = path or self.root / f"in/day{next(self.counter)}/{name}.epiread.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.source / f"reads/sample{content % N_FILES + 1}.epiread.gz", path)
        os.utime(path, (next(self.counter),) * 2)
        return path, content % N_FILES

    def config(self, folder, samples):
        """A fresh run reads the same content from the source, so it needs no file to be in its place."""
        if self.has_sheet or folder != self.root:
            rows = [
                (name, path, *[self.arms.get(name, "")] * bool(self.arms)) for name, path in samples.items()
            ]
            write(folder / "sheet.tsv", rows, ["sample", "path", *["arm"] * bool(self.arms)])
        listing = 'samples = "sheet.tsv"' if self.has_sheet or folder != self.root else 'watch = "in/**"'
        (folder / "run.toml").write_text(
            f'{listing}\natlas = "{self.source / self.atlas}"\nstore = "store"\nout = "out"\nsettle_seconds = 0'
        )
        return folder / "run.toml"

    def own_config(self):
        listed = self.present | (self.archived if self.has_sheet else {})
        return self.config(self.root, {name: path for name, (path, _) in listed.items()})

    def night(self, refused=()):
        status, said = quietly("run", self.own_config())
        for name, content in list(self.users_files.items()):
            assert (self.out / name).read_bytes() == content
            if name in IN_THE_WAY:
                assert status == 1 and name in said
                aside = f"{next(self.counter)}.kept"
                (self.out / name).rename(self.out / aside)
                self.users_files[aside] = self.users_files.pop(name)
                status, said = quietly("run", self.own_config())
        assert status == (3 if refused else 0), said
        self.compare(refused)

    def compare(self, refused):
        every = self.present | self.archived
        with tempfile.TemporaryDirectory(dir=self.source) as fresh:
            fresh = Path(fresh)
            sources = {
                name: self.source / f"reads/sample{own + 1}.epiread.gz" for name, (_, own) in every.items()
            }
            regions = ("--regions", self.source / self.atlas, "--store", fresh / "all")
            assert (
                quietly("ingest", "--samples", self.config(fresh, sources).with_name("sheet.tsv"), *regions)[
                    0
                ]
                == 0
            )
            assert rows_of(self.store) == rows_of(fresh / "all")
            listed = {name: sources[name] for name in (every if self.has_sheet else self.present)}
            assert quietly("run", self.config(fresh, listed))[0] == 0
            for name in ("proportions.tsv", "proportions_wide.tsv"):
                assert (self.out / name).read_bytes() == (fresh / "out" / name).read_bytes()
            ours = [
                row | {"message": ""}
                for row in table(self.out / "samples.tsv")
                if row["sample"] not in refused
            ]
            assert ours == table(fresh / "out/samples.tsv")
            assert (self.out / "report.html").read_text() == (fresh / "out/report.html").read_text()

    @initialize(has_sheet=st.booleans())
    def begin(self, has_sheet):
        self.has_sheet = has_sheet
        self.add(0)

    @rule(content=numbers)
    def add(self, content):
        name = f"s{next(self.counter)}"
        self.present[name] = self.put(name, content)
        self.night()

    @rule(which=numbers, keeps_time=st.booleans())
    def move(self, which, keeps_time):
        name = self.some(which)
        path, content = self.present[name]
        self.present[name] = self.put(name, content)
        if keeps_time:
            path.replace(self.present[name][0])
        path.unlink(missing_ok=True)
        self.night()

    @rule(which=numbers, content=numbers)
    def rewrite(self, which, content):
        name = self.some(which)
        self.present[name] = self.put(name, content, self.present[name][0])
        self.night()

    @precondition(lambda self: len(self.present) > 1)
    @rule(which=numbers)
    def archive(self, which):
        name = self.some(which)
        self.archived[name] = self.present.pop(name)
        self.archived[name][0].unlink()
        self.night()

    @precondition(lambda self: self.archived and not self.has_sheet)
    @rule(in_its_place=st.booleans())
    def receive_a_namesake(self, in_its_place):
        name, (path, content) = next(iter(self.archived.items()))
        namesake, _ = self.put(name, content + 1, path if in_its_place else None)
        self.night(refused=[name])
        namesake.unlink()

    @precondition(lambda self: len(self.present) > 1)
    @rule(which=numbers)
    def withdraw(self, which):
        name = self.some(which)
        self.present.pop(name)[0].unlink()
        assert quietly("store", "remove", self.store, name)[0] == 0
        self.night()

    @precondition(lambda self: self.has_sheet)
    @rule(which=numbers, arm=st.sampled_from(["case", "control", None]))
    def edit_the_sheet(self, which, arm):
        self.arms = self.arms | {self.some(which): arm} if arm else {}
        self.night()

    @rule()
    def change_the_atlas(self):
        self.atlas = {"atlas.tsv": "other.tsv", "other.tsv": "atlas.tsv"}[self.atlas]
        self.night()

    @rule(name=st.sampled_from(USERS_FILES))
    def drop_a_file(self, name):
        self.users_files[name] = f"mine {next(self.counter)}".encode()
        (self.out / name).write_bytes(self.users_files[name])
        self.night()

    @rule(content=numbers, step=st.integers(1, 60))
    def kill_a_run(self, content, step):
        name = f"s{next(self.counter)}"
        self.present[name] = self.put(name, content)
        killed_at(step, "run", self.own_config())
        assert streamfie.read_results(self.out).fitted
        self.night()


def rows_of(store):
    return {name: entry.stored.receipt.rows for name, entry in Store.open(store).entries().items()}


@pytest.fixture
def source(tmp_path):
    streamfie.simulate(
        tmp_path, streamfie.SimulationOptions(samples=N_FILES, cell_types=3, markers=30, depth=10)
    )
    header, *rows = lines(tmp_path / "atlas.tsv")
    write(tmp_path / "other.tsv", [row[:3] + row[5:] + row[3:5] for row in rows], header)
    return tmp_path


@pytest.mark.slow
def test_a_labs_months(source, monkeypatch):
    def list_samples(results, *_):
        """Drawing figures would take most of the time."""
        return Report(
            {"report.html": " ".join(own.sample for own in results.fitted).encode()}, ReportRecord()
        )

    monkeypatch.setattr("streamfie.api.nightly.draw_report", list_samples)
    how = settings(
        max_examples=8,
        stateful_step_count=14,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(lambda: Lab(source), settings=how)
