"""Baselines of healthy controls, and each sample's excess over them."""

import json
import shutil
from pathlib import Path

import controls as trials
import jsonschema
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from helpers import table, write

import streamfie
from streamfie.quality.baseline.background import Background, Observed, Totals
from streamfie.quality.baseline.contrast import Changes, Contrast, columns_of
from streamfie.quality.baseline.verdict import Difference, Spread, Verdict

pytestmark = pytest.mark.usefixtures("without_figures")
CONTROLS = [f"p{number}_0" for number in range(12)]
HEALTHY = "p12_0"
PATIENT = "p13_0.15"


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    made = trials.Population(tmp_path_factory.mktemp("people"), np.random.default_rng(0), markers=240)
    made.all = made.store("p", 20, [0] * 13 + [0.15, 0.6])
    made.inputs = ("--store", made.all, "--atlas", made.atlas)
    made.controls = write(made.folder / "controls.tsv", zip(CONTROLS), ["sample"])
    made.baseline = made.folder / "baseline.parquet"
    streamfie.build_baseline(store=made.all, atlas=made.atlas, controls=made.controls, out=made.baseline)
    return made


def elevated(folder):
    return {
        (row["sample"], row["cell_type"]) for row in table(folder / "excess.tsv") if row["elevated"] == "true"
    }


def draw(random, rates, depth):
    observations = random.poisson(depth, len(rates))
    return Observed(random.binomial(observations, rates) / np.maximum(observations, 1), observations)


def test_the_background_and_the_changes_equal_their_plain_forms():
    random = np.random.default_rng(0)
    atlas = np.where(np.arange(600)[:, None] % 4 == np.arange(4), 0.1, 0.9)
    healthy = np.array([0.6, 0.3, 0.1, 0])
    controls = [draw(random, atlas @ healthy, depth) for depth in range(20, 200, 6)]
    each = list(map(Totals.of, controls))
    background = Background.of(sum(each[1:], each[0]) - each[0])
    rates, n = (
        np.array(column) for column in zip(*(vars(own).values() for own in controls[1:]), strict=True)
    )
    assert background.rates == pytest.approx(np.average(rates, axis=0, weights=n / (n + 100)))
    binomial = (atlas @ healthy) * (1 - atlas @ healthy)
    variances = background.sampling / 100 + background.lasting
    assert np.mean(variances / (binomial / 100)) == pytest.approx(1, abs=0.15)
    change = np.array([-0.1, 0, 0.02, 0.08])
    contrasts = [
        Contrast.of(
            draw(random, atlas @ (healthy + change), 50), background, columns_of(atlas, np.ones(600, bool))
        )
        for _ in range(100)
    ]
    found = [contrast.changes(np.eye(4)) for contrast in contrasts]
    estimates = np.array([own.estimates for own in found])
    assert estimates.mean(axis=0) == pytest.approx([*change, 0], abs=0.005)
    assert estimates.std(axis=0) / np.sqrt(found[0].variances) == pytest.approx(1, abs=0.3)
    grouped = [
        own.changes(np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1]])).estimates[2] for own in contrasts
    ]
    assert np.mean(grouped) == pytest.approx(0.1, abs=0.01)


def test_skewed_shares_keep_the_false_rate():
    random = np.random.default_rng(0)
    noise = np.full((40, 8), 0.01)
    calls = []
    for _ in range(400):
        spread = Spread.of(random.gamma(4, size=noise.shape) - 4, noise)
        changes = Changes(random.gamma(4, size=8) - 4, noise[0])
        calls.append(Verdict.of(Difference.at_markers(changes, spread), np.ones(8)).is_elevated.any())
    assert 0.02 < np.mean(calls) < 0.1  # 0.17 if they are taken as normal


def test_a_patient_is_elevated_and_the_results_say_so(people, run, tmp_path):
    said = run("fit", *people.inputs, "--baseline", people.baseline, "--out", tmp_path).err
    assert {cell_type for sample, cell_type in elevated(tmp_path) if sample == PATIENT} == {"type8"}
    assert HEALTHY not in dict(elevated(tmp_path)) and f"type8 in {PATIENT}" in said
    results = streamfie.read_results(tmp_path)
    assert results.excess.filter(sample=PATIENT)["cell_type"].to_list() == [
        *results.run.cell_types,
        "unexplained",
    ]
    own = results.excess.filter(sample=PATIENT, cell_type="type1").row(0, named=True)
    shares = results.shares.filter(pl.col("sample").is_in(CONTROLS), cell_type="type1")["proportion"]
    assert (own["control_median"], own["control_high"]) == pytest.approx(np.percentile(shares, [50, 95]))
    run("report", tmp_path)
    assert f">{PATIENT}</a></th><td>type8</td>" in (tmp_path / "report.html").read_text()
    run("fit", *people.inputs, "--out", tmp_path)
    assert not (tmp_path / "excess.tsv").exists() and not (tmp_path / "report.html").exists()
    assert streamfie.read_results(tmp_path).shares.equals(results.shares)


