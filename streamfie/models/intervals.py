"""95% intervals for proportions, from sums that the blocks give at the optimum.

The variance is a sandwich over regions, since a region's fragments share the atlas's error and the
donor's. A share that rests on few fragments is skewed, as in Wilson's interval for a proportion.
"""

from dataclasses import dataclass

import numpy as np

from streamfie.models.base import Statistics

Z = 1.959964
Z_POWER = 1.644854
# With fewer regions for each cell type, their scatter says too little; the likelihood's own curvature is added.
FEW_REGIONS_PER_TYPE = 3


@dataclass(frozen=True)
class Intervals:
    low: np.ndarray
    high: np.ndarray
    detection_limit: np.ndarray  # the share that would be detected 19 times in 20


def intervals(
    shares: np.ndarray,
    statistics: Statistics,
    scatter: np.ndarray,
    telling: np.ndarray,
    systematic: np.ndarray,
    groups: np.ndarray,
) -> Intervals:
    """scatter: Σ s sᵀ over regions' scores. telling: for each type, the fragments that could show it.

    systematic: a standard deviation that no depth reduces. groups: (reported names, cell types) sums.
    """
    assert statistics.curvature is not None
    curvature, slope, present = (
        statistics.curvature[0],
        statistics.gradient[0] - statistics.weight[0],
        shares > 0,
    )
    inverse = _inverse_on_simplex(curvature, present)
    plain, sandwich = np.diag(inverse), inverse @ scatter @ inverse
    n_present, n_regions = int(present.sum()), int(statistics.covered[0])
    sandwich *= n_regions / max(n_regions - n_present + 1, 1)
    if n_regions < FEW_REGIONS_PER_TYPE * n_present:
        sandwich += inverse
    excess = max(float(np.median(np.diag(sandwich)[present] / plain[present])), 1.0) if n_present > 1 else 1.0

    estimate, members = groups @ shares, groups.sum(axis=1)
    # One type's scatter is itself noisy, so it is not allowed far below what the others show.
    variance = np.maximum(
        *(np.einsum("gi,ij,gj->g", groups, v, groups) for v in (sandwich, 0.7 * excess * inverse))
    )
    per_share = members / np.maximum(groups @ telling, 1e-9)
    skew = Z**2 * per_share * (1 - 2 * estimate) / 2
    centre, half = estimate + skew, np.sqrt(Z**2 * (variance + groups @ systematic**2) + skew**2)
    low, high = centre - half, centre + half
    reach = np.hypot(_reach_from_zero(curvature, slope, inverse, shares, excess), Z * systematic)
    high = np.where(estimate > 0, high, (groups * reach).max(axis=1))

    # What the variance would be at a share of 0: the background that the other types give each type's markers.
    small = (estimate > 0) & (estimate <= np.median(estimate[estimate > 0]))
    background = max(float(np.median((variance / per_share - estimate)[small])), 0.0)
    own = np.where(low > 0, 0, variance + groups @ systematic**2 - estimate * per_share)
    limit = (Z + Z_POWER) * np.sqrt(np.maximum(background * per_share, own)) + (Z**2 + Z_POWER**2) * per_share
    return Intervals(np.clip(low, 0, estimate), np.clip(high, estimate, 1), np.minimum(limit, 1))


def _inverse_on_simplex(curvature: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The covariance that the curvature implies, while the present shares keep their sum and the others stay 0."""
    n = int(present.sum())
    centring = np.eye(n) - 1 / n
    # A share cannot be less certain than 0 to 1; this keeps twins' wide intervals finite.
    own = (
        centring
        @ np.linalg.inv(centring @ curvature[np.ix_(present, present)] @ centring + np.eye(n))
        @ centring
    )
    inverse = np.zeros(curvature.shape)
    inverse[np.ix_(present, present)] = own
    return inverse


def _reach_from_zero(
    curvature: np.ndarray, slope: np.ndarray, inverse: np.ndarray, shares: np.ndarray, excess: float
) -> np.ndarray:
    """How far each absent type can rise, the present ones making way, until the likelihood has fallen too far."""
    directions = np.eye(len(shares)) - shares
    pulls = directions @ curvature
    bend = np.maximum(
        np.einsum("ij,ij->i", pulls, directions) - np.einsum("ij,ij->i", pulls @ inverse, pulls), 0
    )
    fall, drop = np.maximum(-slope, 0), excess * Z**2 / 2
    return 2 * drop / np.maximum(fall + np.sqrt(fall**2 + 2 * bend * drop), 1e-9)
