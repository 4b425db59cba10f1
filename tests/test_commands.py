"""Joint fits, origins and scores through the command line."""

import io

import numpy as np
import polars as pl
import pytest
from helpers import lines, proportions, table, tables_of, write

import streamfie


@pytest.fixture
def fit(cohort, tmp_path, run):
    def fit(*options, out="out", **how):
        return run(
            "fit",
            "--store",
            cohort / "store",
            "--atlas",
            cohort / "atlas.tsv",
            "--out",
            tmp_path / out,
            *options,
            **how,
        )

    return fit


def test_an_unknown_takes_the_place_of_a_missing_type(tmp_path, run):
    run("simulate", "--out", tmp_path, "--samples", 12, "--cell-types", 4, "--markers", 100, "--depth", 60)
    run(
        "ingest",
        "--samples",
        tmp_path / "samples.tsv",
        "--regions",
        tmp_path / "regions.bed",
        "--store",
        tmp_path / "store",
    )
    arguments = (
        "fit",
        "--store",
        tmp_path / "store",
        "--atlas",
        tmp_path / "atlas.tsv",
        "--exclude",
        "type4",
        "--model",
        "reatlas",
    )
    for out in ("a", "b"):
        run(*arguments, "--unknowns", 1, "--out", tmp_path / out)
    assert tables_of(tmp_path / "a") == tables_of(tmp_path / "b")
    truth = [float(row["proportion"]) for row in table(tmp_path / "truth.tsv") if row["cell_type"] == "type4"]
    assert (
        np.corrcoef([shares["unknown1"] for shares in proportions(tmp_path / "a").values()], truth)[0, 1]
        > 0.99
    )


def test_unknowns_are_ordered_by_share(fit, tmp_path):
    fit("--model", "sum-celfie", "--cell-types", "type1,type2", "--unknowns", 3, "--max-rounds", 30)
    means = [
        np.mean([shares[f"unknown{n}"] for shares in proportions(tmp_path / "out").values()])
        for n in (1, 2, 3)
    ]
    assert means == sorted(means, reverse=True)
    fit("--model", "celfie-ish")
    assert not (tmp_path / "out/fitted_atlas.tsv").exists()


def test_a_model_that_does_not_suit_names_those_that_do(fit):
    assert "celfie-ish" in fit("--model", "epistate", status=1).err
    assert "reatlas, celfie, sum-celfie" in fit("--model", "celfie-ish", "--joint", status=1).err
    assert "'type1'" in fit("--cell-types", "Type_1", status=2).err


def test_not_converging_is_said(fit, tmp_path):
    assert "Did not converge" in fit("--model", "celfie-ish", "--max-rounds", 1).err
    assert {row["converged"] for row in table(tmp_path / "out/samples.tsv")} == {"false"}


def test_results_do_not_overwrite_a_sample_sheet(cohort, fit):
    before = (cohort / "samples.tsv").read_bytes()
    assert "samples.tsv" in fit(out=cohort, status=1).err
    assert (cohort / "samples.tsv").read_bytes() == before


def test_origins(cohort, fit, tmp_path, run):
    fit("--model", "celfie-ish")
    reads = pl.read_csv(io.StringIO(run("origin", tmp_path / "out", "sample2").out), separator="\t")
    shares, truth = (
        proportions(tmp_path / "out")["sample2"],
        {row[3]: row[10] for row in lines(cohort / "reads/sample2.epiread.gz")},
    )
    assert len(reads) == float(table(tmp_path / "out/samples.tsv")[1]["fragments"])
    assert {name: reads[name].mean() for name in shares} == pytest.approx(shares, abs=1e-5)
    sure = [
        truth[row["read"]] == name
        for row in reads.iter_rows(named=True)
        for name in shares
        if row[name] > 0.9
    ]
    assert len(sure) > 50 and np.mean(sure) > 0.9


def test_scores(fit, tmp_path, run):
    fit("--model", "celfie-ish")
    estimate, truth = (
        np.array([*proportions(tmp_path / "out")["sample1"].values(), 0]),
        np.array([0.4, 0.3, 0.1, 0.1, 0, 0.1]),
    )
    rows = list(zip(["type1", "type2", "type3", "type4", "type5", "other"], truth, strict=True))
    scores = streamfie.evaluate(
        tmp_path / "out", write(tmp_path / "wide.tsv", rows, ["cell_type", "sample1"])
    )
    worst = np.sqrt((1 + (truth**2).sum()) / 6)
    assert scores.samples[0][1:] == pytest.approx(
        (np.sqrt(np.mean((estimate - truth) ** 2)), worst, np.corrcoef(estimate, truth)[0, 1])
    )
    assert [row[2] for row in scores.cell_types] == pytest.approx(estimate - truth)
    shown = run(
        "evaluate",
        tmp_path / "out",
        "--truth",
        write(tmp_path / "all.tsv", rows, ["cell_type", "proportion"]),
    )
    assert "sample4" in shown.out
