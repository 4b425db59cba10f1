"""The default models against their definitions, and the flags. Simulated reads only check the code."""

import io
from dataclasses import replace

import numpy as np
import oracles
import polars as pl
import pytest
from helpers import epiread, indexed, lines, proportions, stored, table, write
from scipy.optimize import nnls
from simulated import built_atlas, cohort, column, covers, draw, fit

import streamfie
from streamfie import SimulationOptions
from streamfie.api.arrays import as_stored, fit_stored
from streamfie.atlas.rates import typical_of
from streamfie.core.fragments import METHYLATED, UNMETHYLATED, Fragments
from streamfie.models import states
from streamfie.models.profiles import Profiles
from streamfie.results.scores import rmse
from streamfie.simulation.world import World

OPTIONS = SimulationOptions(cell_types=8, markers=640, depth=20, correlation=1, donor_variation=0.2)
WORLD = World(OPTIONS)
UNEVEN = np.array([0.4, 0.25, 0.1, 0.05, 0, 0, 0, 0.2])


@pytest.fixture(scope="module")
def atlas():
    return built_atlas(OPTIONS, np.random.default_rng(1))


@pytest.fixture
def random():
    return np.random.default_rng(2)


def test_correlated_calls_do_not_bias_the_default_and_its_intervals_cover(atlas, random):
    samples, truth = cohort(OPTIONS, random, 45)
    for own in (atlas, WORLD.atlas()):
        results = fit(samples, own)
        assert results.run.model == "fragment-states"
        assert (
            rmse(column(results), truth).mean()
            < 0.5 * rmse(column(fit(samples, own, model="celfie-ish")), truth).mean()
        )
        assert 0.9 <= covers(results, truth).mean() <= 0.99
        assert column(results, "detected")[truth == 0].mean() <= 0.06
        assert column(results, "flags").astype(bool).mean() <= 0.05
    errors = [rmse(column(fit(samples, atlas, model=model)), truth).mean() for model in (None, "epistate")]
    assert errors[0] <= 1.25 * errors[1]


def test_the_model_follows_from_the_kinds_of_atlas_and_input(tmp_path, run):
    folder = tmp_path / "cohort"
    run("simulate", "--out", folder, "--samples", 2, "--cell-types", 3, "--markers", 60)
    reads = sorted(folder.glob("reads/sample*.gz"))
    inputs = ("--regions", folder / "regions.bed", "--store", tmp_path / "store")
    run("ingest", reads[0], *inputs)
    run("ingest", reads[1], *inputs, "--as-counts")
    usual = ("fit", "--store", tmp_path / "store", "--atlas", folder / "atlas.tsv", "--out", tmp_path / "out")
    run(*usual)
    assert [row["model"] for row in table(tmp_path / "out/samples.tsv")] == [
        "fragment-states",
        "marker-rates",
    ]
    run("report", tmp_path / "out")
    run("residuals", tmp_path / "out", "sample2")
    assert "Name no model" in run(*usual, "--model", "celfie-auto", status=2).err


@pytest.mark.parametrize("default", ["fragment-states", "uxm-states", "marker-rates"])
def test_conversion_errors_do_not_conjure_cell_types(atlas, random, default):
    samples, truth = cohort(replace(OPTIONS, conversion_error=0.03), random, 8, ["sparse"])
    ours, published = (
        column(fit(samples, atlas, model=model))[truth == 0].sum() for model in (default, "celfie")
    )
    assert ours < (0.9 if default == "marker-rates" else 0.5) * published


def patterns_of(rows):
    """(region, sites, pattern) for each fragment."""
    for row in np.flatnonzero(rows.counts):
        own = slice(rows.offsets[row], rows.offsets[row + 1])
        yield from [(rows.groups[row], rows.sites[own], rows.calls[own].tobytes())] * int(rows.counts[row])


def after_nine_updates(rows, atlas, model):
    return column(fit([rows], atlas, model=model, solver="em", max_rounds=9, tolerance=0))[0]


