"""Least squares on methylation rates: MethAtlas's non-negative form, and the plain one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.models.base import Block, Statistics
from streamfie.models.celfie import CELFIE_PAPER, L1Projection
from streamfie.models.counts import FixedCounts
from streamfie.models.simplex import non_negative


@dataclass(frozen=True)
class NormalEquations(Block):
    """Aᵀy as the gradient and AᵀA as the curvature: both add up across regions."""

    sums: Statistics

    @staticmethod
    def of(design: np.ndarray, observed: np.ndarray, fragments: float, covered: int) -> "NormalEquations":
        sums = Statistics(
            fragments=np.array([fragments]),
            covered=np.array([covered]),
            weight=np.array([len(observed)]),
            log_likelihood=np.array([np.nan]),
            gradient=(observed @ design)[None],
            curvature=(design.T @ design)[None],
        )
        return NormalEquations(sums)

    def statistics(self, proportions: np.ndarray, rates: np.ndarray | None, curvature: bool) -> Statistics:
        return self.sums


def solve_non_negative(statistics: Statistics) -> np.ndarray:
    assert statistics.curvature is not None
    return non_negative(statistics.curvature, statistics.gradient)


class Nnls(L1Projection):
    name = "nnls"
    method = "fits methylation rates by non-negative least squares"
    citation = "Moss et al., Nature Communications 9:5068, 2018"
    least_squares_rounds = 1
    takes_prior = False

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Block:
        block = super().block(samples, first_region, stop_region)
        assert isinstance(block, FixedCounts)
        counts = block.counts
        (observed,) = counts.methylated / (counts.methylated + counts.unmethylated)
        return NormalEquations.of(block.rates, observed, counts.fragments[0], counts.covered[0])

    def least_squares(self, statistics: Statistics) -> np.ndarray:
        return solve_non_negative(statistics)


class Lstsq(Nnls):
    name = "lstsq"
    method = "fits methylation rates by plain least squares"
    citation = CELFIE_PAPER

    def least_squares(self, statistics: Statistics) -> np.ndarray:
        assert statistics.curvature is not None
        return np.linalg.lstsq(statistics.curvature[0], statistics.gradient[0])[0][None]


MODELS = (Nnls, Lstsq)
