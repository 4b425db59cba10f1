"""The report, group comparisons, and the outputs for other tools."""

import json
import os
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from helpers import lines, proportions, table, write
from playwright.sync_api import sync_playwright

import streamfie
from streamfie.results.folder import ResultsFolder

HOSTILE = "</script><img src=x onerror=alert(1)>$\\frac{"


@pytest.fixture(scope="module")
def results(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    names = [HOSTILE, "=1+1", "s10", "s9"]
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


def test_the_page_in_a_browser(results, need_program):
    need_program("chromium")
    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]
        page, trouble = (
            playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page(),
            [],
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request)
        )
        page.goto((results / "report.html").as_uri())

        def shown():
            return page.locator("#table tbody tr:visible td:first-child").all_text_contents()

        shares = proportions(results)
        assert HOSTILE in shown() and page.locator("u, i, img[src=x]").count() == 0
        assert (
            "<u>gone" in page.locator(".notes").inner_text()
            and "<b>$x^{" in page.locator("#estimates").inner_text()
        )
        for descending in (True, False):
            page.locator("#table th", has_text="type3").click()
            assert shown() == sorted(shares, key=lambda name: shares[name]["type3"], reverse=descending)
        page.fill("#search", "@CONTROL")
        assert sorted(shown()) == ["=1+1", "s9"]
        page.locator("#table td", has_text="s9").click()
        assert f"{max(shares['s9'].values()):.2%}" in page.locator("#estimates > tr").first.inner_text()
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)") and not trouble


def test_tables_for_other_tools(results):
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


def test_a_new_fit_removes_the_old_report(results, tmp_path, run):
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
