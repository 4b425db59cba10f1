"""Fragment states, and each cell type's weights on them.

A fragment is in one state, and each of its calls is unmethylated at that state's rate. Weights are arrays
of (markers, cell types, states). They are derived from one number, a U fraction or a mean rate, by tables
that reads of known origin gave; reference reads then refine them.
"""

from dataclasses import dataclass

import numpy as np

from streamfie.atlas.rates import typical_of
from streamfie.kernels import states as kernels
from streamfie.models.loci import Located

# The chance that a call is unmethylated. Reversing the states swaps the two kinds of call.
STATES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
HALF_METHYLATED = 3
WHOLLY_UNMETHYLATED = 6

# Both tables come from scripts/learn_states.py.
# The weights of fragments outside a marker's class; of those in it, in a type that has few; and in one that has many.
SHAPES = np.array(
    [
        [0.4999, 0.4073, 0.0821, 0.006, 0.0011, 0.0009, 0.0027],
        [0.0014, 0.0019, 0.0038, 0.2778, 0.6988, 0.0103, 0.0059],
        [0.006, 0.0113, 0.0448, 0.072, 0.0364, 0.0764, 0.753],
    ]
)
# The weights of cell types with ever less methylation.
CURVE = np.array(
    [
        [0.5504, 0.3863, 0.0504, 0.0065, 0.0021, 0.0014, 0.0029],
        [0.3538, 0.4741, 0.1465, 0.0135, 0.0045, 0.0031, 0.0045],
        [0.1572, 0.3913, 0.2494, 0.1375, 0.0485, 0.0111, 0.0051],
        [0.1094, 0.2976, 0.1504, 0.2454, 0.112, 0.0356, 0.0495],
        [0.0389, 0.0968, 0.1722, 0.1177, 0.1932, 0.2924, 0.0888],
        [0.0234, 0.0404, 0.0448, 0.04, 0.0252, 0.0335, 0.7926],
    ]
)
# Past the curve's ends this share of its weights stays, so that no cell type finds any fragment impossible.
KEPT_PAST_THE_ENDS = 0.25
# Derived weights count as this many reference fragments.
PRIOR_FRAGMENTS = 10
EM_UPDATES = 20
MOST_CALLS_MERGED = 63


def shares_of_shapes(fractions: np.ndarray) -> np.ndarray:
    return np.stack([1 - fractions, fractions * (1 - fractions), fractions**2], axis=-1)


def weights_from_fractions(
    fractions: np.ndarray, is_m_class: np.ndarray, shapes: np.ndarray = SHAPES
) -> np.ndarray:
    """fractions: (markers, cell types), the share of fragments that are in the marker's class.

    Outside the class, all types are alike: a table says nothing of that, and donors differ in it.
    """
    return _mirrored(shares_of_shapes(fractions.astype(np.float32)) @ shapes.astype(np.float32), is_m_class)


def weights_from_rates(rates: np.ndarray) -> np.ndarray:
    """The point on the curve that has this mean methylation. rates: (markers, cell types)."""
    pure = np.eye(len(STATES))
    ends = (1 - KEPT_PAST_THE_ENDS) * pure[[0, -1]] + KEPT_PAST_THE_ENDS * CURVE[[0, -1]]
    curve = np.vstack([ends[0], CURVE, ends[1]])
    is_mirrored = typical_of(rates) < 0.5
    marking = np.where(is_mirrored[:, None], rates, 1 - rates)
    weights = np.empty((*rates.shape, len(STATES)), np.float32)
    for state, heights in enumerate(curve.T):
        weights[:, :, state] = np.interp(marking, curve @ STATES, heights)
    return _mirrored(weights, is_mirrored)


def _mirrored(weights: np.ndarray, is_marked_by_methylation: np.ndarray) -> np.ndarray:
    """The tables are for markers at which most cell types are methylated. The others are their mirror image."""
    weights[is_marked_by_methylation] = weights[is_marked_by_methylation, :, ::-1]
    return weights


def refined(derived: np.ndarray, fragments: np.ndarray) -> np.ndarray:
    """Derived weights, moved towards the reference `fragments` in each state."""
    totals = fragments + PRIOR_FRAGMENTS * derived
    return totals / totals.sum(axis=2, keepdims=True)


def refined_in_class(derived: np.ndarray, fragments: np.ndarray, is_m_class: np.ndarray) -> np.ndarray:
    """The same, but the states outside the class keep their derived proportions.

    Those show the reference's library more than its cell type, and would draw in any sample of a like library.
    """
    before = _mirrored(derived.copy(), is_m_class)[:, :, :HALF_METHYLATED]
    weights = _mirrored(refined(derived, fragments), is_m_class)
    outside = weights[:, :, :HALF_METHYLATED]
    outside[:] = before * outside.sum(axis=2, keepdims=True) / before.sum(axis=2, keepdims=True)
    return _mirrored(weights, is_m_class)


@dataclass(frozen=True)
class Merged:
    """Rows that stand for all those of their region with as many calls, and as many unmethylated."""

    rows: np.ndarray  # their numbers among the located rows
    counts: np.ndarray
    chances: np.ndarray  # (rows, states), of the row's pattern, divided by exp(log_scales)
    log_scales: np.ndarray
    places: np.ndarray  # for each located row, the one that stands for it

    @staticmethod
    def of(located: Located, is_even: np.ndarray, conversion_failure: float = 0.0) -> "Merged":
        """Rows merge only in the regions flagged `is_even`."""
        size = len(located.rows)
        out = kernels.MergedRows(
            places=np.empty(size, np.int64),
            rows=np.empty(size, np.int64),
            unmethylated=np.empty(size, np.int64),
            counts=np.empty(size),
        )
        last_seen = np.full((MOST_CALLS_MERGED + 1,) * 2, -1)
        kept = kernels.merge_alike(located, is_even, last_seen, out)
        rows = out.rows[:kept]
        unmethylated = out.unmethylated[:kept]
        methylated = np.diff(located.offsets)[rows] - unmethylated
        chances = STATES[:, None] * (1 - conversion_failure)
        logs = np.log(chances) * unmethylated + np.log(1 - chances) * methylated
        peaks = logs.max(axis=0)
        return Merged(rows, out.counts[:kept], np.exp(logs - peaks).T.copy(), peaks, out.places)


def count_states(located: Located, derived: np.ndarray) -> np.ndarray:
    """(regions, states): how many of one cell type's reference fragments are in each state."""
    merged = Merged.of(located, np.ones(len(derived), bool))
    first_rows = np.searchsorted(located.regions[merged.rows], np.arange(len(derived) + 1))
    prior = PRIOR_FRAGMENTS * derived.astype(np.float64)
    found = np.empty(derived.shape)
    kernels.count_states(
        first_rows, merged.chances, merged.counts, prior, EM_UPDATES, np.empty(len(STATES)), found
    )
    return found
