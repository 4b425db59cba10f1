"""From stored samples to their estimates: whole samples as tasks, or a large one as tiles."""

from collections.abc import Iterator, Sequence
from concurrent import futures
from dataclasses import replace
from functools import partial

import numpy as np

from streamfie.engine import tiles
from streamfie.engine.cluster import Failure, Workers, guarded
from streamfie.engine.fitting import Fitting, Solution, without_floor
from streamfie.engine.outcome import Estimate
from streamfie.engine.problems import LearningProblem, TiledProblem
from streamfie.errors import InputError
from streamfie.models.solver import Move
from streamfie.quality.checks import checked_subsample
from streamfie.quality.evidence import Evidence
from streamfie.quality.flags import flags_of
from streamfie.quality.intervals import CALLS_PER_FRAGMENT, Intervals, Optimum, intervals
from streamfie.quality.qc.conversion import excess_failure
from streamfie.store import Stored
from streamfie.store.memory import in_memory

# Blood donors who were left out of an atlas differ from it by this many times the squared misfit that they show.
DONOR_OVER_MISFIT = 1.5
# A sample with fewer blocks is not worth spreading over idle workers.
BLOCKS_WORTH_SPREADING = 8
FEW_BLOCKS = 3
# EM only approaches 0, so a share of less than this much of one fragment is taken as absent.
LEAST_FRAGMENTS_PRESENT = 0.01


