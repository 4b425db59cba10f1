"""The reducer: from summed statistics to the next proportions. It never sees a fragment."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from streamfie.models.base import Statistics
from streamfie.models.simplex import bounded_maximum, normalised

# A proportion at this floor is reported as 0. Unlike 0, an EM step can raise it.
FLOOR = 1e-14
# Sums of many logs are this uncertain, relative to their size.
ROUNDING = 1e-13
HALVINGS = 3
# Against a cell type's own curvature, and against the number of observations.
RIDGE = 1e-7
LEAST_CURVATURE = 1e-10


@dataclass(frozen=True)
class Move:
    """What the tiles are asked in a round."""

    proportions: np.ndarray  # where to evaluate
    curvature: bool = True
    # For models that re-estimate the atlas: first update its rates, from an E-step at these proportions,
    rates_from: np.ndarray | None = None
    momentum: float = 0.0  # after carrying them on by this share of their last change.
    restart: int = 0  # which random rates the unknown cell types start from


class Problem(Protocol):
    def evaluate(self, move: Move) -> Statistics: ...

    def accept(self) -> None:
        """Keep the rates of the last move."""


def em_update(proportions: np.ndarray, statistics: Statistics) -> np.ndarray:
    return normalised(proportions * statistics.gradient)


def newton_update(proportions: np.ndarray, statistics: Statistics, least_kept: float) -> np.ndarray:
    """Maximise the quadratic model of log-likelihood − C·Σα over α ≥ 0, whose optimum sums to 1.

    No proportion keeps less than `least_kept` of itself, since the model is poor far away.
    """
    assert statistics.curvature is not None
    weight = statistics.weight[:, None]
    gradient = statistics.gradient
    diagonal = np.arange(proportions.shape[1])
    curvature = statistics.curvature + (gradient[:, :, None] + (gradient - weight)[:, None, :])
    # The ridge splits a share evenly between identical cell types.
    curvature[:, diagonal, diagonal] += (
        RIDGE * statistics.curvature[:, diagonal, diagonal] + LEAST_CURVATURE * weight
    )
    lower = np.minimum(np.maximum(least_kept * proportions, FLOOR), proportions)
    target = bounded_maximum(curvature, statistics.gradient - weight, lower, proportions)
    # Newton steps can only double a proportion that is far too small; EM sets it right at once.
    growth = statistics.gradient / weight
    return normalised(np.where(growth > 2, np.maximum(target, proportions * growth), target))


class Ascent:
    """The rounds of a fit whose likelihoods are fixed. No round lowers the objective."""

    def __init__(self, problem: Problem, start: Move, is_em: bool, tolerance: float) -> None:
        self.problem = problem
        self.is_em = is_em
        self.tolerance = tolerance
        self.proportions = start.proportions
        self.statistics = problem.evaluate(replace(start, curvature=not is_em))
        self.rounds = 0
        self.gain = np.inf
        problem.accept()

    @property
    def converged(self) -> bool:
        return bool(self.statistics.gap.max() <= self.tolerance and self.tolerance > 0)

    def run(self, max_rounds: int) -> None:
        while self.rounds < max_rounds and not self.converged:
            self.step()

    def step(self) -> None:
        self.rounds += 1
        if self.is_em or not any(map(self._try, self._faster_moves())):
            update = em_update(self.proportions, self.statistics)
            self._try(Move(update, not self.is_em, rates_from=self.proportions), is_sure=True)

    def _faster_moves(self) -> Iterator[Move]:
        """Moves to try in turn before falling back on EM, which cannot fail."""
        target = self._newton_target()
        for _ in range(HALVINGS):
            yield Move(target, rates_from=target)
            target = (target + self.proportions) / 2

    def _newton_target(self) -> np.ndarray:
        # A share may fall tenfold in the first round, and ever further as the optimum nears.
        least_kept = 0.1 ** (2 ** min(self.rounds - 1, 4))
        return newton_update(self.proportions, self.statistics, least_kept)

    def _try(self, move: Move, is_sure: bool = False) -> bool:
        trial = self.problem.evaluate(move)
        present = self.statistics
        gain = trial.objective - present.objective
        if not is_sure and not gain >= -ROUNDING * (abs(present.objective) + trial.weight.sum()):
            return False
        self.problem.accept()
        self.proportions = move.proportions
        self.gain = gain
        self.statistics = trial if move.curvature else replace(trial, curvature=present.curvature)
        return True


class AlternatingAscent(Ascent):
    """For models that also re-estimate the atlas: Newton steps in α, EM steps in β, and momentum in both."""

    ROUNDS_PER_CURVATURE = 8
    streak = 0  # moves with momentum that have succeeded in a row
    last_target: np.ndarray | None = None

    @property
    def converged(self) -> bool:
        return super().converged and self.gain <= self.tolerance

    def _faster_moves(self) -> Iterator[Move]:
        target = self._newton_target()
        before = self.last_target
        self.last_target = target
        self.streak += 1
        if before is not None and self.rounds > 3:
            momentum = self.streak / (self.streak + 3)
            ahead = normalised(np.maximum(target + momentum * (target - before), target / 2))
            # The curvature changes slowly, and costs more than the rest of a round.
            renews = self.rounds < self.ROUNDS_PER_CURVATURE or self.rounds % self.ROUNDS_PER_CURVATURE == 0
            yield Move(ahead, renews, rates_from=ahead, momentum=momentum)
        self.streak = 0
        yield from super()._faster_moves()
