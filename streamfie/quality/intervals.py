"""95% intervals, detection and detection limits, which all come from one variance function.

If a cell type's true share were x, its estimate would vary by

    V(x) = background + per_share · x + relative · x².

The interval holds every x within 1.96 √V(x) of the estimate. A type is detected if that excludes 0, and its
detection limit is the x that would be detected 19 times in 20.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from streamfie.atlas.rates import squared_distances
from streamfie.atlas.summary import INSEPARABLE_DISTANCE
from streamfie.models.base import Influence

Z = 1.959964
Z_POWER = 1.644854
# Of the error by which a type's markers disagree, this much is taken to be common to them all.
SHARED_MISFIT = 0.05
# An absent type seldom comes near its upper end, so half of that counts against the types that it would replace.
RIVAL_SHARE = 0.5
# In real plasma, a fragment gives a marker about this many calls.
CALLS_PER_FRAGMENT = 3
# No donor is taken to give more than this variance to another type, or (the second) to all others together.
MOST_LEAK = 0.25
MOST_RELATIVE_VARIANCE = 0.1
# A donor is odd in many directions, even if the atlas lists only one or two other types for it to be taken for.
LEAST_DIRECTIONS = 6


@dataclass(frozen=True)
class Intervals:
    low: np.ndarray
    high: np.ndarray
    detection_limit: np.ndarray
    sampling_error: np.ndarray


@dataclass(frozen=True)
class Variance:
    """V(x) for each estimate."""

    background: np.ndarray
    per_share: np.ndarray
    relative: np.ndarray

    def within(self, centre: np.ndarray, z: float) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest x with (x − centre)² ≤ z² V(x)."""
        bend = 1 - z**2 * self.relative
        middle = (centre + z**2 * self.per_share / 2) / bend
        half = np.sqrt(np.maximum(middle**2 - (centre**2 - z**2 * self.background) / bend, 0))
        return middle - half, middle + half


@dataclass(frozen=True)
class Optimum:
    """A fit's proportions, with the stand-ins last, and the information about them."""

    proportions: np.ndarray
    curvature: np.ndarray
    # The likelihood's slope along a stand-in that the data would take below 0; 0 for the other columns.
    held_back: np.ndarray
    markers: int
    groups: np.ndarray  # (reported names, cell types): which cell types each name sums
    # Reads are independent. Counts do not say how many of a marker's calls came from one fragment.
    most_calls_per_observation: float

    @property
    def explained(self) -> float:
        return float(self.proportions[: self.groups.shape[1]].sum())

    @property
    def shares(self) -> np.ndarray:
        return self.proportions[: self.groups.shape[1]] / self.explained


@dataclass(frozen=True)
class Sensitivity:
    """How some estimates follow the data."""

    directions: np.ndarray  # (columns, estimates): an observation moves them by its scores times these
    trades: np.ndarray  # (estimates, cell types): how far they move as an absent type rises by 1
    shifts: np.ndarray  # how far they would move if no stand-in were held back


@dataclass(frozen=True)
class Errors:
    """For each estimate, what the sample itself shows."""

    sampling: np.ndarray  # the variance if its observations were independent
    scatter: np.ndarray  # the variance by how far its markers disagree
    per_share: np.ndarray  # the sampling variance that a unit of share adds
    markers: np.ndarray  # how many it rests on


def intervals(
    optimum: Optimum, influence_of: Callable[[np.ndarray], Influence], leaks: np.ndarray
) -> Intervals:
    """influence_of: sums over the sample, for directions of (columns, estimates).

    leaks[j, t]: the variance of the share of a new donor's pure type j that is taken for type t.
    """
    n_reported, n_types = optimum.groups.shape
    # Single cell types follow the reported groups, since an absent one may be present in their place.
    groups = optimum.groups if n_reported == n_types else np.vstack([optimum.groups, np.eye(n_types)])
    estimates = groups @ optimum.shares
    sensitivity = _sensitivity(optimum, groups)
    errors = _errors(influence_of(sensitivity.directions), sensitivity.directions, optimum)

    per_share = np.minimum(errors.per_share, errors.sampling / np.maximum(estimates, 1e-12))
    # Even on a clean background, one stray fragment must not be a detection.
    sampling = np.maximum(errors.sampling - per_share * estimates, per_share**2)
    misfit = np.maximum(errors.scatter - errors.sampling, 0) * (1 + SHARED_MISFIT**2 * errors.markers)
    inflow, relative = _donor_variance(optimum.shares, groups, leaks)
    variance = Variance(sampling + misfit + sensitivity.shifts**2 + inflow, per_share, relative)

    _, high = variance.within(estimates, Z)
    absent_shares = RIVAL_SHARE * np.minimum(high[-n_types:], 1) * (optimum.shares == 0)
    rivals = (abs(sensitivity.trades) * (1 - groups) * absent_shares / Z).max(axis=1) * (estimates > 0)
    variance = replace(variance, background=variance.background + rivals**2)

    low, high = variance.within(estimates, Z)
    _, limit = variance.within(Z * np.sqrt(variance.background), Z_POWER)
    reducible = np.clip(errors.scatter, errors.sampling, optimum.most_calls_per_observation * errors.sampling)
    found = (
        np.clip(low, 0, estimates),
        np.clip(high, estimates, 1),
        np.minimum(limit, 1),
        np.sqrt(reducible),
    )
    return Intervals(*(values[:n_reported] for values in found))


