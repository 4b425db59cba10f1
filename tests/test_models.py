"""Each model against a plain oracle, on small random problems."""

from dataclasses import dataclass, replace

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from streamfie import FitOptions
from streamfie.api.arrays import as_stored, fit_stored
from streamfie.atlas import Atlas, Classes, Counts, Epistates
from streamfie.core.fragments import Fragments
from streamfie.core.regions import Regions
from streamfie.kernels.rates import weighted_logs
from streamfie.models.simplex import bounded_maximum

REGIONS, CPGS, TYPES = 14, 7, 4
seeds = st.integers(0, 10**6)


@dataclass
class Case:
    atlas: Atlas
    fragments: list  # for each sample, {CpG number: call}

    def fit(self, model, atlas=None, **options):
        samples = {}
        for name, own in enumerate(self.fragments):
            sites = [site_of(cpg) for calls in own for cpg in calls]
            letters = [ord(call) for calls in own for call in calls.values()]
            rows = Fragments.of(
                [0] * len(own), np.cumsum([0, *map(len, own)]), sites, letters, [1] * len(own)
            )
            samples[str(name)] = as_stored(rows, (atlas or self.atlas).markers)
        return fit_stored(
            samples, atlas or self.atlas, FitOptions(**{"model": model, "atlas_prior": 0} | options)
        )

    def updates(self, model, n, **options):
        return self.fit(model, solver="em", max_rounds=n, tolerance=0, **options)

    @property
    def counts(self):
        return self.atlas.counts.methylated, self.atlas.counts.depth

    def single_calls(self, sample=0, of=lambda cpg: cpg):
        return [{of(cpg): call} for calls in self.fragments[sample] for cpg, call in calls.items()]


def site_of(cpg):
    return cpg // CPGS * 1000 + cpg % CPGS * 10


def intervals(starts, width):
    return Regions.of(["chr1"], np.zeros(len(starts), int), starts, starts + width)[0]


def case(seed, samples=1, gaps=False):
    random = np.random.default_rng(seed)
    markers, sites = intervals(np.arange(REGIONS) * 1000, 100), site_of(np.arange(REGIONS * CPGS))
    rates = random.beta(0.6, 0.6, (len(sites), TYPES))
    depth = random.integers(5, 40, rates.shape) * (random.random(rates.shape) > 0.05 * gaps)
    lambdas, fractions = random.random((2, REGIONS, TYPES))
    lambdas[0, 1] = fractions[0, 1] = np.nan
    atlas = Atlas(
        tuple("abcd"),
        markers,
        Counts(intervals(sites, 1), random.binomial(depth, rates).astype(float), depth.astype(float)),
        Epistates(markers, lambdas, np.arange(REGIONS + 1) * CPGS, *random.random((2, len(sites))), sites),
        Classes(markers, fractions, random.random(REGIONS) < 0.3, np.array(list("abcd") * 4)[:REGIONS]),
    )
    cohort = []
    for shares in random.dirichlet(np.full(TYPES, 0.5), samples):
        own = []
        for origin in random.choice(TYPES, 250, p=shares):
            cpgs = CPGS * random.integers(REGIONS) + np.sort(
                random.choice(CPGS, random.integers(1, CPGS + 1), replace=False)
            )
            own.append({int(cpg): "C" if random.random() < rates[cpg, origin] else "T" for cpg in cpgs})
        cohort.append(own)
    return Case(atlas, cohort)


def shares(results):
    return np.array([estimate.proportion for estimate in results.estimates]).squeeze()


