"""Each part of the intervals, against values worked out by other means."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from simulated import built_atlas, cohort, column, covers, draw, fit

import streamfie
from streamfie import SimulationOptions
from streamfie.engine.donor_errors import _leaks
from streamfie.engine.outcome import Estimate
from streamfie.models.base import Influence
from streamfie.quality.intervals import Optimum, confusability_of, intervals
from streamfie.quality.markers import Markers
from streamfie.simulation.world import World

Z, Z_POWER = 1.959964, 1.644854


def optimum_of(proportions, held_back=None, information=1e12):
    """Two present types, an absent one and a stand-in, whose columns are orthogonal."""
    held_back = np.zeros(4) if held_back is None else information * np.array(held_back)
    return Optimum(np.array(proportions), information * np.eye(4), held_back, 12, np.eye(3), 3)


def test_every_term_of_the_variance():
    shares = np.array([0.8, 0.2, 0])
    influence = Influence(
        sampling=np.array([4e-4, 2e-4, 1e-4]),
        scatter=np.array([8e-4, 9e-4, 4e-4]),
        leverage=np.array([30.0, 20, 10]),
        squared_leverage=np.array([3.0, 2, 1]),
        raising=np.array([2, 1, 0.1]),
        lowering=np.array([2, 1, 0.2]),
    )
    leaks = np.array([[0, 1e-3, 2e-4], [0.3, 0, 1e-3], [1e-3, 2e-3, 0]])
    found = intervals(optimum_of([0.8, 0.2, 0, 0], [0, 0, 0, -0.03]), lambda _: influence, leaks)

    support = np.array([1, 1, 0.25])
    sampling = support * influence.sampling
    scatter = support * influence.scatter * 12 / 11  # twelve markers, and one free share
    per_share = np.array([2e-4, 2e-4, 5e-4])
    misfit = (scatter - sampling) * (1 + 0.05**2 * np.array([300, 200, 100]))
    inflow = np.array([0.2**2 * 0.25, 0.8**2 * 1e-3, 0.8**2 * 2e-4 + 0.2**2 * 1e-3])
    relative = np.array([1.2e-3, 0.1, 3e-3])
    # A rising column takes equally from the two present types, so it moves their shares by 0.3 each way.
    shifts = np.array([0.3, 0.3, 0]) * 0.03 / 1.5
    background = sampling - per_share * shares + misfit + inflow + shifts**2

    def reach(kind, centre, z, bracket):
        def variance(x):
            return background[kind] + per_share[kind] * x + relative[kind] * x**2

        return brentq(lambda x: abs(x - centre) - z * np.sqrt(variance(x)), *bracket, xtol=1e-14)

    background[:2] += (0.5 * 0.5 * reach(2, 0, Z, (0, 1)) / Z) ** 2
    thresholds = Z * np.sqrt(background)
    assert found.low == pytest.approx([reach(0, 0.8, Z, (0, 0.8)), reach(1, 0.2, Z, (0, 0.2)), 0])
    assert found.high == pytest.approx([1, reach(1, 0.2, Z, (0.2, 1)), reach(2, 0, Z, (0, 1))])
    limits = [reach(kind, least, Z_POWER, (least, 1)) for kind, least in enumerate(thresholds)]
    assert found.detection_limit == pytest.approx(limits)
    assert found.sampling_error == pytest.approx(np.sqrt(np.minimum(scatter, 3 * sampling)))


def test_one_stray_fragment_is_no_detection():
    """Among 1,000 fragments that could show it, on a background that has none."""
    single = np.array([1e-3, 1e-3, 1e-9])
    influence = Influence(single**2, single**2, single, single**2, single, single)
    found = intervals(optimum_of([0.999, 0.001, 0, 0]), lambda _: influence, np.zeros((3, 3)))
    assert found.low[1] == 0
    assert 0.004 < found.high[1] < 0.007  # Poisson's exact bound is 0.0056
    # A large share varies as the sample says, and not as a count of rare fragments would.
    assert found.low[0] == pytest.approx(0.999 - Z * 1e-3, abs=2e-4)


def test_near_types_take_most_of_each_others_error():
    rates = np.array([[1.0, 1, 0, 0], [0, 0.5, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    confusability = confusability_of(rates)
    assert confusability[0] == pytest.approx(np.array([0, 64, 1, 1]) / 6)  # as if there were six others
    assert confusability_of(np.eye(5)).sum(axis=1) == pytest.approx(4 / 6)


def test_donors_that_agree_still_get_the_usual_error():
    def donor(*shares):
        return Estimate("", proportion=shares, sampling_error=(0.03, 0.03))

    leaks = _leaks([donor(1, 0), donor(1, 0), donor(0.15, 0.85)], [0, 0, 1], 1 - np.eye(2))
    beyond_sampling = 0.15**2 - 0.03**2
    assert leaks == pytest.approx(beyond_sampling * np.array([[0, 1 / 9], [2 / 3, 0]]))


OPTIONS = SimulationOptions(cell_types=6, markers=360, depth=20, correlation=0.9)


@pytest.fixture(scope="module")
def atlas():
    return built_atlas(OPTIONS, np.random.default_rng(0))


@pytest.fixture(scope="module")
def samples():
    return cohort(OPTIONS, np.random.default_rng(1), 60)


@pytest.mark.parametrize("model", ["fragment-states", "uxm-states", "epistate", "marker-rates"])
def test_the_columns_agree(atlas, samples, model):
    results, truth = fit(samples[0], atlas, model=model), samples[1]
    names = ("proportion", "ci_low", "ci_high", "detected", "detection_limit", "sampling_error")
    share, low, high, detected, limit, error = (column(results, name) for name in names)
    assert (detected == (low > 0)).all()
    assert detected[share >= limit].all()
    assert (share[detected] > 0.25 * limit[detected]).all()
    assert (high[~detected] > 0.4 * limit[~detected]).all()
    assert (high[share == 0] < limit[share == 0]).all()
    assert covers(results, truth).mean() >= 0.9
    assert (high - low >= 1.9 * error).all()


@pytest.mark.parametrize("model", ["fragment-states", "marker-rates"])
def test_sampling_error_is_the_spread_between_visits(atlas, model):
    random, shares = np.random.default_rng(2), np.array([0.5, 0.3, 0.1, 0.05, 0.05, 0])
    errors = []
    for depth in (5, 20):
        world = World(replace(OPTIONS, depth=depth))
        results = fit([draw(world, shares, random) for _ in range(25)], atlas, model=model)
        errors.append(column(results, "sampling_error")[:, :5].mean())
        assert errors[-1] == pytest.approx(column(results)[:, :5].std(axis=0).mean(), rel=0.2)
    assert errors[0] == pytest.approx(2 * errors[1], rel=0.15)


@pytest.mark.parametrize("model", ["fragment-states", "marker-rates"])
def test_an_atlas_learns_how_its_donors_differ(model):
    """Donors of type1 hold 0, 15 or 30% of type2, which no misfit can show."""
    random, leak = np.random.default_rng(3), np.array([-0.15, 0.15, 0, 0, 0, 0])
    atlas = built_atlas(OPTIONS, random, impurity=leak)
    truth = np.tile([0.6, 0.1, 0.3, 0, 0, 0], (12, 1))
    mixed = [
        draw(World(OPTIONS), shares + 0.6 * leak * (number % 3), random)
        for number, shares in enumerate(truth)
    ]
    learnt, unlearnt = (fit(mixed, own, model=model) for own in (atlas, replace(atlas, donors=None)))
    assert covers(learnt, truth)[:, :2].mean() >= 0.85
    assert covers(unlearnt, truth)[:, :2].mean() < 0.7
    widths = column(learnt, "ci_high") - column(learnt, "ci_low")
    assert widths[:, 2].mean() < 0.6 * widths[:, 1].mean()


@pytest.mark.parametrize(
    ("model", "unseen"),
    [("fragment-states", 0), ("uxm-states", 0.1), ("epistate", 0.1), ("marker-rates", 0.025)],
)
def test_without_donors_misfit_takes_their_place(atlas, monkeypatch, model, unseen):
    mixed = [
        draw(World(replace(OPTIONS, depth=20)), np.array([0.6, 0.3, 0.1, 0, 0, 0]), np.random.default_rng(4))
    ]
    found = []
    monkeypatch.setattr("streamfie.quality.markers.Markers.relative_misfit", lambda *_: 0.001)
    monkeypatch.setattr(
        "streamfie.engine.estimate.intervals", lambda *given: found.append(given) or intervals(*given)
    )
    fit(mixed, replace(atlas, donors=None), model=model)
    # These types are about equally far apart.
    assert found[0][2].sum(axis=1).mean() == pytest.approx(5 / 6 * (1.5 * 0.001 + unseen**2), rel=0.1)


@pytest.mark.parametrize(("sampling", "misfit"), [(0.3, 0), (0.01, 0.1)])
def test_misfit_is_measured_and_noise_is_not_taken_for_it(sampling, misfit):
    random, found = np.random.default_rng(0), []
    rates, shares = 1 - np.tile(np.eye(4), (100, 1)), np.array([0.7, 0.3, 0, 0])
    noise = np.full(400, sampling**2)
    for _ in range(100):
        observed = random.normal(rates @ shares, np.hypot(sampling, misfit))
        found.append(
            Markers(np.arange(400), np.full(400, 9), observed, noise, noise, rates).relative_misfit(shares)
        )
    assert np.mean(found) == pytest.approx(misfit**2, rel=0.15, abs=1e-3)


def test_a_table_that_overstates_the_background_widens_the_intervals():
    independent = replace(OPTIONS, correlation=0)
    mixtures, truth = cohort(independent, np.random.default_rng(5), 24)
    assert covers(fit(mixtures, World(independent).atlas()), truth).mean() >= 0.88


def test_a_pure_sample_is_not_certain(atlas):
    (estimate,) = fit([draw(World(OPTIONS), np.eye(6)[0], np.random.default_rng(6))], atlas).estimates
    assert 0.9 < estimate.ci_low[0] < 0.999


@pytest.mark.parametrize("model", ["fragment-states", "uxm-states", "marker-rates"])
def test_a_groups_interval_allows_for_the_trade_between_its_members(atlas, model):
    twin = streamfie.add_cell_types(atlas, replace(atlas, cell_types=("twin", *atlas.cell_types[1:])))
    even = [draw(World(OPTIONS), np.full(6, 1 / 6), np.random.default_rng(7))]
    apart, together = (
        fit(even, replace(twin, donors=None), model=model, group=group).estimates[0]
        for group in ((), "both=type1,twin")
    )
    assert apart.ci_low[0] == 0 and apart.ci_high[0] > 0.5 and "not separable" in apart.flags
    assert 0.1 < together.ci_low[0] < 1 / 6 < together.ci_high[0] < 0.25 and not together.flags
