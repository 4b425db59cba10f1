"""From stored samples to their estimates: whole samples as tasks, or a large one as tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamfie.atlas import Atlas, editing
from streamfie.atlas.summary import inseparable
from streamfie.core.fragments import Fragments
from streamfie.core.regions import Regions
from streamfie.engine import tiles
from streamfie.engine.cluster import Failure, Workers
from streamfie.engine.outcome import Estimate
from streamfie.errors import InputError, some
from streamfie.models.base import Model, Statistics
from streamfie.models.solver import FLOOR, AlternatingAscent, Ascent, Move
from streamfie.options import FitOptions
from streamfie.quality import checks
from streamfie.quality.diagnostics import Outcome, diagnose
from streamfie.quality.intervals import CALLS_PER_FRAGMENT, Intervals, Optimum, intervals
from streamfie.store import Stored

TOLERANCE, LEARNING_TOLERANCE = 1e-4, 1e-2
# Blood donors who were left out of an atlas differ from it by this many times the squared misfit that they show.
DONOR_OVER_MISFIT = 1.5
# A sample with fewer blocks is not worth spreading over idle workers.
BLOCKS_WORTH_SPREADING = 8


@dataclass(frozen=True)
class Fitting:
    """All that a worker needs to fit any sample."""

    model: Model
    options: FitOptions
    groups: np.ndarray  # (reported names, cell types): which cell types each name sums
    expected: checks.Expectations
    flags: tuple[str, ...]  # those that the atlas gives every sample

    @staticmethod
    def of(model: Model, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> "Fitting":
        if not model.used.any():
            raise InputError(
                f"The atlas has nothing that {model.name} can use in the store's regions (the atlas begins "
                f"{some(map(atlas.markers.label, range(min(2, len(atlas.markers)))))}; the store begins "
                f"{some(map(regions.label, range(min(2, len(regions)))))}). They may be of different genome builds, "
                "or differ by one base. Ingest with the atlas as --regions."
            )
        groups = editing.groups_of(options.group, model.cell_types).values()
        sums = np.array([np.isin(np.arange(len(model.cell_types)), columns) for columns in groups], float)
        twins = [pair for pair in inseparable(atlas, model.part) if not sums[:, pair].all(axis=1).any()]
        flags = tuple(
            f"{atlas.cell_types[a]} and {atlas.cell_types[b]} are not separable: only their sum is known"
            for a, b in twins[:5]
        )
        return Fitting(
            model, options, sums, checks.Expectations.of(atlas, model, regions, coordinates), flags
        )

    def ascent(self, problem: tiles.TiledProblem, start: Move) -> Ascent:
        learns, tolerance = self.model.learns_atlas, self.options.tolerance
        if tolerance is None:
            tolerance = LEARNING_TOLERANCE if learns else TOLERANCE
        return (AlternatingAscent if learns else Ascent)(
            problem, start, self.options.solver == "em", tolerance
        )

    def estimate(
        self,
        sample: Stored,
        shares: np.ndarray,
        statistics: Statistics,
        row: int,
        rounds: int,
        converged: bool,
        flags: Sequence[str],
        unexplained: float,
    ) -> Estimate:
        unknown = (np.nan,) * len(self.groups)
        return Estimate(
            sample.receipt.sample,
            model=self.model.name,
            fragments=float(statistics.fragments[row]),
            log_likelihood=float(statistics.log_likelihood[row]),
            rounds=rounds,
            converged=converged,
            regions_covered=int(statistics.covered[row]),
            unexplained=unexplained,
            flags="; ".join([*flags, *self.flags]),
            proportion=tuple((self.groups @ _tidy(shares)).tolist()),
            ci_low=unknown,
            ci_high=unknown,
            detected=(None,) * len(unknown),
            detection_limit=unknown,
            sampling_error=unknown,
        )


def _tidy(shares: np.ndarray) -> np.ndarray:
    return np.where(abs(shares) < 10 * FLOOR, 0, shares)


def no_calls(fitting: Fitting) -> InputError:
    return InputError(
        f"no fragment has {fitting.model.min_cpgs} or more calls on the atlas's markers. "
        "Check that the sample, the regions and the atlas are of one genome build."
    )


def checked_survey(sample: Stored, fitting: Fitting) -> Fragments:
    survey = checks.survey(sample)
    fitting.expected.require_match(sample, survey, fitting.options.unknowns > 0)
    return survey


def estimate_each(samples: Sequence[Stored], fitting: Fitting, workers: Workers) -> Iterator[Estimate]:
    """Fit each sample on its own, yielding as they finish."""
    whole: list[Stored] = []
    spread: list[Stored] = []
    for sample in samples:
        spans = tiles.spans_of(sample, fitting.model)
        has_idle_workers = 2 * len(samples) <= workers.count and (
            len(spans) >= BLOCKS_WORTH_SPREADING or fitting.model.learns_atlas
        )
        (spread if has_idle_workers or not tiles.fits_one_worker(spans, workers.memory) else whole).append(
            sample
        )
    for sample, outcome in workers.each(_estimate_in_task, whole, fitting, workers.memory):
        yield _outcome(sample, outcome)
    for sample, outcome in Workers().each(_estimate, spread, fitting, workers):
        yield _outcome(sample, outcome)


def _outcome(sample: Stored, outcome: Estimate | Failure) -> Estimate:
    return (
        Estimate.failed(sample.receipt.sample, outcome.message) if isinstance(outcome, Failure) else outcome
    )


def _estimate_in_task(sample: Stored, fitting: Fitting, memory: int) -> Estimate:
    return _estimate(sample, fitting, Workers(memory))


def _estimate(sample: Stored, fitting: Fitting, workers: Workers) -> Estimate:
    model, n_types = fitting.model, len(fitting.model.cell_types)
    survey = checked_survey(sample, fitting)
    plans = tiles.plan_tiles([sample], tiles.spans_of(sample, model), workers)
    problem = (tiles.LearningProblem if model.learns_atlas else tiles.TiledProblem)(
        workers, plans, workers.share(model)
    )
    solution = (_least_squares if model.least_squares_rounds else _most_likely)(problem, fitting)
    statistics, proportions = solution.statistics, _tidy(solution.proportions)
    if not proportions[:n_types].sum() > 0:
        raise InputError(
            f"{model.name} finds no signal of any cell type. The sample is too shallow, or the atlas does not suit it."
        )
    shares = proportions[:n_types] / proportions[:n_types].sum()
    stand_ins = dict(zip(model.stand_ins, np.maximum(proportions[n_types:], 0).tolist(), strict=True))
    outcome = Outcome(int(statistics.covered[0]), shares, stand_ins)
    diagnosis = diagnose(sample, survey, problem.marker_sums(), fitting.expected, outcome)
    estimate = fitting.estimate(
        sample,
        shares,
        statistics,
        0,
        solution.rounds,
        solution.converged,
        diagnosis.flags,
        diagnosis.unexplained,
    )
    if not (model.gives_intervals and solution.converged):
        return estimate
    found = _intervals(problem, solution, fitting, diagnosis.markers.relative_misfit(shares))
    low, high = np.minimum(found.low, estimate.proportion), np.maximum(found.high, estimate.proportion)
    return replace(
        estimate,
        ci_low=tuple(low.tolist()),
        ci_high=tuple(high.tolist()),
        detected=tuple((low > 0).tolist()),
        detection_limit=tuple(found.detection_limit.tolist()),
        sampling_error=tuple(found.sampling_error.tolist()),
    )


@dataclass(frozen=True)
class _Solution:
    proportions: np.ndarray  # with the stand-ins last
    statistics: Statistics
    rounds: int
    converged: bool


def _most_likely(problem: tiles.TiledProblem, fitting: Fitting) -> _Solution:
    ascent = fitting.ascent(problem, Move(fitting.model.uniform(1)))
    if not ascent.statistics.weight[0]:
        raise no_calls(fitting)
    ascent.run(fitting.options.max_rounds)
    return _Solution(ascent.proportions[0], ascent.statistics, ascent.rounds, ascent.converged)


def _least_squares(problem: tiles.TiledProblem, fitting: Fitting) -> _Solution:
    model = fitting.model
    coefficients = model.uniform(1)
    for _ in range(model.least_squares_rounds):
        statistics = problem.evaluate(Move(coefficients))
        if not statistics.weight[0]:
            raise no_calls(fitting)
        coefficients = model.least_squares(statistics)
    return _Solution(coefficients[0], statistics, model.least_squares_rounds, True)


def _intervals(
    problem: tiles.TiledProblem, solution: _Solution, fitting: Fitting, misfit: float
) -> Intervals:
    model, statistics = fitting.model, solution.statistics
    if statistics.curvature is None:  # EM has not needed it
        statistics = problem.evaluate(Move(solution.proportions[None]))
    assert statistics.curvature is not None
    # EM only approaches 0: a share of less than a hundredth of a fragment is absent.
    is_absent = abs(solution.proportions) * statistics.weight < 0.01
    is_absent[solution.proportions[: len(model.cell_types)].argmax()] = False
    optimum = Optimum(
        proportions=np.where(is_absent, 0, solution.proportions),
        curvature=statistics.curvature[0],
        # A sample with fewer unmethylated fragments than the atlas's background has its small shares understated.
        held_back=(statistics.gradient[0] - statistics.weight)
        * is_absent
        * model.is_stand_in("unmethylated"),
        markers=int(statistics.covered[0]),
        groups=fitting.groups,
        most_calls_per_observation=1 if model.needs_reads else CALLS_PER_FRAGMENT,
    )
    # This donor is as odd as the atlas's own were, or as the sample's misfit shows if that is more.
    leaks = np.fmax(
        model.donor_leaks, (DONOR_OVER_MISFIT * misfit + model.unseen_misfit) * fitting.expected.likeness
    )
    return intervals(optimum, partial(problem.influence, solution.proportions), leaks)