def test_a_control_is_judged_without_itself(people):
    own = pl.col("sample") == CONTROLS[0]
    within = trials.excess(people.all, people.atlas, CONTROLS).filter(own)
    without = trials.excess(people.all, people.atlas, CONTROLS[1:]).filter(own)
    for column in ("control_median", "control_high"):
        assert within[column].to_numpy() == pytest.approx(without[column].to_numpy(), abs=1e-8)
    assert within["excess"].to_numpy() == pytest.approx(without["excess"].to_numpy(), abs=0.001)
    assert within["excess_high"].to_numpy() == pytest.approx(without["excess_high"].to_numpy(), abs=0.004)


def test_a_nightly_run_reuses_rows_until_the_baseline_changes(people, run, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    shutil.copy(people.baseline, tmp_path / "b.parquet")
    (tmp_path / "run.toml").write_text(
        f'watch = "in/*.gz"\natlas = "{people.atlas}"\nbaseline = "b.parquet"\nstore = "store"\nout = "out"'
    )

    def night(*names):
        for name in names:
            shutil.copy(people.folder / f"p/{name}.epiread.gz", tmp_path / "in")
        run("run", tmp_path / "run.toml")
        return [row for row in table(tmp_path / "out/excess.tsv") if row["sample"] == PATIENT]

    alone = night(PATIENT)
    assert night(HEALTHY, CONTROLS[0]) == alone
    with monkeypatch.context() as patch:
        patch.setattr("streamfie.engine.contrasts._observed", None)
        assert night() == alone
    fewer = write(tmp_path / "fewer.csv", zip(CONTROLS[:6]), ["Sample"])
    assert (
        "too few" in run("baseline", *people.inputs, "--controls", fewer, "--out", tmp_path / "b.parquet").err
    )
    assert night() != alone


def test_groups_come_from_the_fit_or_else_the_baseline(people, run, tmp_path):
    run(
        "baseline",
        *people.inputs,
        "--controls",
        people.controls,
        "--group",
        "rare=type7,type8",
        "--out",
        tmp_path / "b",
    )
    run("fit", *people.inputs, "--baseline", tmp_path / "b", "--out", tmp_path / "one")
    run(
        "fit",
        *people.inputs,
        "--baseline",
        people.baseline,
        "--group",
        "rare=type7,type8",
        "--out",
        tmp_path / "two",
    )
    assert table(tmp_path / "one/excess.tsv") == table(tmp_path / "two/excess.tsv")
    assert (PATIENT, "rare") in elevated(tmp_path / "one")
    sheet = pl.DataFrame({"sample": [PATIENT], "ng": [3.3]})
    options = streamfie.ReportOptions(samples=sheet, concentration="ng")
    amounts = streamfie.compare(tmp_path / "one", options).genome_equivalents
    own = {"sample": PATIENT, "cell_type": "rare"}
    excess = streamfie.read_results(tmp_path / "one").excess.filter(**own)["excess"].item()
    assert amounts.filter(**own)["excess_per_ml"].item() == pytest.approx(1000 * excess)


def test_an_ill_control_is_named_and_left_out(people, run, tmp_path):
    sheet = write(tmp_path / "c.tsv", zip([*CONTROLS, "p14_0.6"]), ["sample"])
    said = run("baseline", *people.inputs, "--controls", sheet, "--out", tmp_path / "b").err
    assert "p14_0.6 is an outlier" in said and "type8" in said and said.count("outlier") == 1
    clean, mended = map(streamfie.read_baseline, (people.baseline, tmp_path / "b"))
    assert np.array_equal(clean.background.rates, mended.background.rates)


@pytest.mark.parametrize(
    ("names", "message"), [(CONTROLS[:3], "too few"), ([], "no rows"), (["nobody"], "nobody")]
)
def test_unusable_controls(people, run, tmp_path, names, message):
    sheet = write(tmp_path / "c.tsv", zip(names), ["sample"])
    assert (
        message in run("baseline", *people.inputs, "--controls", sheet, "--out", tmp_path / "b", status=1).err
    )


@pytest.mark.parametrize(
    ("more", "message", "status"),
    [
        (("--exclude", "type2"), "another atlas", 1),
        (("--model", "celfie-ish"), "model fragment-states", 1),
        (("--min-cpgs", 3), "options", 1),
        (("--unknowns", 1), "--unknowns", 2),
    ],
)
def test_a_baseline_for_another_fit_is_refused(people, run, tmp_path, more, message, status):
    said = run(
        "fit", *people.inputs, "--baseline", people.baseline, *more, "--out", tmp_path / "out", status=status
    )
    assert message in said.err and not (tmp_path / "out/run.json").exists()


def test_a_sample_of_another_assay_costs_only_itself(people, run, tmp_path):
    store = ("--store", tmp_path / "store")
    fit = ("fit", *store, "--atlas", people.atlas, "--baseline", people.baseline, "--out", tmp_path / "out")
    run("ingest", people.folder / f"p/{HEALTHY}.epiread.gz", "--as-counts", "--regions", people.atlas, *store)
    assert "another assay" in run(*fit, status=1).err
    run("ingest", people.folder / f"p/{PATIENT}.epiread.gz", "--regions", people.atlas, *store)
    assert "another assay" in run(*fit).err
    rows = {row["sample"]: row for row in table(tmp_path / "out/excess.tsv") if row["cell_type"] == "type8"}
    assert (rows[HEALTHY]["elevated"], rows[PATIENT]["elevated"]) == ("", "true")


def test_other_read_filters_are_another_assay(people, run, tmp_path):
    store = ("--store", tmp_path / "store")
    run("ingest", people.folder / f"p/{HEALTHY}.epiread.gz", "--trim", 9, "--regions", people.atlas, *store)
    fit = ("fit", *store, "--atlas", people.atlas, "--baseline", people.baseline, "--out", tmp_path / "out")
    assert "reads, not reads with --trim 9" in run(*fit, status=1).err


def test_patients_among_the_controls_are_pointed_out(people, run, tmp_path):
    for last, is_said in (("Healthy", False), ("Patient", True)):
        rows = zip(CONTROLS[:5], ["healthy"] * 4 + [last], strict=True)
        sheet = write(tmp_path / "s.tsv", rows, ["sample", "Group"])
        said = run("baseline", *people.inputs, "--controls", sheet, "--out", tmp_path / "b.parquet").err
        assert ("Remove any patients" in said) == is_said


def test_the_file_follows_its_schema_and_guards_itself(people, run, tmp_path):
    stored = pq.read_table(people.baseline)
    schema = json.loads((Path(__file__).parents[1] / "schemas/baseline.schema.json").read_text())
    jsonschema.validate(json.loads(stored.schema.metadata[b"streamfie_baseline"])["record"], schema)
    pq.write_table(stored.set_column(1, stored.field(1), stored["lasting"]), tmp_path / "edited")
    for path in (tmp_path / "edited", people.atlas, people.controls):
        assert (
            "not a baseline"
            in run("fit", *people.inputs, "--baseline", path, "--out", tmp_path, status=1).err
        )
        run("baseline", *people.inputs, "--controls", people.controls, "--out", path, status=1)


@pytest.mark.slow
def test_dask_workers_give_the_same_baseline_and_excess(people):
    from distributed import Client

    inputs = {"store": people.all, "atlas": people.atlas}
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        baseline = streamfie.build_baseline(**inputs, controls=people.controls, client=client)
        excess = streamfie.fit(**inputs, baseline=baseline, client=client).excess
    assert baseline.digest == streamfie.read_baseline(people.baseline).digest
    assert excess.equals(streamfie.fit(**inputs, baseline=baseline).excess)


def share(counted):
    return counted[0] / counted[1]


@pytest.mark.slow
def test_real_plasmas(shared, tmp_path):
    random = np.random.default_rng(0)
    cancers = trials.cancers(tmp_path, random)
    assert share(cancers["tumour, healthy"]) <= 0.08 and share(cancers["tumour, cancer"]) >= 0.35
    assert share(cancers["unexplained, cancer"]) > 2 * share(cancers["unexplained, healthy"])
    titrations = trials.titrations(tmp_path, random)
    assert share(titrations["tumour at 2%"]) >= 0.85 and share(titrations["a blood type at 20%"]) <= 0.1
    pregnancies = trials.pregnancies(tmp_path, random)
    assert pregnancies["placenta, pregnant"][0] >= 6 and pregnancies["placenta, controls"][0] == 0
    assert pregnancies["its median error"] < 0.015
    hearts = trials.heart_reads(tmp_path, random)
    assert all(hearts[f"heart at {spike:.1%}"] == (3, 3) for spike in (0.02, 0.05, 0.1, 0.5))
    assert hearts["any other row"][0] == 0


@pytest.mark.slow
def test_a_baseline_halves_the_limit_where_misfit_sets_it(tmp_path):
    people = trials.Population(tmp_path, np.random.default_rng(0), markers=2000, misfit=2.5)
    ((_, results),) = trials.against_forty_controls(people, [30], [0.01, 0.02, 0.04, 0.08] * 10)
    with_baseline, alone = trials.limits(results)
    assert 2 * with_baseline <= alone


@pytest.mark.slow
def test_false_calls_keep_their_rate_at_every_depth(tmp_path):
    people = trials.Population(tmp_path, np.random.default_rng(0), markers=240)
    for _, results in trials.against_forty_controls(people, (1, 5, 30), [0] * 100):
        assert share(trials.elevated(results.excess, True)) <= 0.1  # at a rate of 5%, 99 times in 100
