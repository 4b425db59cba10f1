"""The E-step of every read-level model. Models differ only in how they fill the likelihoods."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamfie.core.ragged import count_runs
from streamfie.kernels import likelihood as kernels
from streamfie.kernels.markers import add_influence
from streamfie.kernels.rates import weighted_logs
from streamfie.models.base import Block, Influence, Statistics
from streamfie.models.loci import Located


class EStep(NamedTuple):
    """What an E-step's kernel fills."""

    evidence: np.ndarray
    gradient: np.ndarray
    scores: np.ndarray

    @staticmethod
    def blank(n_rows: int, width: int, curvature: bool) -> "EStep":
        return EStep(np.empty(n_rows), np.zeros(width), np.empty((n_rows * curvature, width), np.float32))

    def statistics(
        self, counts: np.ndarray, covered: int, n_types: int, log_scale: float, curvature: bool
    ) -> Statistics:
        total = counts.sum(keepdims=True)
        second = (
            (self.scores.T @ self.scores)[None, :n_types, :n_types].astype(np.float64) if curvature else None
        )
        log_likelihood = np.array([log_scale + weighted_logs(counts, self.evidence)])
        return Statistics(
            total, np.array([covered]), total, log_likelihood, self.gradient[None, :n_types], second
        )


def with_zeros(shares: np.ndarray, width: int) -> np.ndarray:
    """For the columns that pad a table."""
    wide = np.zeros(width)
    wide[: len(shares)] = shares
    return wide


@dataclass(frozen=True)
class Patterns(Block):
    """One sample's likelihoods L[pattern, cell type], each row scaled to sum to 1."""

    likelihoods: np.ndarray
    counts: np.ndarray
    regions: np.ndarray
    rows: np.ndarray  # of the batch that they came from
    log_scale: float  # what the scaling took out of the log-likelihood

    @staticmethod
    def independent(located: Located, rates: np.ndarray, dtype: type = np.float32) -> "Patterns":
        """Calls are independent given the column. rates: (loci, columns)."""
        out: np.ndarray = np.empty((len(located.rows), rates.shape[1]), dtype)
        scales = np.empty(len(out))
        log_scale = kernels.multiply_calls(located, rates, np.empty(out.shape[1]), out, scales)
        log_scale += weighted_logs(located.counts, scales)
        return Patterns(out, located.counts, located.regions, located.rows, log_scale)

    def mixed(self, weights: np.ndarray, places: np.ndarray) -> "Patterns":
        """Take the columns as states, on which cell types put the weights (states, cell types) at each row's place."""
        out = np.empty((len(self.counts), weights.shape[2]), np.float32)
        scales = np.empty(len(self.counts))
        kernels.mix_states(self.likelihoods, places, weights, np.empty(out.shape[1]), out, scales)
        return Patterns(
            out, self.counts, self.regions, self.rows, self.log_scale + weighted_logs(self.counts, scales)
        )

    @cached_property
    def covered(self) -> int:
        return count_runs(self.regions)

    def posteriors(self, proportions: np.ndarray) -> np.ndarray:
        """The chance that each row came from each cell type."""
        joint = self.likelihoods[:, : len(proportions)] * proportions
        return joint / joint.sum(axis=1, keepdims=True)

    def influence(self, proportions: np.ndarray, directions: np.ndarray) -> Influence:
        likelihoods = self.likelihoods[:, : len(proportions)]
        scores = likelihoods / (likelihoods @ proportions.astype(likelihoods.dtype))[:, None] - 1
        pulls = scores @ directions.astype(scores.dtype)
        sums = np.zeros((len(fields(Influence)), pulls.shape[1]))
        add_influence(self.regions, self.counts, pulls, np.zeros((2, pulls.shape[1])), sums)
        return Influence(*sums)

    def statistics(self, proportions: np.ndarray, rates: np.ndarray | None, curvature: bool) -> Statistics:
        (shares,) = proportions
        n_rows, width = self.likelihoods.shape
        sums = EStep.blank(n_rows, width, curvature)
        kernels.e_step(self.likelihoods, self.counts, with_zeros(shares, width), *sums)
        return sums.statistics(self.counts, self.covered, len(shares), self.log_scale, curvature)
