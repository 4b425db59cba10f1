"""Quadratic problems over shares, which are never negative."""

from dataclasses import dataclass

import numpy as np

from streamfie.kernels.quadratic import Scratch, maximise

# A ridge this small only splits a share between identical columns.
TIE_BREAKER = 1e-9


@dataclass(frozen=True)
class Mixture:
    shares: np.ndarray
    variances: np.ndarray  # of the shares, by how far the rows disagree
    error: float  # root mean squared


def bounded_maximum(
    curvature: np.ndarray, slope: np.ndarray, lower: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """The maxima, at or above `lower`, of quadratics with these slopes at `start`. One problem a row."""
    size = start.shape[1]
    point = start.copy()
    scratch = Scratch(factor=np.empty((size, size)), vector=np.empty(size), free=np.empty(size, np.int64))
    maximise(np.ascontiguousarray(curvature, np.float64), slope.copy(), lower, point, scratch)
    return point


def non_negative(gram: np.ndarray, projections: np.ndarray) -> np.ndarray:
    """Non-negative least squares, from AᵀA and Aᵀy. One problem a row."""
    zeros = np.zeros(projections.shape)
    return bounded_maximum(gram, projections, zeros, zeros)


def least_error_mixture(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares with the least error, from the columns' errors as EᵀE; and the matrix that was solved."""
    # Over x ≥ 0, x·(EᵀE + 1)·x / 2 − Σx is least in the direction of the best mixture.
    gram = products + 1 + TIE_BREAKER * np.eye(len(products))
    (shares,) = normalised(non_negative(gram[None], np.ones((1, len(gram)))))
    return shares, gram


def best_mixture(columns: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> Mixture:
    """The shares, at least 0 and summing to 1, whose mixture of the columns is nearest to what was observed."""
    errors = columns - observed[:, None]
    errors *= np.sqrt(weights / weights.sum())[:, None]
    shares, gram = least_error_mixture(errors.T @ errors)
    residuals = errors @ shares
    errors *= residuals[:, None]  # in place, since a large atlas makes this the peak of a fit's memory
    is_free = shares > 0
    free = np.ix_(is_free, is_free)
    inverse = np.linalg.inv(gram[free])
    variances = np.zeros(len(shares))
    variances[is_free] = np.maximum((inverse @ (errors.T @ errors)[free] * inverse).sum(axis=1), 0)
    return Mixture(shares, variances, float(np.linalg.norm(residuals)))


def normalised(values: np.ndarray) -> np.ndarray:
    return values / values.sum(axis=1, keepdims=True)
