"""From stored samples to their estimates: whole samples as tasks, or a large one as tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamfie.cluster import Failure, Handle, Workers
from streamfie.errors import InputError
from streamfie.models.base import Model, Statistics
from streamfie.models.solver import FLOOR, AlternatingAscent, Ascent, Move
from streamfie.options import FitOptions
from streamfie.results import Estimate
from streamfie.store import Stored
from streamfie.workflows import checks, tiles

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

    def uniform(self, samples: int) -> np.ndarray:
        return np.full((samples, len(self.model.cell_types)), 1 / len(self.model.cell_types))

    def estimate(
        self,
        sample: Stored,
        shares: np.ndarray,
        statistics: Statistics,
        row: int,
        rounds: int,
        converged: bool,
    ) -> Estimate:
        return Estimate(
            sample.receipt.sample,
            flags="; ".join(self.flags),
            fragments=float(statistics.fragments[row]),
            log_likelihood=float(statistics.log_likelihood[row]),
            rounds=rounds,
            converged=converged,
            regions_covered=int(statistics.covered[row]),
            proportion=tuple((self.groups @ np.where(abs(shares) < 10 * FLOOR, 0, shares)).tolist()),
        )


def no_calls(fitting: Fitting) -> InputError:
    return InputError(
        f"no fragment has {fitting.model.min_cpgs} or more calls on the atlas's markers. "
        "Check that the sample, the regions and the atlas are of one genome build."
    )


def check_sample(sample: Stored, fitting: Fitting) -> None:
    fitting.expected.require_match(sample, checks.survey(sample))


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
    model = workers.share(fitting.model) if spread else None
    for sample, outcome in Workers().each(_estimate, spread, fitting, model, workers):
        yield _outcome(sample, outcome)


def _outcome(sample: Stored, outcome: Estimate | Failure) -> Estimate:
    return (
        Estimate.failed(sample.receipt.sample, outcome.message) if isinstance(outcome, Failure) else outcome
    )


def _estimate_in_task(sample: Stored, fitting: Fitting, memory: int) -> Estimate:
    return _estimate(sample, fitting, fitting.model, Workers(memory))


def _estimate(sample: Stored, fitting: Fitting, shared_model: Handle, workers: Workers) -> Estimate:
    check_sample(sample, fitting)
    model = fitting.model
    plans = tiles.plan_tiles([sample], tiles.spans_of(sample, model), workers)
    problem = (tiles.LearningProblem if model.learns_atlas else tiles.TiledProblem)(
        workers, plans, shared_model
    )
    ascent = fitting.ascent(problem, Move(fitting.uniform(1)))
    if not ascent.statistics.weight[0]:
        raise no_calls(fitting)
    if model.is_least_squares:
        (coefficients,) = model.least_squares(problem.evaluate(Move(ascent.proportions)))
        if not coefficients.sum() > 0:
            raise InputError(
                f"{model.name} finds no signal of any cell type. The sample is too shallow, or the atlas does not suit it."
            )
        return fitting.estimate(sample, coefficients / coefficients.sum(), ascent.statistics, 0, 1, True)
    ascent.run(fitting.options.max_rounds)
    return fitting.estimate(
        sample, ascent.proportions[0], ascent.statistics, 0, ascent.rounds, ascent.converged
    )