def _sensitivity(optimum: Optimum, groups: np.ndarray) -> Sensitivity:
    proportions = optimum.proportions
    n_types = groups.shape[1]
    estimates = groups @ optimum.shares
    identity = np.eye(len(proportions))
    # A share cannot be less certain than 0 to 1; this keeps twins' wide intervals finite.
    curvature = optimum.curvature + identity
    inverse = _inverse_on_simplex(curvature, proportions != 0)
    gradients = np.zeros((len(proportions), len(groups)))
    gradients[:n_types] = (groups - estimates[:, None]).T / optimum.explained

    # As an absent column rises, the present ones make way as the data prefer.
    rises = identity - proportions[:, None]
    rises -= inverse @ curvature @ rises
    bends = np.maximum(np.einsum("ct,ct->t", rises, curvature @ rises), 1e-12)
    trades = gradients.T @ rises
    # A wholly absent group is as uncertain as its least certain member.
    loosest = np.argmax(groups / bends[:n_types], axis=1)
    steps = trades[np.arange(len(groups)), loosest] / bends[loosest] * (estimates == 0)
    return Sensitivity(
        directions=inverse @ gradients + rises[:, loosest] * steps,
        trades=trades[:, :n_types] * optimum.explained,
        shifts=trades @ (optimum.held_back / bends),
    )


def _inverse_on_simplex(curvature: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    """The covariance that the curvature implies, while the present shares keep their sum and the others stay 0."""
    block = np.ix_(is_present, is_present)
    size = int(is_present.sum())
    centring = np.eye(size) - 1 / size
    inverse = np.zeros(curvature.shape)
    inverse[block] = centring @ np.linalg.inv(centring @ curvature[block] @ centring + 1 / size) @ centring
    return inverse


def _errors(influence: Influence, directions: np.ndarray, optimum: Optimum) -> Errors:
    unresolved = (directions**2).sum(axis=0)
    lowering = np.maximum(influence.lowering, 1e-300)
    # For an absent type, the fragments that fail to show it add no variance: only those that hint at it do.
    support = np.minimum(influence.raising / lowering, 1) ** 2
    freedom = max(optimum.markers - np.count_nonzero(optimum.proportions) + 1, 1)
    return Errors(
        sampling=support * influence.sampling + unresolved,
        scatter=support * influence.scatter * optimum.markers / freedom + unresolved,
        per_share=np.minimum(influence.sampling / lowering, 1),
        markers=influence.leverage**2 / np.maximum(influence.squared_leverage, 1e-300),
    )


def _donor_variance(
    shares: np.ndarray, groups: np.ndarray, leaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The variance of what other types' donors add to each group; and of what it loses, over its share squared."""
    leaks = np.minimum(leaks, MOST_LEAK)
    others = 1 - groups
    inflow = ((others * shares**2) @ leaks * groups).sum(axis=1)
    members = groups * (shares + 1e-12)
    members /= members.sum(axis=1, keepdims=True)
    outflow = (members**2 @ leaks * others).sum(axis=1)
    return inflow, np.minimum(outflow, MOST_RELATIVE_VARIANCE)


def confusability_of(rates: np.ndarray) -> np.ndarray:
    """(cell types, cell types): how readily a donor of one is taken for the other. rates: (markers, cell types).

    A donor's oddity is a larger part of the way to a near type than to a far one, and more often points
    there, so this falls with the square of the squared distance. Rows sum to 1 if many are equally far apart.
    """
    distances = squared_distances(rates)
    is_pair = ~np.eye(len(distances), dtype=bool)
    if not is_pair.any():
        return np.zeros(distances.shape)
    usual = np.median(distances[is_pair]) + 1e-12
    nearness = (usual / np.maximum(distances, INSEPARABLE_DISTANCE * usual)) ** 2
    return is_pair * nearness / max(len(distances) - 1, LEAST_DIRECTIONS)
