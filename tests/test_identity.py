"""Samples, estimates and names are known by their content, and one bad sample costs only itself."""

import gzip
import json
import os
import shutil
import subprocess
import sys

import polars as pl
import pytest
from helpers import epiread, indexed, lines, proportions, stored, table, tables_of, write

import streamfie
import streamfie.readers.scan
from streamfie.readers.cohort import read_sheet
from streamfie.readers.sheet import Sheet
from streamfie.store import Store

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture
def ingest(cohort, tmp_path, run):
    def ingest(*inputs, regions=cohort / "regions.bed", status=0):
        return run("ingest", *inputs, "--regions", regions, "--store", tmp_path / "store", status=status)

    return ingest


@pytest.fixture
def fit(cohort, tmp_path, run):
    def fit(*more, status=0):
        usual = ("--store", tmp_path / "store", "--atlas", cohort / "atlas.tsv", "--out", tmp_path / "out")
        return run("fit", *usual, *more, status=status)

    return fit


@pytest.fixture
def place(cohort, tmp_path):
    """Copy a sample's reads, as if they had arrived long ago."""

    def place(number, name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        os.utime(shutil.copy(cohort / f"reads/sample{number}.epiread.gz", tmp_path / name), (0, 0))
        return tmp_path / name

    return place


def test_another_file_of_the_same_name_is_refused_and_a_moved_one_is_known(ingest, place, run, tmp_path):
    first = place(1, "day1/s.epiread.gz")
    ingest(first)
    before = stored(tmp_path / "store")
    (tmp_path / "day1").rename(tmp_path / "archive")
    said = ingest(place(2, "day2/s.epiread.gz"), place(3, "day2/t.epiread.gz"), status=3).err
    assert "store remove" in said and stored(tmp_path / "store", "s") == before
    assert not Store.open(tmp_path / "store").entries()["s"].record.failure
    assert "1 unchanged" in ingest(tmp_path / "archive/s.epiread.gz").err
    os.utime(shutil.move(tmp_path / "archive/s.epiread.gz", first.parent.parent / "s.epiread.gz"))
    assert "1 read" in ingest(tmp_path / "s.epiread.gz").err
    run("store", "remove", tmp_path / "store", "s")
    ingest(tmp_path / "day2/s.epiread.gz")
    assert stored(tmp_path / "store", "s") != before


@pytest.mark.parametrize("second", ["site/in/s.epiread.gz", "site/in/day2/s.epiread.gz"])
def test_a_watched_folder_does_not_replace_an_archived_sample(site, place, run, second):
    site.config.write_text(site.config.read_text().replace("in/*", "in/**"))
    site.receive(3)
    first = place(1, "site/in/s.epiread.gz")
    run("run", site.config)
    before = stored(site.folder / "store", "s")
    first.unlink()
    run("run", site.config)
    place(2, second)
    assert "store remove" in run("run", site.config, "--dry-run").out
    for _ in range(2):
        run("run", site.config, status=3)
        assert "store remove" in table(site.out / "samples.tsv")[0]["message"]
    assert stored(site.folder / "store", "s") == before and list(proportions(site.out)) == ["sample3"]


def test_two_watched_files_of_one_name_cost_only_that_sample(site, place, run):
    site.receive(1, 2)
    place(3, "site/in/sample1.bed.gz")
    run("run", site.config, status=3)
    assert list(proportions(site.out)) == ["sample2"] and (site.out / "report.html").exists()


def test_a_sheet_replaces_its_own_samples_but_not_another_sheets(ingest, place, tmp_path):
    def sheet(name, number, patient):
        path = place(number, f"{number}.epiread.gz")
        return "--samples", write(tmp_path / name, [("s", path, patient)], ["sample", "path", "patient"])

    ingest(place(3, "s.epiread.gz"))
    ingest(*sheet("may.tsv", 1, "a"))
    assert "store remove" in ingest(*sheet("june.tsv", 2, "b"), status=1).err
    (tmp_path / "1.epiread.gz").unlink()
    assert "store remove" in ingest(*sheet("june.tsv", 2, "a"), status=1).err
    assert "Reading s again, since the files changed" in ingest(*sheet("may.tsv", 2, "a")).err


def test_other_regions_leave_no_stored_sample_unusable(site, cohort, run):
    site.receive(1, 2)
    run("run", site.config)
    before, usual = tables_of(site.out), site.config.read_text()
    fewer = write(site.folder / "fewer.bed", lines(cohort / "regions.bed")[:-5])
    changed = usual.replace(str(cohort / "regions.bed"), str(fewer))
    site.config.write_text(changed.replace("in/*", "in/sample1*"))
    for more in ((), ("--dry-run",)):
        assert "(sample2)" in run("run", site.config, *more, status=1).err
    write(
        site.folder / "s.tsv",
        [("sample1", "in/sample1.epiread.gz"), ("sample2", "gone.gz")],
        ["sample", "path"],
    )
    site.config.write_text(changed.replace('watch = "in/*"', 'samples = "s.tsv"'))
    assert "(sample2)" in run("run", site.config, status=1).err
    site.config.write_text(usual)
    run("run", site.config)
    assert tables_of(site.out) == before and not site.changes["fitted"]
    site.config.write_text(changed)
    assert "sample1, sample2 again, since the regions changed" in run("run", site.config, "--quiet").err


@pytest.mark.parametrize("column", ["patient", "Plane", "rerun_reason"])
def test_two_patients_are_not_pooled(ingest, site, place, run, tmp_path, column):
    rows = [(name, place(n, f"{n}.epiread.gz"), n, f"p{n}") for n, name in enumerate("sst", 1)]
    sheet = write(tmp_path / "sheet.tsv", rows, ["sample", "path", "lane", column])
    assert f"line 3: 's' needs one {column}" in ingest("--samples", sheet, status=1).err
    site.config.write_text(site.config.read_text().replace('watch = "in/*"', f'samples = "{sheet}"'))
    run("run", site.config, status=3)
    assert list(proportions(site.out)) == ["t"] and column in table(site.out / "samples.tsv")[0]["message"]
    assert column in run("report", site.out, "--samples", sheet, status=1).err


@pytest.mark.parametrize("column", ["lane", "Run ID", "flow cell", "FlowCell", "sequencingRun", "lane_date"])
def test_lanes_may_differ_in_what_describes_them(ingest, place, tmp_path, column):
    rows = [("s", place(n, f"{n}.epiread.gz"), n, "p1" * (n == 2)) for n in (1, 2)]
    ingest("--samples", write(tmp_path / "sheet.tsv", rows, ["sample", "path", column, "patient"]))
    assert Store.open(tmp_path / "store").entries()["s"].record.metadata == {column: "1; 2", "patient": "p1"}


@pytest.mark.parametrize("again", ["ZOË", "Zoe\u0308", "n/a"])
def test_lanes_may_spell_a_value_differently(tmp_path, again):
    sheet = write(
        tmp_path / "sheet.tsv", [("s", "a", "Zoë"), ("s", "b", again)], ["sample", "path", "patient"]
    )
    assert read_sheet(Sheet.of(sheet))[0].metadata == {"patient": "Zoë"}


@pytest.mark.parametrize("duplicate", [shutil.copy, os.link, os.symlink])
def test_a_copy_is_no_second_lane_and_is_flagged_as_a_second_sample(
    ingest, fit, place, run, tmp_path, duplicate
):
    first, second = place(1, "a.epiread.gz"), tmp_path / "b.epiread.gz"
    duplicate(first, second)
    sheet = write(tmp_path / "sheet.tsv", [("s", first), ("s", second)], ["sample", "path"])
    assert "double" in ingest("--samples", sheet, status=1).err
    ingest(first, place(2, "c.epiread.gz"))
    fit()
    ingest(second)
    fit()
    flags = [row["flags"] for row in table(tmp_path / "out/samples.tsv")]
    assert flags == ["duplicate: it holds the same data as b", "duplicate: it holds the same data as a", ""]
    run("store", "remove", tmp_path / "store", "b")
    fit()
    assert not any(row["flags"] for row in table(tmp_path / "out/samples.tsv"))


def test_fits_follow_the_stored_rows(ingest, fit, cohort, tmp_path):
    rows, path = lines(cohort / "reads/sample1.epiread.gz"), tmp_path / "s.epiread"

    def changes_after_ingest(seconds):
        os.utime(write(path, rows), (seconds, seconds))
        ingest(path)
        fit()
        return json.loads((tmp_path / "out/run.json").read_text())["changes"]

    changes_after_ingest(0)
    assert not changes_after_ingest(1)["fitted"]
    for row in rows[len(rows) // 2 :][:2000]:  # away from the ends, and of the same size
        row[7] = row[7].replace("C", "T")
    shutil.rmtree(tmp_path / "store")
    assert "s" in changes_after_ingest(1)["moved"]


def test_a_joint_fit_does_not_repeat_a_mended_failure(ingest, fit, place, tmp_path):
    ingest(*(place(n, f"s{n}.epiread.gz") for n in (1, 2, 3)))
    (data,) = tmp_path.glob("store/fragments/s2*")
    sound = data.read_bytes()
    data.write_bytes(sound[:1000] + bytes(10) + sound[1010:])
    fit("--joint", "--model", "sum-celfie", status=3)
    data.write_bytes(sound)
    fit("--joint", "--model", "sum-celfie")
    assert len(proportions(tmp_path / "out")) == 3


def test_names_and_columns_stay_distinct(ingest, fit, place, run, tmp_path):
    names = ["https://lims/view?id=1", "https://lims/view?id=2", "=x", "'=x"]
    columns = ["link", "batch", "Batch", "cell_type", "sheet_cell_type"]
    rows = [
        (name, place(n, f"{n}.epiread.gz"), f"https://me@lims/?id={n}", n % 2, n > 2, "a", "b")
        for n, name in enumerate(names, 1)
    ]
    ingest("--samples", write(tmp_path / "sheet.tsv", rows, ["sample", "path", *columns]))
    fit()
    assert set(proportions(tmp_path / "out")) == set(names)
    assert len({row["sample"] for row in table(tmp_path / "out/proportions_wide.tsv")}) == 4
    first = pl.read_parquet(tmp_path / "out/proportions.parquet").filter(sample=names[0]).row(0, named=True)
    assert list(first.values())[-5:] == ["https://me@lims/?id=1", 1, "False", "a", "b"]
    assert streamfie.read_results(tmp_path / "out").run.metadata[names[1]]["link"] == "https://me@lims/?id=2"
    for column in ("batch", "Batch"):
        run("report", tmp_path / "out", "--group-by", column)
        assert lines(tmp_path / "out/comparison.tsv")[1][0] == column
    assert "'batch', 'Batch'" in run("report", tmp_path / "out", "--group-by", "BATCH", status=2).err


def test_one_count_file_fails_alone_under_a_table_of_u_fractions(loyfer, tmp_path, run):
    folder, store = loyfer[0], shutil.copytree(loyfer[1], tmp_path / "store")
    copy = shutil.copy(folder / "mixture.epiread.gz", tmp_path / "counts.epiread.gz")
    run("ingest", copy, "--as-counts", "--regions", folder / "regions.bed", "--store", store)
    run("fit", "--store", store, "--atlas", folder / "U_atlas.txt", "--out", tmp_path / "out", status=3)
    assert [row["status"] for row in table(tmp_path / "out/samples.tsv")] == ["failed", "ok"]


@pytest.mark.parametrize("more", ['[report]\ngroup_by = "arm"', ""])
def test_a_group_of_one_costs_only_its_comparison(site, run, more):
    site.receive(1, 2, 3)
    rows = [(f"s{n}", f"in/sample{n}.epiread.gz", "case" if n == 1 else "control") for n in (1, 2, 3)]
    write(site.folder / "s.tsv", rows, ["sample", "path", "arm"])
    site.config.write_text(site.config.read_text().replace('watch = "in/*"', 'samples = "s.tsv"') + more)
    run("run", site.config)
    page = (site.out / "report.html").read_text()
    assert "comparison by arm is left out" in page and "case: 1, control: 2" in page


def test_a_truncated_kernel_cache_is_a_miss(tmp_path):
    code = "import numpy as np; from streamfie.kernels.markers import count_methylated as f; o = np.zeros(1, int);"
    command = [
        sys.executable,
        "-c",
        code + "f(np.array([0, 2]), np.array([67, 84], np.uint8), o); assert o[0] == 1",
    ]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(command, env=environment, check=True)
    for suffix, kept in (("nbi", 0), ("nbi", 0.5), ("nbc", 0.5)):
        (path,) = tmp_path.rglob(f"*.{suffix}")
        os.truncate(path, int(kept * path.stat().st_size))
        subprocess.run(command, env=environment, check=True)


def test_cleaning_passes_over_a_file_that_vanishes(ingest, place, run, tmp_path, monkeypatch):
    ingest(place(1, "s.epiread.gz"))
    monkeypatch.setattr(Store, "leftovers", lambda _: [str(tmp_path / "store/.gone.partial")])
    assert "Deleted 0" in run("store", "clean", tmp_path / "store", "--older-than", 0).err


@pytest.mark.parametrize("save", [write, indexed])
def test_too_many_contigs_are_refused_in_a_few_steps(ingest, tmp_path, monkeypatch, save):
    add, steps = streamfie.readers.scan.Contigs.add, []
    monkeypatch.setattr("streamfie.readers.scan.Contigs.add", lambda *given: steps.append(1) or add(*given))
    path = save(tmp_path / "s.epiread", [epiread(f"t{n}", [10, 20], "CT") for n in range(210_000)])
    assert "over 200,000 contigs" in ingest(path, status=1).err and len(steps) < 2000


def test_an_index_that_inflates_without_end(ingest, place, tmp_path, monkeypatch):
    monkeypatch.setattr("streamfie.readers.index.MAX_INDEX_BYTES", 1 << 20)
    path = place(1, "s.epiread.gz")
    (tmp_path / "s.epiread.gz.tbi").write_bytes(gzip.compress(b"TBI\1" + bytes(20 << 20)))
    assert "the index inflates to over 1 MiB" in ingest(path, status=1).err
