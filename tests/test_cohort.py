"""Group comparisons, courses over time and genome equivalents."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import table, write
from scipy import stats

import streamfie
from streamfie import ReportOptions
from streamfie.engine.outcome import Estimate
from streamfie.results.cohort.columns import Column


@pytest.fixture(scope="module")
def analyse(cohort):
    """Analyse made-up estimates, with these columns beside them."""
    real = streamfie.fit(store=cohort / "store", atlas=cohort / "atlas.tsv")

    def analyse(shares, columns, error=0.01, **options):
        shares = np.reshape(shares, (len(shares), -1)).astype(float)
        width = shares.shape[1]
        estimates = [
            Estimate(
                f"s{number}",
                proportion=tuple(own),
                ci_low=tuple(own / 2),
                ci_high=tuple(own * 2),
                detected=(True,) * width,
                detection_limit=(0.0,) * width,
                sampling_error=(error,) * width,
            )
            for number, own in enumerate(shares)
        ]
        metadata = {
            f"s{n}": {name: str(cells[n]) for name, cells in columns.items()} for n in range(len(shares))
        }
        run = replace(real.run, cell_types=[f"t{number}" for number in range(width)], metadata=metadata)
        results = streamfie.Results(run, [*estimates, Estimate.failed("lost", "no reads")])
        return streamfie.compare(results, ReportOptions(**options))

    return analyse


def first(cohort):
    return cohort.comparison.row(0, named=True)


def test_plain_rank_tests(analyse):
    shares = np.column_stack([np.arange(12.0), np.zeros(12), np.random.default_rng(0).random(12)])
    rising, other, flat = analyse(shares, {"age": [*range(20, 31), ""]}).comparison.to_dicts()
    assert (rising["highest_in"], rising["effect_size"], rising["difference"]) == ("above 25", 1, 5.5)
    assert (rising["p_value"], rising["q_value"], flat["p_value"]) == pytest.approx((2 / 462, 6 / 462, 1))
    assert (rising["samples"], rising["left_out"]) == (11, 2)
    assert other["effect_size"] == pytest.approx(abs(np.sign(shares[:6, 2, None] - shares[6:11, 2]).mean()))
    three = first(analyse(shares, {"arm": "aaaabbbbcccc"}))
    assert (three["highest_in"], three["p_value"]) == ("c", stats.kruskal(*np.split(shares[:, 0], 3)).pvalue)


@pytest.mark.parametrize(
    ("name", "cells", "groups"),
    [
        ("arm", ["Case", "case", "case", "control", "NA", "n/a"], ["case", "control"]),
        ("stage", [1, 2, 3, 4, 5, 1, 2], list("12345")),
        ("batch", [10, 25, 300, 41, 57, 10], ["10", "25", "300", "41", "57"]),
        ("dose", ["1", "1.0", "2", "2"], ["1", "2"]),
        ("patient_age", [31, 45, 45, 52, 67, 70], ["above 48.5", "up to 48.5"]),
        ("treatment", ["none", "none", "drug", "drug"], ["drug", "none"]),
        ("patient", ["yes", "yes", "no", "no"], ["no", "yes"]),
        ("Patient ID", ["a", "a", "b", "b"], None),
        ("subject", [1, 1, 2, 2, 3, 3], None),
        ("tube", [50231, 50877, 61002, 61345, 70001, 70456], None),
        ("row", [1, 2, 3, 4, 5, 6], None),
    ],
)
def test_what_a_column_holds(name, cells, groups):
    column = Column.of(name, {f"s{number}": str(cell) for number, cell in enumerate(cells)})
    assert (sorted(set(column.labels) - {""}) if column.makes_groups else None) == groups


def test_identifiers_are_not_tested_even_when_named(analyse):
    found = analyse(np.arange(6), {"id": range(101, 107)}, group_by="id")
    assert found.comparison is None and "identifiers" in found.left_out[0]


@pytest.mark.slow
@pytest.mark.parametrize("n_arms", [2, 3])
def test_adjusted_tests_match_statsmodels(analyse, tmp_path, need_program, n_arms):
    need_program("uv")
    random = np.random.default_rng(n_arms)
    subject, arm = np.divmod(np.sort(random.choice(25 * n_arms, 20 * n_arms, replace=False)), n_arms)
    columns = {"arm": arm, "subject": subject, "batch": random.integers(1, 6, len(arm))}
    columns["age"] = random.integers(20, 80, len(arm))
    y = random.random(25)[subject] + 0.3 * arm + 0.1 * columns["batch"] + random.random(len(arm))
    pl.DataFrame({**columns, "y": y}).write_csv(tmp_path / "t.csv")
    oracle = Path(__file__).with_name("statsmodels_oracle.py")
    command = ["uv", "run", "--isolated", "--no-project", "--with", "statsmodels", oracle, tmp_path / "t.csv"]
    expected = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    options = {"group_by": "arm", "covariate": ("age", "batch")}
    for subject, own in zip((None, "subject"), expected, strict=True):
        found = first(analyse(y, columns, **options, subject=subject))
        assert [found[name] for name in ("p_value", "effect_size", "difference")] == pytest.approx(
            own, rel=1e-6
        )


def test_a_batch_effect_is_no_finding_once_adjusted_for(analyse):
    random = np.random.default_rng(0)
    batch = np.repeat([1, 2, 3, 4, 5], 20)
    arm = np.where(random.random(100) < batch / 6, "case", "control")
    shares = random.random((100, 200)) + 0.5 * batch[:, None]
    shares[:, 0] += arm == "case"
    plain = analyse(shares, {"arm": arm, "batch": batch}, group_by="arm").comparison
    assert (plain["q_value"] < 0.05).mean() > 0.9 and "confounded with batch" in plain["warning"][0]
    adjusted = analyse(shares, {"arm": arm, "batch": batch}, group_by="arm", covariate="batch").comparison
    (finding,) = adjusted.filter(pl.col("q_value") < 0.05).to_dicts()
    assert (finding["cell_type"], finding["highest_in"], finding["warning"]) == ("t0", "case", "")
    assert finding["difference"] == pytest.approx(1, abs=0.15)
    assert 0.02 < (adjusted["p_value"] < 0.05).mean() < 0.09


def test_groups_that_are_batches_cannot_be_adjusted(analyse):
    columns = {"arm": "aaaabbbb", "plate": "11223344"}
    assert "no adjustment" in first(analyse(np.arange(8), columns, group_by="arm"))["warning"]
    assert "wholly confounded with plate" in analyse(np.arange(8), columns, covariate="plate").left_out[0]


def test_a_slip_in_a_covariate_is_named(analyse):
    found = analyse(np.arange(20), {"arm": "ab" * 10, "age": [*range(30, 49), "5o"]}, covariate="age")
    assert "'5o' for s19" in found.left_out[0]


def test_pairs_find_a_change_that_is_small_beside_people(analyse):
    random = np.random.default_rng(0)
    before = random.random(10)
    after = before + random.uniform(0.001, 0.01, 10)
    columns = {"when": ["pre"] * 10 + ["post"] * 10, "who": [*"abcdefghij", *"ABCDEFGHIJ"], "sex": "mf" * 10}
    assert first(analyse([*before, *after], columns, group_by="when"))["p_value"] > 0.5
    paired = first(analyse([*before, *after], columns, group_by="when", subject="who", covariate="sex"))
    assert (paired["highest_in"], paired["effect_size"], paired["p_value"]) == ("post", 1, 2 / 2**10)


def test_a_few_subjects_in_both_groups_among_many_in_one(analyse):
    who = [*range(30), *range(4)]
    arm = np.array([0, 1] * 15 + [1, 0] * 2)
    random = np.random.default_rng(0)
    shares = random.random((30, 1000))[who] + random.random((34, 1000))
    shares[:, 0] += arm
    found = analyse(shares, {"arm": arm, "who": who}, subject="who").comparison
    assert (found["cell_type"][0], found["samples"][0]) == ("t0", 34)
    assert 0.025 < (found["p_value"] < 0.05).mean() < 0.07


def test_repeats_of_one_person_are_not_more_people(analyse):
    shares = np.repeat(np.arange(6), 5) + np.tile(np.arange(5) / 10, 6)
    found = first(
        analyse(shares, {"arm": "a" * 15 + "b" * 15, "who": np.repeat([*"uvwxyz"], 5)}, subject="who")
    )
    assert (found["test"], found["p_value"]) == ("Mann-Whitney", pytest.approx(2 / 20))


@pytest.mark.parametrize("n_visits", [2, 3])
def test_partly_paired_samples_keep_the_false_rate(analyse, n_visits):
    random = np.random.default_rng(0)
    who, visit = np.divmod(np.sort(random.choice(16 * n_visits, 12 * n_visits, replace=False)), n_visits)
    shares = 3 * random.random((16, 1000))[who] + random.random((len(who), 1000))
    shares[:, 0] += visit
    shares[:, 1] = 0
    found = analyse(shares, {"visit": visit, "who": who}, subject="who").comparison
    assert 0.015 < (found["p_value"] < 0.05).mean() < 0.07
    assert found.filter(cell_type="t0")["p_value"].item() < 0.01
    assert found.filter(cell_type="t1")["p_value"].item() == 1


@pytest.mark.parametrize(
    "times",
    [
        ["10", "2", "30"],
        ["week 10", "Week 2", "week30"],
        ["2026-10-01", "2026-2-28", "2027/01/05"],
        ["D0", "D-7", "D3"],
    ],
)
def test_a_course_is_in_order_of_time(analyse, times):
    shares = [[0.105, 0.5], [0.1, 0.5], [0.2, 0.5], [0.3, 0.3]]
    columns = {"who": "aaab", "when": [*times, times[0]]}
    courses = analyse(shares, columns, subject="who", time="when").courses.filter(cell_type="t0")
    assert courses["sample"].to_list() == ["s1", "s0", "s2", "s3"]
    assert courses["changed"].to_list() == [None, False, True, None]
    last = courses.row(2, named=True)
    assert (last["change"], last["change_low"]) == pytest.approx((0.095, 0.095 - 1.959964 * 0.01 * 2**0.5))
    assert last["q_value"] == pytest.approx(4 * stats.norm.sf(9.5 / 2**0.5))


@pytest.mark.parametrize(
    "times", [["01/02/2026", "03/01/2026"], ["pre", "post"], ["visit-1", "visit-2"], ["day 10", "week 1"]]
)
def test_times_of_unclear_order_are_named(analyse, times):
    found = analyse([0.1, 0.2], {"who": "aa", "when": times}, subject="who", time="when")
    assert found.courses is None and "the column when has" in found.left_out[-1]


def test_courses_with_repeats_with_no_errors_and_with_no_times(analyse):
    options = {"subject": "who", "time": "when"}
    columns = {"who": "aaa", "when": "112"}
    assert analyse([0.1, 0.3, 0.5], columns, **options).courses["proportion"].to_list() == [0.2, 0.5]
    assert analyse([0.1, 0.3, 0.5], columns, error=np.nan, **options).courses["changed"].null_count() == 2
    assert analyse([0.1], {"who": "a", "when": [""]}, **options).courses.is_empty()


def test_genome_equivalents(analyse, caplog):
    found = analyse(
        [0.1] * 5, {"ng": ["3.3", "6,6", "", "<LOD", "1,200"]}, concentration="ng"
    ).genome_equivalents
    assert found["per_ml"].to_list() == [pytest.approx(100), pytest.approx(200), None, None, None]
    assert found["per_ml_high"][0] == pytest.approx(200) and "'<LOD' for s3" in caplog.text


def test_the_report_writes_and_remembers_it_all(cohort, tmp_path, run):
    out = tmp_path / "out"
    run("fit", "--store", cohort / "store", "--atlas", cohort / "atlas.tsv", "--out", out)
    rows = [(f"sample{n + 1}", ["=A1", "_<i>"][n // 2], n % 2, 5) for n in range(4)]
    sheet = write(tmp_path / "s.tsv", rows, ["sample", "Who", "visit", "ng"])
    assert "--subject" in run("report", out, "--samples", sheet, "--time", "visit", status=2).err
    run("report", out, "--samples", sheet, "--subject", "who", "--time", "visit", "--concentration", "ng")
    run("report", out)
    assert (
        table(out / "courses.tsv")[0]["subject"] == "'=A1"
        and len(table(out / "genome_equivalents.tsv")) == 20
    )
    page = (out / "report.html").read_text()
    assert "Over time" in page and "<th>_&lt;i&gt;</th>" in page
    run("report", out, "--group-by", "visit")
    assert not list(out.glob("*courses*"))