def test_uxm_states_against_its_definition(atlas, random):
    classes = replace(atlas.classes, is_m_class=np.arange(640) % 5 == 0)
    rows = draw(WORLD, UNEVEN, random).between(0, 20)
    likelihoods = []
    for region, _, pattern in patterns_of(rows):
        known = classes.fractions[region][~np.isnan(classes.fractions[region])]
        weights = [
            (1 - u) * states.SHAPES[0] + u * (1 - u) * states.SHAPES[1] + u * u * states.SHAPES[2]
            for u in np.nan_to_num(classes.fractions[region], nan=np.median(known))
        ]
        chances = oracles.state_chances(pattern)
        likelihoods.append([*(weights @ chances[:: -1 if region % 5 == 0 else 1]), chances[3], chances[6]])
    expected = oracles.em(np.array(likelihoods), 9)[:8]
    found = after_nine_updates(rows, replace(atlas, classes=classes, states=None), "uxm-states")
    assert found == pytest.approx(expected / expected.sum(), abs=1e-5)


def test_reference_reads_refine_only_the_states_in_a_markers_class():
    derived = np.array([[[0.3, 0.2, 0.1, 0.1, 0.1, 0.1, 0.1]]])
    fragments = np.array([[[0, 0, 30, 0, 0, 0, 60]]])
    expected = [0.18, 0.12, 0.06, 0.01, 0.01, 0.01, 0.61]
    assert states.refined_in_class(derived, fragments, np.array([False]))[0, 0] == pytest.approx(expected)
    mirrored = states.refined_in_class(derived[..., ::-1], fragments[..., ::-1], np.array([True]))
    assert mirrored[0, 0] == pytest.approx(expected[::-1])