def likelihoods(problem, model):
    methylated, depth = problem.counts
    if model == "epistate":
        states = problem.atlas.epistates
        lambdas = np.where(
            np.isnan(states.lambdas), np.nanmean(states.lambdas, axis=1, keepdims=True), states.lambdas
        )
        high, low = oracles.independent_likelihoods(
            problem.fragments[0], np.column_stack([states.high, states.low])
        ).T
        own = lambdas[[min(calls) // CPGS for calls in problem.fragments[0]]]
        return own * high[:, None] + (1 - own) * low[:, None]
    complete = [calls for calls in problem.single_calls() if depth[min(calls)].all()]
    return oracles.independent_likelihoods(
        complete if model == "l1-projection" else problem.fragments[0], oracles.rates(methylated, depth)
    )


@pytest.mark.parametrize("model", ["celfie-ish", "epistate", "l1-projection"])
@given(seeds)
def test_fixed_models(model, seed):
    problem = case(seed, gaps=True)
    plain = likelihoods(problem, model)
    assert shares(problem.updates(model, 7)) == pytest.approx(oracles.em(plain, 7), abs=1e-6)
    (best,) = problem.fit(model).estimates
    assert best.converged and best.rounds < 30
    assert oracles.left_to_gain(plain, np.array(best.proportion)) < 2e-4
    assert best.log_likelihood == pytest.approx(
        oracles.log_likelihood(plain, np.array(best.proportion)), abs=1e-4
    )


@pytest.mark.parametrize("model", ["reatlas", "celfie", "sum-celfie"])
@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_models_that_learn_the_atlas(model, samples, seed):
    problem = case(seed, samples, gaps=True)
    (methylated, depth), cohort = problem.counts, problem.fragments
    if model == "sum-celfie":
        methylated, depth = (values.reshape(REGIONS, CPGS, TYPES).sum(axis=1) for values in problem.counts)
    if model != "reatlas":
        cohort = [
            problem.single_calls(s, lambda cpg: cpg // CPGS if model == "sum-celfie" else cpg)
            for s in range(samples)
        ]
        extreme = (methylated == 0) | (methylated == depth)
        methylated, depth = methylated + extreme, depth + 2 * extreme
    expected, rates = oracles.learning_em(cohort, methylated, depth, 5)
    results = problem.updates(model, 5, joint=samples > 1)
    assert shares(results) == pytest.approx(expected.squeeze(), abs=1e-7)
    if samples > 1:
        learnt = results.fitted_atlas.counts
        assert learnt.methylated == pytest.approx(rates * learnt.depth, abs=1e-6)


def test_the_quick_solver_reaches_where_em_is_going():
    problem = case(1, samples=3)
    quick = problem.fit("reatlas", joint=True, tolerance=1e-7, atlas_prior=1)
    assert quick.estimates[0].converged and quick.estimates[0].rounds < 100
    assert shares(quick) == pytest.approx(
        shares(problem.updates("reatlas", 1500, joint=True, atlas_prior=1)), abs=1e-4
    )


@pytest.mark.parametrize("solver", ["newton", "em"])
@pytest.mark.parametrize(
    ("model", "unknowns"),
    [
        ("celfie-ish", 0),
        ("epistate", 0),
        ("l1-projection", 0),
        ("reatlas", 0),
        ("reatlas", 1),
        ("celfie", 1),
        ("sum-celfie", 2),
    ],
)
def test_the_objective_never_falls(model, unknowns, solver, monkeypatch):
    from streamfie.models.solver import Ascent

    gains, step = [], Ascent.step

    def watched(ascent):
        before = ascent.statistics.objective
        step(ascent)
        gains.append(ascent.statistics.objective - before)

    monkeypatch.setattr(Ascent, "step", watched)
    for seed in range(8):
        case(seed, 3 if unknowns else 1, gaps=True).fit(
            model, solver=solver, unknowns=unknowns, max_rounds=30, tolerance=0, restarts=1
        )
    assert len(gains) == 8 * 30 and min(gains) > -1e-8 and max(gains) > 1


@given(seeds)
def test_least_squares(seed):
    problem = case(seed, gaps=True)
    (methylated, depth), seen = problem.counts, {}
    for calls in problem.single_calls():
        seen.setdefault(min(calls), []).append("C" in calls.values())
    cpgs = [cpg for cpg in seen if depth[cpg].all()]
    design, rates = methylated[cpgs] / depth[cpgs], [np.mean(seen[cpg]) for cpg in cpgs]
    for model, expected in (("nnls", nnls(design, rates)[0]), ("lstsq", np.linalg.lstsq(design, rates)[0])):
        assert shares(problem.fit(model)) == pytest.approx(expected / expected.sum(), abs=1e-7)


@pytest.mark.parametrize(("least", "low", "high"), [(3, 0.334, 0.667), (4, 0.251, 0.75), (5, 0.201, 0.8)])
@pytest.mark.parametrize("seed", range(3))
def test_uxm(seed, least, low, high):
    problem = case(seed)
    classes, counts = problem.atlas.classes, np.zeros((REGIONS, 2))
    for calls in problem.fragments[0]:
        region, rate = min(calls) // CPGS, list(calls.values()).count("C") / len(calls)
        if len(calls) >= least:
            counts[region] += [rate >= high if classes.is_m_class[region] else rate < low, 1]
    expected = nnls(classes.fractions[1:] * counts[1:, 1:], counts[1:, 0])[0]
    assert shares(problem.fit("uxm", min_cpgs=least)) == pytest.approx(expected / expected.sum(), abs=1e-8)


@given(seeds, st.integers(1, 40))
def test_bounded_maximum_is_nnls(seed, size):
    random = np.random.default_rng(seed)
    design, observed, zeros = random.random((60, size)), random.normal(0.5, 1, 60), np.zeros((1, size))
    found = bounded_maximum((design.T @ design)[None], (observed @ design)[None], zeros, zeros)[0]
    assert found == pytest.approx(nnls(design, observed)[0], abs=1e-8)


def test_reads_of_thousands_of_calls_do_not_underflow():
    random, sites = np.random.default_rng(0), site_of(np.arange(5000))
    rates = random.uniform(0.02, 0.98, (5000, 2))
    atlas = Atlas(
        ("a", "b"), intervals(np.array([0]), 10**6), Counts(intervals(sites, 1), rates, np.ones(rates.shape))
    )
    calls = random.random((4, 5000)) < rates[:, [0, 0, 0, 1]].T
    (estimate,) = (
        Case(atlas, [[dict(enumerate(np.where(row, "C", "T"))) for row in calls]]).fit("celfie-ish").estimates
    )
    own = np.log(np.where(calls, rates[:, [0, 0, 0, 1]].T, 1 - rates[:, [0, 0, 0, 1]].T)).sum()
    assert estimate.proportion == pytest.approx((0.75, 0.25), abs=1e-5)
    assert estimate.log_likelihood == pytest.approx(own + 3 * np.log(0.75) + np.log(0.25), abs=1e-3)


@pytest.mark.parametrize("model", ["celfie-ish", "reatlas", "celfie", "l1-projection"])
def test_overlapping_regions_use_no_call_twice(model):
    problem = case(0)
    starts = np.arange(REGIONS) * 1000
    nested = Regions.of(
        ["chr1"],
        np.zeros(2 * REGIONS, int),
        np.append(starts, starts + 20),
        np.append(starts + 100, starts + 200),
    )[0]
    (once,), (overlapping,) = (
        problem.fit(model).estimates,
        problem.fit(model, replace(problem.atlas, markers=nested)).estimates,
    )
    assert (
        overlapping.log_likelihood == pytest.approx(once.log_likelihood)
        and overlapping.fragments == once.fragments
    )


def test_the_prior_pulls_towards_the_pooled_rate():
    problem = case(2, gaps=True)
    methylated, depth = problem.counts
    pooled = (methylated.sum(axis=1, keepdims=True) + 0.5) / (depth.sum(axis=1, keepdims=True) + 1)
    plain = oracles.independent_likelihoods(problem.fragments[0], (methylated + 3 * pooled) / (depth + 3))
    assert shares(problem.updates("celfie-ish", 4, atlas_prior=3)) == pytest.approx(
        oracles.em(plain, 4), abs=1e-6
    )


def test_subsets_groups_and_min_cpgs():
    problem = case(3)
    plain, whole = likelihoods(problem, "celfie-ish"), shares(problem.fit("celfie-ish"))
    assert shares(problem.updates("celfie-ish", 3, cell_types=["d,a"])) == pytest.approx(
        oracles.em(plain[:, [0, 3]], 3)
    )
    assert shares(problem.updates("celfie-ish", 3, exclude="b")) == pytest.approx(
        oracles.em(plain[:, [0, 2, 3]], 3)
    )
    grouped = problem.fit("celfie-ish", group=["bd=b,d"])
    assert grouped.run.cell_types == ["a", "bd", "c"]
    assert shares(grouped) == pytest.approx([whole[0], whole[1] + whole[3], whole[2]])
    long = [len(calls) >= 5 for calls in problem.fragments[0]]
    assert shares(problem.updates("celfie-ish", 3, min_cpgs=5)) == pytest.approx(oracles.em(plain[long], 3))
    assert problem.fit("uxm", exclude="b").run.regions["used"] == (problem.atlas.classes.targets != "b").sum()


@given(seeds)
def test_the_vectorised_logarithm(seed):
    values = np.exp(np.random.default_rng(seed).uniform(-300, 3, 64))
    found = [weighted_logs(weights, values) for weights in np.eye(64)]
    assert found == pytest.approx(np.log(values), rel=1e-14, abs=1e-15)
