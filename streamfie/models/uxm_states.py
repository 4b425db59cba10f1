"""The default for a UXM table: a likelihood for every fragment, however short, from the U fractions alone.

A fragment is in one of a few states, each unmethylated at its own rate. A cell type's weights on the
states at a marker follow from its U fraction there, by a relation learnt from reads of known origin.
"""

import copy
import math
from collections.abc import Iterable

import numpy as np

from streamfie.atlas import Atlas
from streamfie.atlas.summary import pooled_where_missing
from streamfie.fragments import METHYLATED, MISSING, UNMETHYLATED, Fragments
from streamfie.models.base import Model, padded
from streamfie.models.patterns import Patterns
from streamfie.models.solver import quick_fit
from streamfie.options import FitOptions
from streamfie.regions import Regions

# The chance that a call is of the marker's class (unmethylated, at a U marker), in each state.
STATES = np.array([0.015, 0.12, 0.3, 0.5, 0.75, 0.96])
IS_OF_CLASS = STATES > 0.7
# The chance that a fragment in each state is of the class, over the usual numbers of calls.
IN_CLASS = np.array(
    [
        sum(
            share * math.comb(n, k) * p**k * (1 - p) ** (n - k)
            for n, share in ((4, 0.4), (5, 0.25), (6, 0.2), (8, 0.15))
            for k in range(n + 1)
            if 4 * k >= 3 * n
        )
        for p in STATES
    ],
    np.float32,
)
# A published fraction of 0 or 1 comes from a finite number of fragments.
FLOOR, CEILING, LEAST_SHARE = 0.004, 0.93, 1e-4
KNOTS = np.array([0, 0.02, 0.1, 0.3, 0.6, 1])
# Log weights on the states for each column of `features`, from scripts/learn_states.py.
LEARNT = np.array(
    [
        [4.19, 3.98, -2.62, 0.3, -1.59, -4.25],
        [2.69, 3.03, 1.41, -2.3, -0.05, -4.78],
        [1.7, 2.27, 1.77, -1.24, 0.86, -5.37],
        [-0.99, 4.15, -0.57, 0.64, 3.69, -6.91],
        [-3.12, 1.43, -2.16, 0.31, 2.4, 1.14],
        [-0.84, 0.25, 0.57, -2.89, -0.21, 3.12],
        [0.84, 1.1, 1.0, 2.41, 0.78, -6.13],
        [-0.77, 0.22, -2.3, 2.29, -0.09, 0.65],
    ]
)
# The learnt weights count as this many fragments against a sample's own.
PRIOR_FRAGMENTS = 100
TUNING_FITS, TUNING_UPDATES = 2, 15


def features(fractions: np.ndarray) -> np.ndarray:
    """(markers, cell types, 8): the fraction between knots, and the marker's and the type's background."""
    between = np.stack([np.interp(fractions, KNOTS, knot) for knot in np.eye(len(KNOTS))], axis=2)
    # Single off-target entries are noisy; their row and column say more about partly methylated fragments.
    is_off_target = fractions <= fractions.max(axis=1, keepdims=True) / 2
    backgrounds = []
    for axis in (1, 0):
        mean = (fractions * is_off_target).sum(axis, keepdims=True) / np.maximum(
            is_off_target.sum(axis, keepdims=True), 1
        )
        backgrounds.append((np.log(mean + 0.01) - np.log(mean + 0.01).mean()) * (1 - fractions))
    return np.concatenate([between, np.stack(backgrounds, axis=2)], axis=2)


def state_weights(fractions: np.ndarray, learnt: np.ndarray) -> np.ndarray:
    """(markers, states, cell types)"""
    weights = np.exp(features(fractions) @ learnt)
    return (weights / weights.sum(axis=2, keepdims=True)).transpose(0, 2, 1)


