"""The reducer: from summed statistics to the next proportions. It never sees a fragment."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamfie.kernels.quadratic import maximise
from streamfie.models.base import Statistics

# A proportion at this floor is reported as 0. Unlike 0, an EM step can raise it.
FLOOR = 1e-14
# Sums of many logs are this uncertain, relative to their size.
ROUNDING = 1e-13
HALVINGS = 3
RIDGE = 1e-7


@dataclass(frozen=True)
class Move:
    """What the tiles are asked in a round."""

    proportions: np.ndarray  # where to evaluate
    curvature: bool = True


class Problem(Protocol):
    def evaluate(self, move: Move) -> Statistics: ...


def bounded_maximum(
    curvature: np.ndarray, slope: np.ndarray, lower: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """The maxima, at or above `lower`, of quadratics with these slopes at `start`. One problem a row."""
    size, point = start.shape[1], start.copy()
    scratch = np.empty((size, size)), np.empty(size), np.empty(size, np.int64)
    maximise(np.ascontiguousarray(curvature, np.float64), slope.copy(), lower, point, *scratch)
    return point


def normalised(values: np.ndarray) -> np.ndarray:
    return values / values.sum(axis=1, keepdims=True)


def em_update(proportions: np.ndarray, statistics: Statistics) -> np.ndarray:
    return normalised(proportions * statistics.gradient)


def newton_update(proportions: np.ndarray, statistics: Statistics, least_kept: float) -> np.ndarray:
    """Maximise the quadratic model of log-likelihood − C·Σα over α ≥ 0, whose optimum sums to 1.

    No proportion keeps less than `least_kept` of itself, since the model is poor far away.
    """
    assert statistics.curvature is not None
    weight = statistics.weight[:, None]
    curvature, diagonal = statistics.curvature.copy(), np.arange(proportions.shape[1])
    # The ridge splits a share evenly between identical cell types.
    centred = curvature[:, diagonal, diagonal] - 2 * statistics.gradient + weight
    curvature[:, diagonal, diagonal] += RIDGE * np.abs(centred) + 1e-10 * weight
    lower = np.minimum(np.maximum(least_kept * proportions, FLOOR), proportions)
    target = bounded_maximum(curvature, statistics.gradient - weight, lower, proportions)
    # Newton steps can only double a proportion that is far too small; EM sets it right at once.
    growth = statistics.gradient / weight
    return normalised(np.where(growth > 2, np.maximum(target, proportions * growth), target))


class Ascent:
    """The rounds of one fit. Every accepted round leaves the objective no lower."""

    def __init__(self, problem: Problem, start: np.ndarray, is_em: bool, tolerance: float) -> None:
        self.problem, self.is_em, self.tolerance = problem, is_em, tolerance
        self.proportions = start
        self.statistics = problem.evaluate(Move(start, curvature=not is_em))
        self.rounds = 0

    @property
    def converged(self) -> bool:
        return bool(self.statistics.gap.max() <= self.tolerance and self.tolerance > 0)

    def run(self, max_rounds: int) -> None:
        while self.rounds < max_rounds and not self.converged:
            self.step()

    def step(self) -> None:
        self.rounds += 1
        if not self.is_em:
            target = newton_update(self.proportions, self.statistics, 0.1 ** (2 ** min(self.rounds - 1, 4)))
            for _ in range(HALVINGS):
                if self._try(Move(target)):
                    return
                target = (target + self.proportions) / 2
        self._try(Move(em_update(self.proportions, self.statistics), curvature=not self.is_em), is_sure=True)

    def _try(self, move: Move, is_sure: bool = False) -> bool:
        trial, present = self.problem.evaluate(move), self.statistics.objective
        if is_sure or trial.objective >= present - ROUNDING * (abs(present) + trial.weight.sum()):
            self.proportions, self.statistics = move.proportions, trial
            return True
        return False
