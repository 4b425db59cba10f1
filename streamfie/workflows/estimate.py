"""From stored samples to their estimates: whole samples as tasks, or a large one as tiles."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamfie.cluster import Failure, Handle, Workers
from streamfie.errors import InputError
from streamfie.models.base import Model
from streamfie.models.solver import FLOOR, Ascent
from streamfie.options import FitOptions
from streamfie.results import Estimate
from streamfie.store import Stored
from streamfie.workflows import tiles

TOLERANCE = 1e-4
# A sample with fewer blocks is not worth spreading over idle workers.
BLOCKS_WORTH_SPREADING = 8


def estimate_each(
    samples: Sequence[Stored], model: Model, options: FitOptions, workers: Workers
) -> Iterator[Estimate]:
    """Fit each sample on its own, yielding as they finish."""
    whole: list[Stored] = []
    spread: list[Stored] = []
    for sample in samples:
        spans = tiles.spans_of(sample, model)
        has_idle_workers = 2 * len(samples) <= workers.count and len(spans) >= BLOCKS_WORTH_SPREADING
        (spread if has_idle_workers or not tiles.fits_one_worker(spans, workers.memory) else whole).append(
            sample
        )
    for sample, outcome in workers.each(_estimate_in_task, whole, model, (options, workers.memory)):
        yield _outcome(sample, outcome)
    shared = workers.share(model) if spread else None
    for sample, outcome in Workers().each(
        lambda sample: _estimate(sample, model, shared, options, workers), spread
    ):
        yield _outcome(sample, outcome)


def _outcome(sample: Stored, outcome: Estimate | Failure) -> Estimate:
    return (
        Estimate.failed(sample.receipt.sample, outcome.message) if isinstance(outcome, Failure) else outcome
    )


def _estimate_in_task(sample: Stored, model: Model, settings: tuple[FitOptions, int]) -> Estimate:
    options, memory = settings
    return _estimate(sample, model, model, options, Workers(memory))


def _estimate(
    sample: Stored, model: Model, shared: Handle, options: FitOptions, workers: Workers
) -> Estimate:
    problem = tiles.TiledProblem(
        workers, tiles.plan_tiles([sample], tiles.spans_of(sample, model), workers), shared
    )
    uniform = np.full((1, len(model.cell_types)), 1 / len(model.cell_types))
    tolerance = TOLERANCE if options.tolerance is None else options.tolerance
    ascent = Ascent(problem, uniform, options.solver == "em", tolerance)
    if not ascent.statistics.weight[0]:
        raise InputError("no fragment has enough calls on the atlas's CpGs.")
    ascent.run(options.max_rounds)
    shares = np.where(ascent.proportions[0] < 10 * FLOOR, 0, ascent.proportions[0])
    return Estimate(
        sample.receipt.sample,
        fragments=float(ascent.statistics.fragments[0]),
        log_likelihood=float(ascent.statistics.log_likelihood[0]),
        rounds=ascent.rounds,
        converged=ascent.converged,
        regions_covered=sample.receipt.regions_covered,
        proportion=tuple(shares.tolist()),
    )
