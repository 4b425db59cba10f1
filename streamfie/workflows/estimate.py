"""From stored samples to their estimates: whole samples as tasks, or a large one as tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamfie.cluster import Failure, Workers
from streamfie.errors import InputError
from streamfie.fragments import Fragments
from streamfie.models.base import Model, Statistics
from streamfie.models.intervals import Intervals, intervals
from streamfie.models.solver import FLOOR, AlternatingAscent, Ascent, Move
from streamfie.options import FitOptions
from streamfie.results import Estimate
from streamfie.store import Stored
from streamfie.workflows import checks, tiles
from streamfie.workflows.diagnostics import diagnose

TOLERANCE, LEARNING_TOLERANCE = 1e-4, 1e-2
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
    ) -> Estimate:
        unknown = (np.nan,) * len(self.groups)
        return Estimate(
            sample.receipt.sample,
            fragments=float(statistics.fragments[row]),
            log_likelihood=float(statistics.log_likelihood[row]),
            rounds=rounds,
            converged=converged,
            regions_covered=int(statistics.covered[row]),
            flags="; ".join([*flags, *self.flags]),
            proportion=tuple((self.groups @ _tidy(shares)).tolist()),
            ci_low=unknown,
            ci_high=unknown,
            detected=(None,) * len(unknown),
            detection_limit=unknown,
        )

    def diagnose(self, sample: Stored, survey: Fragments, covered: int) -> tuple[list[str], np.ndarray]:
        return diagnose(
            sample, survey, self.expected, self.model.cell_types, covered, self.options.unknowns > 0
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
    survey = checked_survey(sample, fitting)
    model = fitting.model.for_sample(survey)
    plans = tiles.plan_tiles([sample], tiles.spans_of(sample, model), workers)
    problem = (tiles.LearningProblem if model.learns_atlas else tiles.TiledProblem)(
        workers, plans, workers.share(model)
    )
    ascent = fitting.ascent(problem, Move(model.uniform(1)))
    if not ascent.statistics.weight[0]:
        raise no_calls(fitting)
    flags, telling = fitting.diagnose(sample, survey, int(ascent.statistics.covered[0]))
    if model.is_least_squares:
        (coefficients,) = model.least_squares(problem.evaluate(Move(ascent.proportions)))
        if not coefficients.sum() > 0:
            raise InputError(
                f"{model.name} finds no signal of any cell type. The sample is too shallow, or the atlas does not suit it."
            )
        return fitting.estimate(
            sample, coefficients / coefficients.sum(), ascent.statistics, 0, 1, True, flags
        )
    ascent.run(fitting.options.max_rounds)
    shares = _tidy(ascent.proportions[0])[: len(model.cell_types)]
    estimate = fitting.estimate(
        sample, shares / shares.sum(), ascent.statistics, 0, ascent.rounds, ascent.converged, flags
    )
    if not (fitting.model.gives_intervals and ascent.converged):
        return estimate
    found = _intervals(ascent, problem, fitting, model, survey, telling, estimate)
    low, high = np.minimum(found.low, estimate.proportion), np.maximum(found.high, estimate.proportion)
    return replace(
        estimate,
        ci_low=tuple(low.tolist()),
        ci_high=tuple(high.tolist()),
        detected=tuple((low > 0).tolist()),
        detection_limit=tuple(found.detection_limit.tolist()),
    )


def _intervals(
    ascent: Ascent,
    problem: tiles.TiledProblem,
    fitting: Fitting,
    model: Model,
    survey: Fragments,
    telling: np.ndarray,
    estimate: Estimate,
) -> Intervals:
    statistics, n_types = ascent.statistics, len(fitting.model.cell_types)
    if ascent.is_em or fitting.model.learns_atlas:  # its curvature is absent, or some rounds old
        statistics = problem.evaluate(Move(ascent.proportions, rates_from=ascent.proportions))
    assert statistics.curvature is not None
    # EM only approaches 0: a share of less than a hundredth of a fragment is absent.
    shares = np.where(ascent.proportions[0] * statistics.weight < 0.01, 0, ascent.proportions[0])
    squares, hidden = shares[:n_types] ** 2, (0, len(shares) - n_types)
    systematic = model.systematic_error * np.sqrt(squares + squares @ fitting.expected.likeness)
    # A hidden column's share is handed back to the cell types in proportion.
    groups = np.column_stack([fitting.groups, *[estimate.proportion] * hidden[1]])
    scatter = problem.scatter(ascent.proportions[0])
    kept = model.information_kept(survey, ascent.proportions[0])
    statistics = replace(statistics, curvature=kept * statistics.curvature)
    return intervals(shares, statistics, scatter, np.pad(telling, hidden), np.pad(systematic, hidden), groups)
