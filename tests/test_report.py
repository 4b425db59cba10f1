"""The report, group comparisons, and the outputs for other tools."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from helpers import lines, proportions, table, write
from hypothesis import given
from hypothesis import strategies as st

import streamfie
from streamfie.models import MODELS
from streamfie.results.folder import ResultsFolder
from streamfie.results.report.labels import Palette, short


def test_tables_for_other_tools(odd_results):
    results = odd_results
    wide = {row["sample"]: row for row in table(results / "proportions_wide.tsv")}
    assert (
        wide["'=1+1"]["arm"] == "'@control"
        and float(wide["s9"]["type1"]) == proportions(results)["s9"]["type1"]
    )
    frame = pl.read_parquet(results / "proportions.parquet")
    assert frame.equals(streamfie.read_results(results).proportions)
    assert frame.filter(sample="=1+1", cell_type="type1").select("proportion", "arm").row(0) == (
        proportions(results)["=1+1"]["type1"],
        "@control",
    )
    for name in ("composition", "depth", "estimates", "groups1"):
        assert (results / f"figure_{name}.pdf").read_bytes().startswith(b"%PDF") and (
            results / f"figure_{name}.svg"
        ).exists()


def test_multiqc_reads_our_file(cohort, tmp_path, need_program):
    need_program("multiqc")
    streamfie.fit(store=cohort / "store", atlas=cohort / "atlas.tsv", out=tmp_path / "out")
    subprocess.run(
        ["multiqc", "--no-version-check", "--no-ai", "--strict", "--quiet", "out"], cwd=tmp_path, check=True
    )
    parsed = json.loads((tmp_path / "multiqc_data/multiqc_data.json").read_text())["report_saved_raw_data"]
    assert next(iter(parsed.values())) == proportions(tmp_path / "out")


def test_a_new_fit_removes_the_old_report(odd_results, tmp_path, run):
    results = odd_results
    out = shutil.copytree(results, tmp_path / "out")
    assert "'arm'" in run("report", out, "--group-by", "arn", status=2).err
    (out / "mine.svg").touch()
    run(
        "fit",
        "--store",
        results.parent / "store",
        "--atlas",
        results.parent / "atlas.tsv",
        "--out",
        out,
        "--model",
        "lstsq",
        status=3,
    )
    assert [name for name in os.listdir(out) if name.endswith((".svg", ".html"))] == ["mine.svg"]
    run("report", out)


@pytest.mark.parametrize("model", [(), ("--model", "celfie", "--unknowns", 1)])
def test_placenta_comes_first_in_pregnancy(plasma, tmp_path, run, model):
    run("fit", "--store", plasma[1], "--atlas", plasma[0], "--out", tmp_path / "out", *model)
    rows = [(name, "no" if name.startswith("non") else "yes") for name in proportions(tmp_path / "out")]
    run("report", tmp_path / "out", "--samples", write(tmp_path / "s.tsv", rows, ["sample", "pregnant"]))
    first = table(tmp_path / "out/comparison.tsv")[0]
    assert (first["cell_type"], first["highest_in"]) == ("placenta", "yes") and float(first["q_value"]) < 0.05
    assert (tmp_path / "out/figure_unknowns.svg").exists() == bool(model)


def test_many_samples_and_none(tmp_path):
    random = np.random.default_rng(0)
    rates, depth = random.random((200, 6)), np.full(200, 30)
    counts = {
        f"s{n}": (random.binomial(depth, rates @ random.dirichlet(np.ones(6))), depth) for n in range(40)
    }
    atlas = {
        "atlas_methylated": 50 * rates,
        "atlas_depth": np.full(rates.shape, 50),
        "cell_types": list("abcdef"),
    }
    for samples, words in (
        (counts, "40 samples, clustered"),
        ({"empty": (depth * 0, depth * 0)}, "no calls"),
    ):
        ResultsFolder(str(tmp_path), ()).publish_fit(
            streamfie.fit_arrays(**atlas, counts=samples), None, lambda: None
        )
        streamfie.report(tmp_path)
        assert any(words in path.read_text() for path in (*tmp_path.glob("*.svg"), tmp_path / "report.html"))


def test_arrays_give_what_files_do(cohort, tmp_path):
    atlas, rows = streamfie.read_atlas(cohort / "atlas.tsv"), lines(cohort / "reads/sample1.epiread.gz")
    markers = np.array([[int(cell) for cell in row[1:3]] for row in lines(cohort / "regions.bed")[:225]])
    sites = atlas.counts.loci.start[atlas.counts.loci.contig == 0]
    columns, rows = (
        {site: column for column, site in enumerate(sites.tolist())},
        [row for row in rows if row[0] == "chr1"],
    )
    matrix = np.full((len(rows), len(sites)), np.nan)
    for number, row in enumerate(rows):
        for site, call in zip(map(int, row[6].split(",")), row[7], strict=True):
            if site in columns and call != ".":
                matrix[number, columns[site]] = call == "C"
    given = {
        "atlas_methylated": atlas.counts.methylated[: len(sites)],
        "atlas_depth": atlas.counts.depth[: len(sites)],
        "cell_types": atlas.cell_types,
    }
    options = streamfie.FitOptions(model="celfie-ish")
    ours = streamfie.fit_arrays(
        **given, reads={"a": matrix}, markers=np.searchsorted(markers[:, 1], sites), options=options
    )
    streamfie.ingest(
        write(tmp_path / "a.epiread", rows), regions=cohort / "regions.bed", store=tmp_path / "store"
    )
    theirs = streamfie.fit(store=tmp_path / "store", atlas=atlas, options=options)
    assert ours.proportions["proportion"].to_list() == pytest.approx(
        theirs.proportions["proportion"].to_list(), abs=1e-8
    )
    with pytest.raises(streamfie.InputError, match="1, 0 and NaN"):
        streamfie.fit_arrays(**given, reads={"a": 2 * matrix})


def test_a_report_lasts_until_the_results_change(cohort, run, tmp_path):
    fit = ("fit", "--store", cohort / "store", "--atlas", cohort / "atlas.tsv", "--out", tmp_path / "out")
    write(tmp_path / "sheet.tsv", [("sample1", "a"), ("Sample 2", "b")], ["sample", "arm"])
    run(*fit)
    assert "no row for 3 of the 4" in run("report", tmp_path / "out", "--samples", tmp_path / "sheet.tsv").err
    run(*fit)
    assert (tmp_path / "out/report.html").exists()
    run(*fit, "--model", "nnls")
    assert not (tmp_path / "out/report.html").exists()
    write(tmp_path / "truth.tsv", [("type1", 0.5), ("Type 2", 0.5)], ["cell_type", "proportion"])
    assert "Type 2" in run("evaluate", tmp_path / "out", "--truth", tmp_path / "truth.tsv").err


def test_a_dry_run_checks_the_column_to_compare(cohort, run, tmp_path):
    write(
        tmp_path / "sheet.tsv", [("a", cohort / "reads/sample1.epiread.gz", "x")], ["sample", "path", "arm"]
    )
    (tmp_path / "run.toml").write_text(
        f'samples = "sheet.tsv"\natlas = "{cohort}/atlas.tsv"\nstore = "store"\nout = "out"\n[report]\ngroup_by = ["amr"]'
    )
    assert "amr" in run("run", tmp_path / "run.toml", "--dry-run", status=2).err


def methods_of(folder):
    streamfie.report(folder)
    return re.search(r"<h2>Methods</h2>\s*<p>(.*?)</p>", (folder / "report.html").read_text())[1]


@pytest.mark.usefixtures("without_figures")
def test_the_methods_say_what_was_done(cohort, tmp_path, run):
    fit = ("fit", "--store", cohort / "store", "--atlas", cohort / "atlas.tsv", "--out", tmp_path / "out")
    run(*fit, "--group", "both=type1,type2")
    sheet = write(tmp_path / "s.tsv", [(f"sample{n}", "ab"[n % 2]) for n in range(1, 5)], ["sample", "arm"])
    run("report", tmp_path / "out", "--samples", sheet)
    said = methods_of(tmp_path / "out")
    test = table(tmp_path / "out/comparison.tsv")[0]["test"]
    for words in (
        "from reads",
        "5 cell types of the atlas atlas.tsv",
        "fragment-states",
        "new donor",
        "both",
        test,
    ):
        assert words in said
    assert "marker-rates" not in said and "controls" not in said
    run(*fit, "--model", "nnls")
    said = methods_of(tmp_path / "out")
    assert "nnls" in said and "interval" not in said and "both" not in said


@given(st.lists(st.text("ab_", max_size=6), min_size=2, max_size=8), st.integers(0, 40), st.integers(0, 40))
def test_names_that_differ_keep_labels_that_differ(middles, before, after):
    names = [f"{'x' * before}{middle}{'y' * after}" for middle in middles]
    assert len(set(short(names, 22))) == len(set(names))


def test_no_two_cell_types_look_alike():
    names = [f"type{number}" for number in range(40)]
    shares = np.random.default_rng(0).dirichlet(np.full(40, 0.2), 1)
    palette = Palette.of(shares, names)
    assert len({str(palette.fill(name)) for name in names}) == len(names)
    assert len({palette.fill(names[column])["facecolor"] for column in np.argsort(-shares[0])[:8]}) == 8


def test_the_help_lists_the_models(run):
    listed = re.findall(r"\n +([a-z1-]+)( \*)?  ", run("fit", "--help").out.partition("Models, ")[2])
    assert {name: bool(star) for name, star in listed} == {
        name: own.needs_reads for name, own in MODELS.items()
    }
