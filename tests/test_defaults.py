"""The default models, their intervals and the flags. scripts/yardstick.py measures them at length."""

import io
from dataclasses import replace

import numpy as np
import oracles
import polars as pl
import pytest
from helpers import epiread, indexed, lines, proportions, stored, table, write
from streamfie.models.celfie_auto import sharpened

import streamfie
from streamfie import BuildOptions, FitOptions, SimulationOptions
from streamfie.atlas.summary import pooled_where_missing
from streamfie.fragments import Fragments
from streamfie.models import uxm_states
from streamfie.models.references import summarise
from streamfie.simulation.world import World, draw_proportions
from streamfie.workflows.arrays import as_stored, fit_stored
from streamfie.workflows.build import assemble
from streamfie.workflows.evaluate import rmse

OPTIONS = SimulationOptions(cell_types=8, markers=640, depth=20, correlation=1, donor_variation=0.2)


class Lab:
    """A world, and an atlas built from its reads."""

    def __init__(self, options):
        self.world, self.random = World(options), np.random.default_rng(1)
        deep, markers = World(replace(options, depth=90)), self.world.markers
        reads = [self.draw(pure, deep) for pure in np.eye(options.cell_types)]
        summary = summarise(
            reads, [Fragments.concat([])] * len(reads), markers, 0, len(markers), BuildOptions()
        )
        self.atlas = assemble(summary, self.world.cell_types, markers, BuildOptions(), True, "positions", {})

    def draw(self, shares, world=None):
        return as_stored(
            Fragments.concat([r.fragments for r in (world or self.world).reads(shares, self.random)]),
            self.world.markers,
        )

    def cohort(self, size, mixtures=("uniform", "sparse", "plasma"), **changes):
        truth = np.array([draw_proportions(mixtures[n % len(mixtures)], 8, self.random) for n in range(size)])
        world = World(replace(self.world.options, **changes))
        return [self.draw(shares, world) for shares in truth], truth

    def fit(self, samples, atlas=None, **options):
        return fit_stored(
            {str(n): rows for n, rows in enumerate(samples)}, atlas or self.atlas, FitOptions(**options)
        )


@pytest.fixture(scope="module")
def lab():
    return Lab(OPTIONS)


def column(results, name="proportion"):
    return np.array([getattr(estimate, name) for estimate in results.estimates])


def test_correlated_calls_do_not_bias_the_default_and_its_intervals_cover(lab):
    samples, truth = lab.cohort(45)
    results = lab.fit(samples)
    assert results.run.model == "celfie-auto"
    assert (
        rmse(column(results), truth).mean()
        < 0.5 * rmse(column(lab.fit(samples, model="celfie-ish")), truth).mean()
    )
    assert (
        0.9 <= ((column(results, "ci_low") <= truth) & (truth <= column(results, "ci_high"))).mean() <= 0.99
    )
    assert column(results, "detected")[truth == 0].mean() <= 0.05 and (column(results, "ci_high") > 0).all()
    assert column(results, "detected")[truth > 2 * column(results, "detection_limit")].all()
    assert column(results, "flags").astype(bool).mean() <= 0.05


def test_independent_calls_get_the_read_level_model():
    lab = Lab(replace(OPTIONS, correlation=0, donor_variation=0))
    samples, _ = lab.cohort(6, ["uniform"])
    assert (column(lab.fit(samples)) == column(lab.fit(samples, model="reatlas"))).all(axis=1).mean() > 0.5


@pytest.mark.parametrize(("default", "published"), [("celfie-auto", "celfie"), ("uxm-states", "celfie")])
def test_conversion_errors_do_not_conjure_cell_types(lab, default, published):
    samples, truth = lab.cohort(8, ["sparse"], conversion_error=0.03)
    assert (
        column(lab.fit(samples, model=default))[truth == 0].sum()
        < 0.5 * column(lab.fit(samples, model=published))[truth == 0].sum()
    )


def test_a_groups_interval_allows_for_the_trade_between_its_members(lab):
    twin = streamfie.add_cell_types(
        lab.atlas, replace(lab.atlas, cell_types=("twin", *lab.atlas.cell_types[1:]))
    )
    samples = [lab.draw(np.full(8, 1 / 8))]
    apart, together = (
        lab.fit(samples, twin, model="uxm-states", group=group).estimates[0]
        for group in ((), "both=type1,twin")
    )
    assert apart.ci_low[0] == 0 and "not separable" in apart.flags
    assert 0.05 < together.ci_low[0] < 1 / 8 < together.ci_high[0] < 0.2 and not together.flags