def _tilted(weights: np.ndarray, fractions: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    """Weights (markers, states, columns), tilted on each side, and balanced to give the atlas's fractions."""
    out, split = weights * tilt[:, None].astype(weights.dtype), int(np.argmax(IS_OF_CLASS))
    low, high = out[:, :split], out[:, split:]
    low /= low.sum(axis=1, keepdims=True)
    high /= high.sum(axis=1, keepdims=True)
    from_low, from_high = IN_CLASS[:split] @ low, IN_CLASS[split:] @ high
    share = np.clip((fractions - from_low) / (from_high - from_low), LEAST_SHARE, 1 - LEAST_SHARE)[:, None]
    low *= 1 - share
    high *= share
    return out


class UxmStates(Model):
    name = "uxm-states"
    part = "classes"
    gives_origins = gives_intervals = True
    # A published table's donors differ from the sample's in ways that all of a type's markers share.
    systematic_error = 0.16

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        assert atlas.classes is not None
        fractions, rows = (
            pooled_where_missing(atlas.classes.fractions),
            regions.rows_in(atlas.classes.markers),
        )
        is_known = ~np.isnan(fractions[:, 0])
        self.used, self.is_m_class = (rows >= 0) & is_known[rows], atlas.classes.is_m_class[rows]
        weights = np.ones((len(fractions), len(STATES), len(self.cell_types)), np.float32)
        weights[is_known] = state_weights(fractions[is_known], LEARNT) if is_known.any() else 1
        self.weights, self.tilt = padded(weights[rows]), np.ones(len(STATES))
        self.fractions = padded(FLOOR + (CEILING - FLOOR) * fractions[rows]).astype(np.float32)
        self.own_starts = regions.measured_in(coordinates).own_starts(self.used)

    def _states(self, rows: Fragments) -> tuple[Patterns, np.ndarray]:
        """The likelihood of each state for fragments alike in region, calls and class calls; and each row's place."""
        is_own = (rows.calls != MISSING) & (rows.sites >= self.own_starts[rows.per_call(rows.groups)])
        calls = rows.per_row(is_own)
        of_class = rows.per_row(
            is_own
            & (rows.calls == rows.per_call(np.where(self.is_m_class[rows.groups], METHYLATED, UNMETHYLATED)))
        )
        kept = np.flatnonzero(self.used[rows.groups] & (calls >= self.min_cpgs) & (rows.counts > 0))
        keys, places = np.unique(
            rows.groups[kept].astype(np.int64) << 40 | calls[kept] << 20 | of_class[kept], return_inverse=True
        )
        calls, of_class, counts = (
            keys >> 20 & 0xFFFFF,
            keys & 0xFFFFF,
            np.bincount(places, rows.counts[kept], len(keys)),
        )
        logs = of_class[:, None] * np.log(STATES) + (calls - of_class)[:, None] * np.log(1 - STATES)
        peaks = logs.max(axis=1)
        return Patterns(
            np.exp(logs - peaks[:, None]), counts, keys >> 40, kept, float(counts @ peaks)
        ), places

    def _mixed(self, states: Patterns) -> Patterns:
        regions, local = np.unique(states.regions, return_inverse=True)
        return states.mixed(_tilted(self.weights[regions], self.fractions[regions], self.tilt), local)

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Patterns:
        (rows,) = samples
        return self._mixed(self._states(rows)[0])

    def origins(self, rows: Fragments, proportions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states, places = self._states(rows)
        return states.rows, self._mixed(states).posteriors(proportions)[places]

    def for_sample(self, survey: Fragments) -> "UxmStates":
        """Learn this sample's own mix of states: libraries differ in conversion, and donors in background."""
        tuned, (states, _) = copy.copy(self), self._states(survey)
        regions, local = np.unique(states.regions, return_inverse=True)
        for _ in range(TUNING_FITS if len(regions) else 0):
            shares = quick_fit(tuned._mixed(states), len(self.cell_types))
            mixture = self.weights[regions, :, : len(shares)] @ shares[:, None]
            fractions = self.fractions[regions, : len(shares)] @ shares[:, None]
            usual = _within_sides(np.bincount(local, states.counts) @ mixture[..., 0])
            for _ in range(TUNING_UPDATES):
                weights = _tilted(mixture, fractions, tuned.tilt)[local, :, 0]
                joint = weights * states.likelihoods
                seen = (states.counts / joint.sum(axis=1)) @ joint + PRIOR_FRAGMENTS * usual
                # EM creeps between states that overlap, so its step is lengthened.
                tuned.tilt = (
                    tuned.tilt * (_within_sides(seen) / _within_sides(states.counts @ weights)) ** 1.8
                )
        return tuned


def _within_sides(totals: np.ndarray) -> np.ndarray:
    return totals / np.where(IS_OF_CLASS, totals[IS_OF_CLASS].sum(), totals[~IS_OF_CLASS].sum())


MODELS = (UxmStates,)
