"""Joint fits: every sample has its own proportions, and all share one re-estimated atlas."""

import itertools
from collections.abc import Sequence

import numpy as np

from streamfie.atlas import Atlas, Counts
from streamfie.cluster import Workers
from streamfie.errors import InputError
from streamfie.models.learning import LearningModel
from streamfie.models.solver import Ascent, Move, normalised
from streamfie.progress import log, track
from streamfie.results import Estimate
from streamfie.store import Stored
from streamfie.workflows import tiles
from streamfie.workflows.checkpoint import Checkpoint
from streamfie.workflows.estimate import Fitting, check_sample, no_calls

MAX_SAMPLES = 5000
# Each random start gets this many rounds; the best then goes on alone.
TRIAL_ROUNDS = 25


def estimate_jointly(
    samples: Sequence[Stored], fitting: Fitting, workers: Workers, checkpoint: Checkpoint
) -> tuple[list[Estimate], Atlas | None]:
    model, options = fitting.model, fitting.options
    assert isinstance(model, LearningModel)
    if len(samples) > MAX_SAMPLES:
        raise InputError(
            f"A joint fit takes at most {MAX_SAMPLES:,} samples, not {len(samples):,}. Learn the atlas from a "
            "store of fewer, then fit all of them with its fitted_atlas.tsv."
        )
    failed = {
        s.receipt.sample: outcome.message
        for s, outcome in workers.each(check_sample, samples, fitting)
        if outcome
    }
    while samples := [sample for sample in samples if sample.receipt.sample not in failed]:
        plans = tiles.plan_tiles(samples, tiles.joint_spans(samples, model), workers)
        problem = tiles.LearningProblem(workers, plans, workers.share(model))
        best = fitting.ascent(problem, Move(fitting.uniform(len(samples))))
        if not (empty := list(itertools.compress(samples, best.statistics.weight == 0))):
            break
        failed |= {sample.receipt.sample: str(no_calls(fitting)) for sample in empty}
        del problem, best
    failures = [Estimate.failed(name, message) for name, message in failed.items()]
    if not samples:
        return failures, None
    if not checkpoint.resume(best) and options.unknowns and options.restarts > 1 and options.solver != "em":
        best = _best_start(best, problem, fitting)
    rounds = iter(lambda: best.converged or best.rounds >= options.max_rounds, True)
    for _ in track(rounds, None, "Fitting jointly", "round"):
        checkpoint.offer(best)
        best.step()
    estimates, atlas = _conclude(samples, best, model, fitting)
    return failures + estimates, atlas


def _best_start(best: Ascent, problem: tiles.LearningProblem, fitting: Fitting) -> Ascent:
    options = fitting.options
    rounds = min(TRIAL_ROUNDS, options.max_rounds)
    best.run(rounds)
    for restart in track(range(1, options.restarts), options.restarts - 1, "Trying other starts", "start"):
        start = normalised(
            np.random.default_rng([options.seed, restart]).gamma(2, size=best.proportions.shape)
        )
        other = fitting.ascent(problem.restarted(), Move(start, restart=restart))
        other.run(rounds)
        log.debug(
            "start %d: %.3f against %.3f", restart, other.statistics.objective, best.statistics.objective
        )
        best = max(best, other, key=lambda ascent: ascent.statistics.objective)
    return best


def _conclude(
    samples: Sequence[Stored], ascent: Ascent, model: LearningModel, fitting: Fitting
) -> tuple[list[Estimate], Atlas]:
    assert isinstance(ascent.problem, tiles.LearningProblem)
    known = len(model.cell_types) - model.unknowns
    by_share = known + np.argsort(-ascent.proportions[:, known:].mean(axis=0), kind="stable")
    order = np.concatenate([np.arange(known), by_share])
    methylated, depth = ascent.problem.fitted_counts(ascent.proportions)[:, :, order]
    estimates = [
        fitting.estimate(
            sample, ascent.proportions[row, order], ascent.statistics, row, ascent.rounds, ascent.converged
        )
        for row, sample in enumerate(samples)
    ]
    return estimates, Atlas(model.cell_types, model.loci, Counts(model.loci, methylated, depth))