def test_uxm_states_against_its_definition(lab, monkeypatch):
    monkeypatch.setattr(uxm_states, "TUNING_FITS", 0)
    classes = lab.atlas.classes.take(~np.isnan(lab.atlas.classes.fractions).all(axis=1))
    assert len(classes.markers) > 600 and classes.markers.start[19] == lab.atlas.markers.start[19]
    rows = lab.draw(np.full(8, 1 / 8)).between(0, 20)
    fractions = pooled_where_missing(classes.fractions)
    weights = uxm_states.state_weights(fractions, uxm_states.LEARNT)
    likelihoods = []
    for row in np.flatnonzero(rows.counts):
        calls, region = rows.calls[rows.offsets[row] : rows.offsets[row + 1]].tobytes(), rows.groups[row]
        chances = uxm_states.STATES ** calls.count(b"T") * (1 - uxm_states.STATES) ** calls.count(b"C")
        own = []
        for weight, fraction in zip(weights[region].T, fractions[region], strict=True):
            low, high = (
                weight * side / (weight * side).sum()
                for side in (uxm_states.STATES < 0.7, uxm_states.STATES > 0.7)
            )
            wanted = uxm_states.FLOOR + (uxm_states.CEILING - uxm_states.FLOOR) * fraction
            share = np.clip(
                (wanted - low @ uxm_states.IN_CLASS) / ((high - low) @ uxm_states.IN_CLASS), 1e-4, 1 - 1e-4
            )
            own.append(((1 - share) * low + share * high) @ chances)
        likelihoods += [own] * int(rows.counts[row])
    found = lab.fit([rows], model="uxm-states", solver="em", max_rounds=9, tolerance=0)
    assert column(found)[0] == pytest.approx(oracles.em(np.array(likelihoods), 9), abs=1e-5)


@pytest.mark.parametrize("model", ["celfie-auto", "uxm-states", "nnls"])
def test_flags(lab, model):
    def flags(samples, atlas=None, **options):
        return lab.fit(samples, atlas, model=model, **options).estimates[0].flags

    uneven = lab.draw(np.array([0.4, 0.25, 0.1, 0.05, 0, 0, 0, 0.2]))
    assert flags([uneven]) == ""
    assert "missing cell type" in flags([uneven.take(lab.world.targets[uneven.groups] != 7)], exclude="type8")
    counts, classes = lab.atlas.counts, lab.atlas.classes
    order = lab.random.permutation(len(counts.depth))
    counts = replace(counts, methylated=counts.methylated[order], depth=counts.depth[order])
    assert "poor fit" in flags(
        [uneven],
        replace(
            lab.atlas,
            counts=counts,
            classes=replace(classes, fractions=lab.random.permutation(classes.fractions)),
        ),
    )
    assert "low depth" in flags(lab.cohort(1, depth=0.15)[0])
    assert "uncovered markers" in flags([uneven.between(0, 200)])
    assert "could show type5" in flags([uneven.take(lab.world.targets[uneven.groups] != 4)])


def test_an_unknowns_share_is_called_loose(lab):
    results = lab.fit(
        lab.cohort(4, ["uniform"])[0], model="sum-celfie", exclude="type8", unknowns=1, max_rounds=50
    )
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


def test_the_default_copes_with_the_published_counts(loyfer):
    """That atlas understates its types' differences, so a fit of single calls overshoots."""
    folder, store = loyfer
    default, by_call, published = (
        streamfie.evaluate(
            streamfie.fit(store=store, atlas=folder / "atlas.tsv", options=streamfie.FitOptions(model=model)),
            folder / "truth.tsv",
        ).samples[0][1]
        for model in (None, "celfie", "celfie-ish")
    )
    assert default < 0.7 * by_call and default < 1.1 * published


def test_sharpening_keeps_means_and_spreads_log_odds():
    rates = np.random.default_rng(0).uniform(0.1, 0.9, (50, 8))
    sharp = sharpened(rates, 2)
    assert np.allclose(sharp.mean(axis=1), rates.mean(axis=1), atol=1e-3)
    assert np.allclose(
        np.diff(np.log(sharp / (1 - sharp))), 2 * np.diff(np.log(rates / (1 - rates))), atol=1e-3
    )
