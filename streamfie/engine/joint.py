"""Joint fits: every sample has its own proportions, and all share one re-estimated atlas."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamfie.atlas import Atlas, Counts
from streamfie.engine import tiles
from streamfie.engine.checkpoint import Checkpoint
from streamfie.engine.cluster import Failure, Workers
from streamfie.engine.fitting import Fitting, Solution
from streamfie.engine.outcome import Estimate
from streamfie.engine.problems import LearningProblem
from streamfie.errors import InputError
from streamfie.io.progress import log, track
from streamfie.models.learning import LearningModel
from streamfie.models.simplex import normalised
from streamfie.models.solver import Ascent, Move
from streamfie.quality.checks import checked_subsample
from streamfie.quality.evidence import Evidence
from streamfie.quality.expectations import Expectations
from streamfie.quality.flags import flags_of
from streamfie.quality.marker_sums import MarkerSums
from streamfie.store import Stored

MAX_SAMPLES = 5000
# Each random start gets this many rounds; the best then goes on alone.
TRIAL_ROUNDS = 25
# An unknown with less than this cannot have taken much from the known types.
LOOSE_SHARE = 0.02


@dataclass(frozen=True)
class _Diagnosis:
    flags: list[str]
    unexplained: float


def estimate_jointly(
    samples: Sequence[Stored], fitting: Fitting, workers: Workers, checkpoint: Checkpoint
) -> tuple[list[Estimate], Atlas | None]:
    model = fitting.model
    options = fitting.options
    assert isinstance(model, LearningModel)
    if len(samples) > MAX_SAMPLES:
        raise InputError(
            f"A joint fit takes at most {MAX_SAMPLES:,} samples, not {len(samples):,}. Learn the atlas from a "
            "store of fewer, then fit all of them with its fitted_atlas.tsv."
        )
    workers = fitting.make_room(workers, samples, needs_whole_model=False)
    outcomes = workers.each(_diagnose, samples, fitting.expected, options.unknowns > 0)
    diagnosed = {sample.receipt.sample: outcome for sample, outcome in outcomes}
    failed = {name: outcome.message for name, outcome in diagnosed.items() if isinstance(outcome, Failure)}
    while samples := [sample for sample in samples if sample.receipt.sample not in failed]:
        problem = LearningProblem(workers, samples, tiles.joint_spans(samples, model), model)
        best = fitting.ascent(problem, Move(model.uniform(len(samples))))
        if not (empty := list(itertools.compress(samples, best.statistics.weight == 0))):
            break
        failed |= {sample.receipt.sample: str(fitting.no_calls()) for sample in empty}
        del problem, best
    failures = [Estimate.failed(name, message) for name, message in failed.items()]
    if not samples:
        return failures, None
    if not checkpoint.resume(best) and options.unknowns and options.restarts > 1 and options.solver != "em":
        best = _best_start(best, problem, fitting)
    for _ in track(_rounds(best, options.max_rounds), None, "Fitting jointly", "round"):
        checkpoint.offer(best)
        best.step()
    estimates, atlas = _conclude(samples, best, model, fitting, diagnosed)
    return failures + estimates, atlas


def _rounds(ascent: Ascent, most: int) -> Iterator[int]:
    while not ascent.converged and ascent.rounds < most:
        yield ascent.rounds


def _diagnose(sample: Stored, expected: Expectations, has_unknowns: bool) -> _Diagnosis:
    evidence = Evidence(
        receipt=sample.receipt,
        subsample=checked_subsample(sample, expected, has_unknowns),
        sums=MarkerSums.concat([MarkerSums.of(rows, None) for rows in sample.row_groups()]),
        expected=expected,
        covered=sample.receipt.regions_covered,
        fitted_shares=None,
        stand_ins={},
        has_unknowns=has_unknowns,
    )
    return _Diagnosis(flags_of(evidence), evidence.unexplained)


def _loose_unknowns(shares: np.ndarray, model: LearningModel) -> list[str]:
    """An unknown that absorbs some of the known types fits as well as a pure one, so no cohort pins its share."""
    known = len(model.cell_types) - model.unknowns
    flags = []
    for column in range(known, len(model.cell_types)):
        if shares[column] > LOOSE_SHARE:
            flags.append(
                f"the share of {model.cell_types[column]} is loose: it may include known cell types, which then come out low"
            )
    return flags


def _best_start(best: Ascent, problem: LearningProblem, fitting: Fitting) -> Ascent:
    options = fitting.options
    rounds = min(TRIAL_ROUNDS, options.max_rounds)
    best.run(rounds)
    for restart in track(range(1, options.restarts), options.restarts - 1, "Trying other starts", "start"):
        random = np.random.default_rng([options.seed, restart])
        start = normalised(random.gamma(2, size=best.proportions.shape))
        other = fitting.ascent(problem.restarted(), Move(start, restart=restart))
        other.run(rounds)
        log.debug(
            "start %d: %.3f against %.3f", restart, other.statistics.objective, best.statistics.objective
        )
        best = max(best, other, key=lambda ascent: ascent.statistics.objective)
    return best


def _conclude(
    samples: Sequence[Stored],
    ascent: Ascent,
    model: LearningModel,
    fitting: Fitting,
    diagnosed: dict[str, _Diagnosis],
) -> tuple[list[Estimate], Atlas]:
    assert isinstance(ascent.problem, LearningProblem)
    known = len(model.cell_types) - model.unknowns
    by_share = known + np.argsort(-ascent.proportions[:, known:].mean(axis=0), kind="stable")
    order = np.concatenate([np.arange(known), by_share])
    methylated, depth = ascent.problem.fitted_counts(ascent.proportions)[:, :, order]
    solution = Solution.of(ascent)
    estimates = []
    for row, sample in enumerate(samples):
        name = sample.receipt.sample
        shares = ascent.proportions[row, order]
        flags = diagnosed[name].flags + _loose_unknowns(shares, model)
        estimates.append(fitting.estimate(name, shares, solution, row, flags, diagnosed[name].unexplained))
    counts = Counts(model.intervals, methylated, depth, model.loci.is_summed)
    return estimates, Atlas(model.cell_types, model.intervals, counts)