def estimate_each(samples: Sequence[Stored], fitting: Fitting, workers: Workers) -> Iterator[Estimate]:
    """Fit each sample on its own, yielding as they finish."""
    workers = fitting.make_room(workers, samples)
    has_idle_workers = 2 * len(samples) <= workers.count
    whole: list[Stored] = []
    spread: list[Stored] = []
    most_needed = 1
    for sample in samples:
        spans = tiles.spans_of(sample, fitting.model)
        needed = tiles.workers_needed(spans, workers.memory)
        is_slow = len(spans) >= BLOCKS_WORTH_SPREADING or fitting.model.learns_atlas
        (spread if needed > 1 or (has_idle_workers and is_slow) else whole).append(sample)
        most_needed = max(most_needed, needed)
    if most_needed > workers.count and len(spread) >= workers.count:
        # Most blocks would be read again each round anyway, so the workers need not wait for each other.
        whole += spread
        spread = []
    for sample, outcome in workers.each(_estimate_in_task, whole, fitting, workers.memory):
        yield _outcome(sample, outcome)
    yield from _estimate_in_tiles(
        spread, fitting, workers, max(min(workers.count // most_needed, len(spread)), 1)
    )


def _estimate_in_tiles(
    samples: list[Stored], fitting: Fitting, workers: Workers, at_once: int
) -> Iterator[Estimate]:
    """Each sample gets its share of the workers, and a thread here for its solver."""
    solvers = futures.ThreadPoolExecutor(at_once, "streamfie-solver")
    try:
        outcomes = solvers.map(lambda sample: guarded(_estimate, sample, fitting, workers, at_once), samples)
        yield from map(_outcome, samples, outcomes)
    finally:
        solvers.shutdown(wait=False, cancel_futures=True)


def _outcome(sample: Stored, outcome: Estimate | Failure) -> Estimate:
    if isinstance(outcome, Failure):
        return Estimate.failed(sample.receipt.sample, outcome.message)
    return outcome


def _estimate_in_task(sample: Stored, fitting: Fitting, memory: int) -> Estimate:
    return _estimate(sample, fitting, Workers.alone(memory), 1)


def _estimate(sample: Stored, fitting: Fitting, workers: Workers, sharing: int) -> Estimate:
    model = fitting.model.allowing_for(excess_failure(sample.receipt.qc))
    if len(sample.receipt.row_groups) <= FEW_BLOCKS and not workers.are_elsewhere:
        sample = in_memory(sample)  # the checks would read it all too
    subsample = checked_subsample(sample, fitting.expected, fitting.options.unknowns > 0)
    kind = LearningProblem if model.learns_atlas else TiledProblem
    problem = kind(workers, [sample], tiles.spans_of(sample, model), model, sharing)
    solve = _least_squares if model.least_squares_rounds else _most_likely
    solution = solve(problem, fitting)
    of_types, of_stand_ins = np.split(without_floor(solution.proportions[0]), [len(model.cell_types)])
    if not of_types.sum() > 0:
        raise InputError(
            f"{model.name} finds no signal of any cell type. The sample is too shallow, or the atlas does not suit it."
        )
    shares = of_types / of_types.sum()
    evidence = Evidence(
        receipt=sample.receipt,
        subsample=subsample,
        sums=problem.marker_sums(),
        expected=fitting.expected,
        covered=int(solution.statistics.covered[0]),
        fitted_shares=shares,
        stand_ins=dict(zip(model.stand_ins, np.maximum(of_stand_ins, 0).tolist(), strict=True)),
    )
    estimate = fitting.estimate(
        sample.receipt.sample, shares, solution, 0, flags_of(evidence), evidence.unexplained
    )
    if not (model.gives_intervals and solution.converged):
        return estimate
    found = _intervals(problem, solution, fitting, evidence.markers.relative_misfit(shares))
    low = np.minimum(found.low, estimate.proportion)
    high = np.maximum(found.high, estimate.proportion)
    return replace(
        estimate,
        ci_low=tuple(low.tolist()),
        ci_high=tuple(high.tolist()),
        detected=tuple((low > 0).tolist()),
        detection_limit=tuple(found.detection_limit.tolist()),
        sampling_error=tuple(found.sampling_error.tolist()),
    )


def _most_likely(problem: TiledProblem, fitting: Fitting) -> Solution:
    ascent = fitting.ascent(problem, Move(fitting.model.uniform(1)))
    if not ascent.statistics.weight[0]:
        raise fitting.no_calls()
    ascent.run(fitting.options.max_rounds)
    return Solution.of(ascent)


def _least_squares(problem: TiledProblem, fitting: Fitting) -> Solution:
    model = fitting.model
    coefficients = model.uniform(1)
    for _ in range(model.least_squares_rounds):
        statistics = problem.evaluate(Move(coefficients))
        if not statistics.weight[0]:
            raise fitting.no_calls()
        coefficients = model.least_squares(statistics)
    return Solution(coefficients, statistics, model.least_squares_rounds, converged=True)


def _intervals(problem: TiledProblem, solution: Solution, fitting: Fitting, misfit: float) -> Intervals:
    model = fitting.model
    statistics = solution.statistics
    if statistics.curvature is None:  # EM has not needed it
        statistics = problem.evaluate(Move(solution.proportions))
    assert statistics.curvature is not None
    (proportions,) = solution.proportions
    is_absent = abs(proportions) * statistics.weight < LEAST_FRAGMENTS_PRESENT
    is_absent[proportions[: len(model.cell_types)].argmax()] = False
    slopes = statistics.gradient[0] - statistics.weight
    optimum = Optimum(
        proportions=np.where(is_absent, 0, proportions),
        curvature=statistics.curvature[0],
        # A sample with fewer unmethylated fragments than the atlas's background has its small shares understated.
        held_back=slopes * is_absent * model.is_stand_in("unmethylated"),
        markers=int(statistics.covered[0]),
        groups=fitting.groups,
        most_calls_per_observation=1 if model.needs_reads else CALLS_PER_FRAGMENT,
    )
    # This donor is as odd as the atlas's own were, or as the sample's misfit shows if that is more.
    oddity = DONOR_OVER_MISFIT * misfit + model.unseen_misfit
    leaks = np.fmax(model.donor_leaks, oddity * fitting.expected.confusability)
    return intervals(optimum, partial(problem.influence, proportions), leaks)
