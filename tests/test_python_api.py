"""What the Python API adds to the command line: frames in, and frames out."""

import os

import polars as pl
import pytest
from helpers import tables_of

import streamfie
from streamfie.engine import cluster
from streamfie.results.frames import typed

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture
def sheet(cohort):
    return pl.DataFrame(
        {
            "Sample": ["a", "b", "c", "d"],
            "path": [str(cohort / f"reads/sample{number}.epiread.gz") for number in (1, 2, 3, 4)],
            "age": [31, 45, None, 60],
            "weight": [70.5, 80.0, 1e-7, float("nan")],
            "patient": ["007", "008", "009", "010"],
        }
    )


@pytest.fixture
def results(cohort, sheet, tmp_path):
    streamfie.ingest(samples=sheet, regions=cohort / "regions.bed", store=tmp_path / "store")
    return streamfie.fit(store=tmp_path / "store", atlas=cohort / "atlas.tsv")


def test_dir_lists_the_api_and_nothing_else():
    assert {"fit", "ingest", "Results", "FitOptions", "InputError"} <= set(dir(streamfie))
    assert all(hasattr(streamfie, name) for name in dir(streamfie))
    assert not {"import_module", "errors", "Any"} & set(dir(streamfie))


def test_a_frame_is_a_sheet_and_its_numbers_stay_numbers(results):
    described = results.proportions.unique("sample", maintain_order=True).select("age", "weight", "patient")
    assert described.dtypes == [pl.Int64, pl.Float64, pl.String]
    assert described.rows() == [(31, 70.5, "007"), (45, 80.0, "008"), (None, 1e-7, "009"), (60, None, "010")]


@pytest.mark.parametrize(
    "cells", [["1", "x"], ["12345678901234567890"], ["12E3"], ["1,5"], ["", "NA"], ["inf"]]
)
def test_identifiers_stay_text(cells):
    assert typed(cells) == (str, cells)


def test_a_bad_frame_is_named(cohort, sheet, tmp_path):
    def ingest(samples):
        streamfie.ingest(samples=samples, regions=cohort / "regions.bed", store=tmp_path / "store")

    with pytest.raises(streamfie.InputError, match="has no column 'path'"):
        ingest(sheet.drop("path"))
    with pytest.raises(streamfie.InputError, match="the data frame, row 2: the sample is empty"):
        ingest(sheet.with_columns(Sample=pl.Series(["a", None, "c", "d"])))
    with pytest.raises(streamfie.UsageError, match="a path or a data frame"):
        ingest([1, 2])


def test_a_second_frame_cannot_replace_another_patient(cohort, sheet, results, tmp_path):
    other = sheet[1].with_columns(Sample=pl.lit("a"))
    done = streamfie.ingest(samples=other, regions=cohort / "regions.bed", store=tmp_path / "store")
    assert done.refused == ["a"]


def test_report_takes_results(cohort, results, tmp_path):
    with pytest.raises(streamfie.UsageError, match="out="):
        streamfie.report(results)
    arms = pl.DataFrame({"sample": ["a", "b", "c", "d"], "arm": ["x", "x", "y", "y"]})
    streamfie.report(results, streamfie.ReportOptions(samples=arms, group_by="arm"), out=tmp_path / "first")
    assert "Differences by arm" in (tmp_path / "first/report.html").read_text()

    def fit(**options):
        how = streamfie.FitOptions(**options)
        return streamfie.fit(
            store=tmp_path / "store", atlas=cohort / "atlas.tsv", out=tmp_path / "second", options=how
        )

    published = fit()
    assert streamfie.report(published) == str(tmp_path / "second/report.html")
    assert tables_of(tmp_path / "first") == tables_of(tmp_path / "second")
    fit(model="nnls")
    with pytest.raises(streamfie.InputError, match="no longer holds these results"):
        streamfie.report(published)


@pytest.mark.parametrize("look", [streamfie.origin, streamfie.residuals])
def test_origins_and_residuals_as_frames(results, look):
    header, *rows = (line.split("\t") for line in b"".join(look(results, "a")).decode().splitlines())
    frame = look(results, "a", frame=True)
    assert frame.columns == header and frame["contig"].dtype == pl.String and frame["start"].dtype == pl.Int64
    assert frame[header[-1]].to_list() == [float(row[-1]) for row in rows]


def test_only_our_own_workers_get_allocator_settings():
    before = os.environ.get("MALLOC_MMAP_THRESHOLD_")
    with cluster.connect(streamfie.Compute(processes=True, workers=1)) as workers:
        assert dict(workers.each(os.getenv, ["MALLOC_MMAP_THRESHOLD_"])) == {
            "MALLOC_MMAP_THRESHOLD_": "33554432"
        }
    assert os.environ.get("MALLOC_MMAP_THRESHOLD_") == before
