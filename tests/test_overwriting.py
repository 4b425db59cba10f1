"""One rule for every command: replace only what streamfie wrote and nobody has changed, and never an input."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from crash import killed_at
from helpers import lines, proportions, tables_of, write

import streamfie
import streamfie.api.fit
import streamfie.api.report
from streamfie.io import owners, publish

pytestmark = pytest.mark.usefixtures("without_figures")

MINE = b"a user's own file\n"
RESULTS = ("proportions.tsv", "samples.tsv", "run.json", "proportions_wide.tsv", "proportions.parquet")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def fit(cohort, tmp_path, run):
    def fit(*more, atlas=cohort / "atlas.tsv", status=0):
        return run(
            "fit", "--store", cohort / "store", "--atlas", atlas, "--out", tmp_path, *more, status=status
        )

    return fit


@pytest.mark.parametrize("name", [*RESULTS, "streamfie_mqc.json"])
@pytest.mark.parametrize("after_a_fit", [False, True])
def test_fit_refuses_before_any_work(fit, tmp_path, monkeypatch, name, after_a_fit):
    if after_a_fit:
        fit()
    with open(tmp_path / name, "ab") as file:
        file.write(MINE)
    before = contents(tmp_path)
    monkeypatch.setattr("streamfie.api.fit.fit_store", None)
    assert name in fit(status=1).err and contents(tmp_path) == before


@pytest.mark.parametrize(
    "name", ["fitted_atlas.tsv", "report.html", "report.json", "figure_depth.svg", "notes.txt"]
)
def test_fit_deletes_only_its_own(fit, run, tmp_path, name):
    fit()
    run("report", tmp_path)
    (tmp_path / name).write_bytes(MINE)
    fit("--model", "nnls")
    assert (tmp_path / name).read_bytes() == MINE
    assert name == "report.json" or not (tmp_path / "figure_composition.svg").exists()
    run("report", tmp_path, status=int(name.startswith(("report", "figure"))))
    assert (tmp_path / name).read_bytes() == MINE


def test_a_file_that_appears_during_a_fit_is_kept(fit, tmp_path, monkeypatch):
    fit_store = streamfie.api.fit.fit_store

    def slowly(*arguments):
        (tmp_path / "proportions_wide.tsv").write_bytes(MINE)
        return fit_store(*arguments)

    monkeypatch.setattr("streamfie.api.fit.fit_store", slowly)
    fit(status=1)
    assert contents(tmp_path) == {tmp_path / "proportions_wide.tsv": MINE}


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_the_input_atlas_is_kept_however_it_is_reached(fit, tmp_path, tmp_path_factory, link):
    joint = ("--model", "sum-celfie", "--joint")
    fit(*joint)
    atlas, other = tmp_path / "fitted_atlas.tsv", tmp_path_factory.mktemp("links") / "atlas.tsv"
    link(atlas, other)
    before = atlas.read_bytes()
    assert "is an input" in fit(*joint, atlas=other, status=1).err
    fit(atlas=other)
    assert atlas.read_bytes() == before


def test_a_copy_of_the_results_is_still_known(fit, run, cohort, tmp_path, tmp_path_factory):
    fit()
    run("report", tmp_path)
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(".")]
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "out")
    run("fit", "--store", cohort / "store", "--atlas", cohort / "atlas.tsv", "--out", copy, "--model", "nnls")
    assert not (copy / "report.html").exists()


def test_results_of_format_1_are_replaced_but_a_users_files_among_them_are_not(run, tmp_path):
    old = shutil.copytree(Path(__file__).parent / "fixtures/version1", tmp_path / "old")
    again = ("fit", "--store", old / "store", "--atlas", old / "atlas.parquet", "--out", old / "results")
    wide = old / "results/proportions_wide.tsv"
    original = wide.read_bytes()
    wide.write_bytes(original + MINE)
    assert wide.name in run(*again, status=1).err
    wide.write_bytes(original)
    (old / "results/report.html").write_bytes(MINE)
    run(*again, status=3)
    assert (old / "results/report.html").read_bytes() == MINE


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")
    options = streamfie.SimulationOptions(
        samples=1, donors=1, cell_types=3, markers=30, genome_wide=True, spacing=500
    )
    streamfie.simulate(folder, options)
    streamfie.build_atlas(
        samples=folder / "references.tsv", regions=folder / "regions.bed", out=folder / "a.parquet"
    )
    return folder


def commands_of(folder):
    """Each command that writes, up to its output; and the name of a file that it writes below that, if a folder."""
    atlas, sheet = folder / "a.parquet", ("--samples", folder / "references.tsv")
    return {
        "build": (("atlas", "build", *sheet, "--regions", atlas, "--out"), ""),
        "subset": (("atlas", "subset", atlas, "--exclude", "type1", "--out"), ""),
        "merge": (("atlas", "merge", atlas, "--group", "both=type1,type2", "--out"), ""),
        "import": (("atlas", "import", folder / "atlas.tsv", "--out"), ""),
        "convert": (
            ("atlas", "convert", atlas, "--to", "cpg_indices", "--cpgs", folder / "cpgs.bed", "--out"),
            "",
        ),
        "figure": (("atlas", "summary", atlas, "--figure"), ""),
        "export": (("atlas", "export", atlas, "--out"), "counts.tsv"),
        "markers": (("atlas", "markers", *sheet, "--cpgs", folder / "cpgs.bed", "--out"), "summed.tsv"),
        "simulate": (("simulate", "--markers", 10, "--out"), "cpgs.bed"),
        "reads": (("simulate", "--markers", 10, "--out"), "reads/sample1.epiread.gz"),
        "mix": (("mix", *sheet, "--regions", atlas, "--mixtures", 1, "--out"), "truth.tsv"),
    }


@pytest.mark.parametrize("command", commands_of(Path()))
def test_every_command_replaces_its_own_files_and_no_others(references, tmp_path, run, command):
    arguments, name = commands_of(references)[command]
    out = tmp_path / "out.svg"
    file = out / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(MINE)
    assert file.name in run(*arguments, out, status=1).err and contents(tmp_path) == {file: MINE}
    file.unlink()
    run(*arguments, out)
    run(*arguments, out)
    file.write_bytes(file.read_bytes() + MINE)
    before = contents(tmp_path)
    assert file.name in run(*arguments, out, status=1).err and contents(tmp_path) == before


def test_an_atlas_that_a_user_has_edited_is_kept(references, tmp_path, run):
    original = pq.ParquetFile(references / "a.parquet")
    with pq.ParquetWriter(tmp_path / "b.parquet", original.schema_arrow) as writer:
        for part in range(original.num_row_groups):
            writer.write_table(original.read_row_group(part).slice(1))
    assert streamfie.read_atlas(tmp_path / "b.parquet").counts
    run(*commands_of(references)["subset"][0], tmp_path / "b.parquet", status=1)


@pytest.mark.parametrize("command", ["build", "subset", "merge", "convert"])
def test_an_atlas_is_not_written_over_its_own_input(references, tmp_path, run, command):
    (tmp_path / "alias").symlink_to(references)
    assert (
        "is an input" in run(*commands_of(references)[command][0], tmp_path / "alias/a.parquet", status=1).err
    )


def test_one_commands_files_are_not_anothers(references, tmp_path, run, fit):
    run("atlas", "export", references / "a.parquet", "--out", tmp_path)
    assert "is an input" in run("atlas", "export", tmp_path / "counts.tsv", "--out", tmp_path, status=1).err
    run("simulate", "--markers", 10, "--out", tmp_path)
    assert "samples.tsv" in fit(status=1).err


def refuse(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("lacking", ["fcntl.flock", "os.symlink", "os.link"])
def test_plain_file_systems(fit, run, tmp_path, monkeypatch, lacking):
    monkeypatch.setattr(lacking, refuse)
    fit("--model", "nnls")
    run("report", tmp_path)
    fit()
    assert len(streamfie.read_results(tmp_path).fitted) == 4 and not (tmp_path / "report.html").exists()
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(".")]


def test_without_links_a_killed_run_is_read_whole_and_then_finished(fit, run, tmp_path, monkeypatch):
    fit("--model", "nnls")
    with monkeypatch.context() as killed:
        killed.setattr("os.symlink", refuse)
        killed.setattr(publish, "_settle", lambda _: None)
        fit("--model", "celfie")
    assert streamfie.read_results(tmp_path).run.model == "celfie"
    before = tables_of(tmp_path)
    run("report", tmp_path)
    assert tables_of(tmp_path) != before and streamfie.read_results(tmp_path).run.model == "celfie"


def test_a_lock_excludes_others_and_does_not_outlive_its_holder(tmp_path, monkeypatch):
    hold = "import sys, time, streamfie.io.owners as o\nwith o.locked(sys.argv[1]): print(flush=True); time.sleep(60)"
    monkeypatch.setattr(owners, "LONGEST_WAIT", 0.3)
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path], stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(streamfie.StreamfieError, match="busy"), owners.locked(str(tmp_path)):
            pass
        holder.kill()
    elsewhere = tmp_path / f"{owners.LOCK}another-1-machine"
    elsewhere.touch()
    os.utime(elsewhere, (time.time() - 61,) * 2)
    with owners.locked(str(tmp_path)):
        assert len(list(tmp_path.iterdir())) == 1
    assert not list(tmp_path.iterdir())


def test_a_killed_build_is_cleaned_up_by_the_next(references, tmp_path, run):
    arguments = [*commands_of(references)["build"][0], tmp_path / "b.parquet"]
    killed = killed_at(3, *arguments)
    assert killed == -signal.SIGKILL and list(tmp_path.glob(".references-*"))
    run(*arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["b.parquet"]


def test_a_page_is_published_only_for_its_own_tables(site, run, monkeypatch):
    site.receive(1, 2)
    run("run", site.config)
    store = site.folder / "store"
    draw, raced = streamfie.api.report.draw_report, []

    def slowly(*arguments):
        if not raced:
            raced.append(run("store", "remove", store, "sample2"))
            for _ in range(2):  # the first still names it as removed
                run("fit", "--store", store, "--atlas", site.cohort / "atlas.tsv", "--out", site.out)
        return draw(*arguments)

    monkeypatch.setattr("streamfie.api.report.draw_report", slowly)
    run("report", site.out)
    assert b"sample1" in (site.out / "report.html").read_bytes()
    assert not any(b"sample2" in content for content in contents(site.out).values())


def test_a_slow_fit_does_not_bring_a_withdrawn_sample_back(site, run, monkeypatch):
    site.receive(1, 2)
    fit_store = streamfie.api.fit.fit_store

    def slowly(*arguments):
        results = fit_store(*arguments)
        run("store", "remove", site.folder / "store", "sample2")
        return results

    monkeypatch.setattr("streamfie.api.fit.fit_store", slowly)
    assert "sample2 left the store" in run("run", site.config, status=1).err and not contents(site.out)


def test_a_report_remembers_its_columns_and_grouping_but_not_a_withdrawn_sample(site, run):
    site.receive(1, 2, 3, 4)
    run("run", site.config)
    rows = [(f"sample{n}", "ab"[n % 2], "cd"[n > 2]) for n in (1, 2, 3, 4)]
    sheet = write(site.folder / "arms.tsv", rows, ["sample", "site", "arm"])
    run("report", site.out, "--samples", sheet, "--group-by", "arm")
    sheet.unlink()
    fit = ("fit", "--store", site.folder / "store", "--atlas", site.cohort / "atlas.tsv", "--out", site.out)
    for model in ((), ("--model", "nnls")):
        run(*fit, *model)
        run("report", site.out)
        assert {row[0] for row in lines(site.out / "comparison.tsv")[1:]} == {"arm"}
    run("store", "remove", site.folder / "store", "sample4")
    run(*fit)
    assert "sample4" not in (site.out / "report.json").read_text() and len(proportions(site.out)) == 3
    assert "c: 2, d: 1" in run("report", site.out).err