@pytest.mark.parametrize("fragment_length", [167, 5000])
def test_fragment_states_against_its_definition(fragment_length, random):
    """Every third CpG of type1 is inverted, which makes its markers uneven, and half methylated like a stand-in."""
    options = SimulationOptions(
        cell_types=4,
        markers=24,
        marker_cpgs=max(fragment_length // 60, 8),
        fragment_length=fragment_length,
        depth=8,
    )
    world = World(options)
    atlas = world.atlas()
    atlas.counts.methylated[::3, 0] = atlas.counts.depth[::3, 0] - atlas.counts.methylated[::3, 0]
    n_cpgs = np.bincount(world.marker_of_cpg)[:24]
    profiles = Profiles.of(atlas.counts.methylated, atlas.counts.depth, n_cpgs, 1)
    assert profiles.unevenness[:, 0].mean() > 0.8 and not profiles.unevenness[:, 1:].any()
    weights = states.weights_from_rates(profiles.rates)
    rows, likelihoods = draw(world, np.full(4, 0.25), random), []
    for region, sites, pattern in patterns_of(rows):
        chances = oracles.state_chances(pattern)
        calls = dict(zip(np.searchsorted(atlas.counts.loci.start, sites), pattern.decode(), strict=True))
        (by_cpg,) = oracles.independent_likelihoods([calls], profiles.cpg_rates)
        uneven = profiles.unevenness[region]
        likelihoods.append([*((1 - uneven) * (weights[region] @ chances) + uneven * by_cpg), chances[6]])
    expected = oracles.em(np.array(likelihoods), 9)[:4]
    assert after_nine_updates(rows, atlas, None) == pytest.approx(expected / expected.sum(), abs=1e-5)


def test_derived_weights_keep_the_mean_and_mirror(random):
    rates = random.uniform(0.06, 0.94, (200, 5))
    weights = states.weights_from_rates(rates)
    assert 1 - weights @ states.STATES == pytest.approx(rates, abs=1e-3)
    assert states.weights_from_rates(1 - rates) == pytest.approx(weights[:, :, ::-1], abs=1e-6)
    assert (states.weights_from_rates(np.array([[0.0, 1, 1]])) > 0).all()


def test_learnt_states_against_their_definition(random):
    options = replace(OPTIONS, cell_types=2, markers=6)
    atlas, world = built_atlas(options, np.random.default_rng(0)), World(replace(options, depth=30))
    again = np.random.default_rng(0)
    fragments = [own for _ in range(3) for own in patterns_of(draw(world, np.array([1, 0]), again))]
    profiles = Profiles.of(
        atlas.counts.methylated, atlas.counts.depth, np.bincount(world.marker_of_cpg)[:6], 1
    )
    prior = 10 * states.weights_from_rates(profiles.rates)[4, 0]
    chances, found = (
        np.array([oracles.state_chances(pattern) for region, _, pattern in fragments if region == 4]),
        0,
    )
    for _ in range(20):
        found = oracles.posteriors(chances, found + prior).sum(axis=0)
    assert atlas.states.fragments[4, 0] == pytest.approx(found, abs=1e-4)


def test_the_typical_value_is_the_median(random):
    values = np.where(random.random((300, 6)) < 0.3, np.nan, random.random((300, 6)))
    values[0], values[1:, 0] = np.nan, 0.5
    assert np.isnan(typical_of(values)[0]) and typical_of(values)[1:] == pytest.approx(
        np.nanmedian(values[1:], axis=1)
    )


def fit_counts(rates, depth, observed, calls, **more):
    depth = np.broadcast_to(depth, rates.shape)
    return streamfie.fit_arrays(
        atlas_methylated=rates * depth,
        atlas_depth=depth,
        cell_types=[f"type{number}" for number in range(rates.shape[1])],
        counts={"sample": (observed, calls)},
        **more,
    ).estimates[0]


def test_marker_rates_against_its_definition(random):
    rates = random.beta(0.4, 0.4, (300, 5)).clip(0.01, 0.99)
    calls, median = random.integers(5, 200, 300), np.median(rates, axis=1)
    methylated = random.binomial(calls, 0.95 * (rates @ [0.5, 0.2, 0.1, 0, 0] + 0.2 * median))
    columns = np.column_stack([rates, median])
    coefficients = np.full(6, 1 / 7)
    for _ in range(3):
        predicted = columns @ coefficients
        weights = calls / (calls + 30) / (predicted * (1 - predicted) + 0.05)
        cost = 0.0015 * (weights @ ((rates - median[:, None]) ** 2).mean(axis=1))
        root = np.linalg.cholesky(columns.T * weights @ columns)
        target = columns.T * weights @ (methylated / calls) - cost * np.eye(6)[5]
        coefficients = nnls(root.T, np.linalg.solve(root, target))[0]
    found = fit_counts(rates, 1e6, methylated, calls)
    assert found.proportion == pytest.approx(coefficients[:5] / coefficients[:5].sum(), abs=2e-4)
    assert found.unexplained == pytest.approx(1 - coefficients[:5].sum(), abs=1e-3)
    assert found.unexplained == pytest.approx(0.24, abs=0.05) and "missing cell type" in found.flags


@pytest.mark.parametrize("depth", [30, 500, 2000])
def test_a_thin_reference_cannot_capture_a_deep_sample(random, depth):
    """The sample is 80% a tumour of the second type, from another patient."""
    normal = random.choice([-3, 3], 300) + random.normal(0, 0.5, 300)
    tumours = (0.7 * normal + random.normal(0, 1, 300))[:, None] + random.normal(0, 0.5, (300, 5))
    logits, depths = np.column_stack([normal, tumours]), np.array([2500] * 5 + [15])
    patient = 0.8 / (1 + np.exp(-logits[:, 1] - random.normal(0, 1.2, 300))) + 0.2 / (1 + np.exp(-normal))
    rates = random.binomial(depths, 1 / (1 + np.exp(-logits))) / depths
    found = fit_counts(rates, depths, random.binomial(depth, patient), np.full(300, depth))
    assert np.argmax(found.proportion) == 1 and found.proportion[5] < 0.1 and not found.detected[5]


def test_types_that_differ_cpg_by_cpg_and_agree_on_average(random):
    rates = np.array([random.permutation([0.05, 0.95] * 4) for _ in range(3 * 40)]).reshape(3, -1).T
    truth, markers, calls = np.array([0.6, 0.3, 0.1]), np.arange(320) // 8, np.full(320, 60)
    found = fit_counts(rates, 100, random.binomial(calls, rates @ truth), calls, markers=markers)
    assert found.proportion == pytest.approx(truth, abs=0.025)
    reads = (random.random((2400, 320)) < rates.T[random.choice(3, 2400, p=truth)]).astype(float)
    reads[np.arange(2400)[:, None] % 40 != markers] = np.nan
    results = streamfie.fit_arrays(
        atlas_methylated=100 * rates,
        atlas_depth=np.full(rates.shape, 100),
        cell_types="abc",
        reads={"sample": reads},
        markers=markers,
    )
    assert results.estimates[0].proportion == pytest.approx(truth, abs=0.025)


@pytest.mark.parametrize("model", ["fragment-states", "uxm-states"])
@pytest.mark.parametrize("share", [0.2, 0.4])
def test_a_tumour_that_lost_half_its_methylation(atlas, random, model, share):
    parts = [reads.fragments for reads in WORLD.reads(np.array([0.9, 0.1, 0, 0, 0, 0, 0, 0]), random)]
    rows = Fragments.concat(parts)
    is_lost = rows.per_call(random.random(len(rows)) < share) & (random.random(len(rows.calls)) < 0.5)
    rows.calls[is_lost & (rows.calls == METHYLATED)] = UNMETHYLATED
    (estimate,) = fit([as_stored(rows, WORLD.markers)], atlas, model=model).estimates
    assert "missing cell type" in estimate.flags or "poor fit" in estimate.flags
    assert estimate.unexplained == pytest.approx(share, rel=0.3)
    assert sum(estimate.proportion[2:]) < 0.05 and not any(estimate.detected[2:])


@pytest.mark.parametrize("model", ["fragment-states", "uxm-states", "marker-rates"])
def test_a_missing_type_goes_to_no_absent_one(atlas, random, model):
    rows = draw(WORLD, UNEVEN, random)
    (estimate,) = fit(
        [rows.take(WORLD.targets[rows.groups] != 7)], atlas, model=model, exclude="type8"
    ).estimates
    assert estimate.unexplained == pytest.approx(0.2, abs=0.07) and "missing cell type" in estimate.flags
    assert sum(estimate.proportion[4:]) < 0.04 and not any(estimate.detected[4:])


@pytest.mark.parametrize("model", ["fragment-states", "uxm-states", "marker-rates", "nnls"])
def test_flags(atlas, random, model):
    def flags(rows, own=atlas):
        return fit([rows], own, model=model).estimates[0].flags

    uneven = draw(WORLD, UNEVEN, random)
    assert flags(uneven) == ""
    order = random.permutation(len(atlas.counts.depth))
    counts = replace(atlas.counts, methylated=atlas.counts.methylated[order], depth=atlas.counts.depth[order])
    classes = replace(atlas.classes, fractions=random.permutation(atlas.classes.fractions))
    assert "poor fit" in flags(uneven, replace(atlas, counts=counts, classes=classes, states=None))
    assert "low depth" in flags(draw(World(replace(OPTIONS, depth=0.15)), UNEVEN, random))
    assert "uncovered markers" in flags(uneven.between(0, 200))
    assert "could show type5" in flags(uneven.take(WORLD.targets[uneven.groups] != 4))


@pytest.mark.parametrize("memory", ["2GB", "300MB"])
def test_flags_and_limits_use_every_row_group(atlas, random, monkeypatch, memory):
    """A deep panel has about one marker to a row group."""
    rows = {"panel": draw(WORLD, UNEVEN, random)}
    usual = fit_stored(rows, atlas, streamfie.FitOptions()).estimates[0]
    monkeypatch.setattr("streamfie.store.parquet.ROW_GROUP_ROWS", 20)
    monkeypatch.setattr("streamfie.engine.tiles.RESIDENT_SHARE", 1e-3)
    cut_up = fit_stored(rows, atlas, streamfie.FitOptions(), streamfie.Compute(memory=memory)).estimates[0]
    assert cut_up.flags == usual.flags == ""
    assert cut_up.detection_limit == pytest.approx(usual.detection_limit, rel=1e-3)


def test_an_unknowns_share_is_called_loose(atlas, random):
    samples, _ = cohort(OPTIONS, random, 4, ["uniform"])
    results = fit(samples, atlas, model="sum-celfie", exclude="type8", unknowns=1, max_rounds=50)
    assert "unknown1 is loose" in results.estimates[0].flags


def test_real_mixtures(loyfer, tmp_path, run):
    folder, markers = loyfer[0], loyfer[0] / "markers.bed"
    run(
        "mix",
        "--labelled",
        folder / "mixture.epiread.gz",
        "--regions",
        markers,
        "--out",
        tmp_path,
        "--mixtures",
        30,
        "--depth",
        1,
    )
    run("ingest", "--samples", tmp_path / "samples.tsv", "--regions", markers, "--store", tmp_path / "store")
    errors = []
    for model in ((), ("--model", "uxm")):
        run(
            "fit",
            "--store",
            tmp_path / "store",
            "--atlas",
            folder / "U_atlas.txt",
            "--out",
            tmp_path / "out",
            *model,
        )
        errors.append(
            np.mean([row[1] for row in streamfie.evaluate(tmp_path / "out", tmp_path / "truth.tsv").samples])
        )
    assert errors[0] < 0.8 * errors[1]


def test_the_origin_column_is_never_read_to_fit(loyfer, tmp_path, run):
    folder, store = loyfer
    blind = indexed(tmp_path / "mixture.epiread", [row[:10] for row in lines(folder / "mixture.epiread.gz")])
    run("ingest", blind, "--regions", folder / "regions.bed", "--store", tmp_path / "store")
    assert stored(tmp_path / "store") == stored(store)


def test_reads_of_another_build_under_a_table_of_u_fractions(loyfer, tmp_path, run):
    random, rows = np.random.default_rng(0), []
    for contig, start, end, _ in lines(loyfer[0] / "regions.bed"):
        sites, call = (
            sorted(set(random.integers(int(start), int(end), 5).tolist())),
            random.choice(["C", "T"], p=[0.75, 0.25]),
        )
        rows += [epiread(contig, sites, call * len(sites))] * 10
    run(
        "ingest",
        write(tmp_path / "a.epiread", rows),
        "--regions",
        loyfer[0] / "regions.bed",
        "--store",
        tmp_path / "store",
    )
    assert (
        "genome build"
        in run(
            "fit",
            "--store",
            tmp_path / "store",
            "--atlas",
            loyfer[0] / "U_atlas.txt",
            "--out",
            tmp_path / "out",
            status=1,
        ).err
    )


def test_mixing_pure_samples_and_residuals(tmp_path, run):
    run(
        "simulate",
        "--out",
        tmp_path,
        "--samples",
        0,
        "--donors",
        1,
        "--cell-types",
        3,
        "--markers",
        90,
        "--depth",
        40,
        "--correlation",
        0.8,
    )
    wanted = write(tmp_path / "wanted.tsv", [("type1", 0.7), ("type3", 0.3)], ["cell_type", "../odd name"])
    regions, mixed = ("--regions", tmp_path / "regions.bed"), tmp_path / "mixed"
    run(
        "mix",
        "--samples",
        tmp_path / "references.tsv",
        *regions,
        "--proportions",
        wanted,
        "--depth",
        20,
        "--out",
        mixed,
    )
    (reads,) = mixed.glob("reads/*.gz")
    assert np.mean([row[10] == "type1" for row in lines(reads)]) == pytest.approx(
        float(table(mixed / "truth.tsv")[0]["proportion"])
    )
    assert sum(len(row[7].replace(".", "")) for row in lines(reads)) / (
        len(lines(tmp_path / "atlas.tsv")) - 1
    ) == pytest.approx(20, rel=0.03)
    run("ingest", "--samples", mixed / "samples.tsv", *regions, "--store", mixed / "store")
    run("fit", "--store", mixed / "store", "--atlas", tmp_path / "atlas.tsv", "--out", mixed / "out")
    assert list(proportions(mixed / "out")["../odd name"].values()) == pytest.approx([0.7, 0, 0.3], abs=0.03)
    markers = pl.read_csv(io.StringIO(run("residuals", mixed / "out", "../odd name").out), separator="\t")
    assert len(markers) == 90 and markers["residual"].std() < 0.4 * markers["observed"].std()
    assert len(run("origin", mixed / "out", "../odd name").out.splitlines()) > 0.95 * len(lines(reads))
