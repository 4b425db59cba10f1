"""UXM: class each fragment as unmethylated, mixed or methylated, and fit the markers' class fractions."""

from collections.abc import Iterable

import numpy as np

from streamfie.atlas import Atlas, Classes
from streamfie.core.fragments import METHYLATED, Fragments
from streamfie.core.regions import Regions
from streamfie.errors import UsageError
from streamfie.models.base import Block, ClassRule, Model, Statistics, as_read
from streamfie.models.least_squares import NormalEquations, solve_non_negative
from streamfie.models.states import STATES, WHOLLY_UNMETHYLATED
from streamfie.options import FitOptions

UXM_PAPER = "Loyfer et al., Nature 613:355, 2023"
U, X, M = range(3)
LEAST_CLASS_CPGS = 2


def classes_of(methylated: np.ndarray, calls: np.ndarray, min_cpgs: int) -> np.ndarray:
    """U, X or M. The thresholds are UXM's own, rounded and compared as it does."""
    low = np.float32(round(1 / min_cpgs, 3) + 0.001)
    high = np.float32(round(1 - 1 / min_cpgs, 3))
    share = methylated.astype(np.float32) / np.maximum(calls, 1).astype(np.float32)
    return np.where(share < low, U, np.where(share >= high, M, X))


def class_counts(rows: Fragments, first_region: int, stop_region: int, min_cpgs: int) -> np.ndarray:
    """(regions, 3): the U, X and M fragments among stored rows."""
    calls = rows.lengths
    classes = classes_of(rows.per_row(rows.calls == METHYLATED), calls, min_cpgs)
    cells = 3 * (rows.groups - first_region) + classes
    counts = np.bincount(cells, rows.counts * (calls >= min_cpgs), 3 * (stop_region - first_region))
    return counts.reshape(-1, 3)


def lost_from_class_u(rows: Fragments, min_cpgs: int, conversion_failure: float) -> float:
    """The share of unmethylated fragments, as long as these rows, that failed conversion takes out of class U."""
    from scipy.special import bdtr  # slow to import, and seldom needed

    by_length = np.bincount(rows.lengths, rows.counts * (rows.lengths >= min_cpgs))
    lengths = np.flatnonzero(by_length)
    if not len(lengths):
        return 0.0
    most_methylated = [
        np.sum(classes_of(np.arange(n + 1), np.full(n + 1, n), min_cpgs) == U) - 1 for n in lengths
    ]
    background = 1 - STATES[WHOLLY_UNMETHYLATED - 1 :].mean()
    sound = by_length[lengths] @ bdtr(most_methylated, lengths, background)
    failed = by_length[lengths] @ bdtr(most_methylated, lengths, as_read(background, conversion_failure))
    return float(1 - failed / sound)


class Uxm(Model):
    name = "uxm"
    method = "fits each marker's share of unmethylated fragments, by non-negative least squares"
    citation = UXM_PAPER
    needs = Classes
    least_squares_rounds = 1
    takes_prior = False

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        classes = atlas.part(Classes)
        self.class_rule = ClassRule(classes.min_cpgs, classes.is_m_class[regions.rows_in(classes.markers)])
        self.min_cpgs = options.min_cpgs or classes.min_cpgs
        if self.min_cpgs < LEAST_CLASS_CPGS:
            raise UsageError(
                f"uxm needs a --min-cpgs of {LEAST_CLASS_CPGS} or more: at 1, every fragment is in class U."
            )
        # The table's rows, each with its region. A block may have two.
        row_regions = classes.markers.rows_in(regions)
        is_usable = (row_regions >= 0) & ~np.isnan(classes.fractions).any(axis=1)
        self.regions = row_regions[is_usable]
        self.fractions = classes.fractions[is_usable]
        self.counted_class = np.where(classes.is_m_class[is_usable], M, U)
        self.used = np.bincount(self.regions, minlength=len(regions)) > 0

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Block:
        (fragments,) = samples
        counts = class_counts(fragments, first_region, stop_region, self.min_cpgs)
        totals = counts.sum(axis=1)
        rows = np.flatnonzero((self.regions >= first_region) & (self.regions < stop_region))
        rows = rows[totals[self.regions[rows] - first_region] > 0]
        places = self.regions[rows] - first_region
        seen = np.unique(places)
        # Both sides are multiplied by the marker's fragments.
        design = self.fractions[rows] * totals[places, None]
        return NormalEquations.of(
            design, counts[places, self.counted_class[rows]], totals[seen].sum(), len(seen)
        )

    def least_squares(self, statistics: Statistics) -> np.ndarray:
        return solve_non_negative(statistics)

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        return 8 * len(self.cell_types) ** 2


MODELS = (Uxm,)
