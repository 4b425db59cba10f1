"""UXM: class each fragment as unmethylated, mixed or methylated, and fit the markers' class fractions."""

from collections.abc import Iterable

import numpy as np

from streamfie.atlas import Atlas, Classes
from streamfie.core.fragments import METHYLATED, Fragments
from streamfie.core.regions import Regions
from streamfie.models.base import Block, ClassRule, Model, Statistics
from streamfie.models.least_squares import NormalEquations, solve_non_negative
from streamfie.options import FitOptions

UXM_PAPER = "Loyfer et al., Nature 613:355, 2023"
U, X, M = range(3)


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


class Uxm(Model):
    name = "uxm"
    method = "fits each marker's share of unmethylated fragments, by non-negative least squares"
    citation = UXM_PAPER
    needs = Classes
    least_squares_rounds = 1

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        classes = atlas.part(Classes)
        rows = regions.rows_in(classes.markers)
        self.fractions = classes.fractions[rows]
        self.counted_class = np.where(classes.is_m_class[rows], M, U)
        self.used = (rows >= 0) & ~np.isnan(self.fractions).any(axis=1)
        self.class_rule = ClassRule(classes.min_cpgs, classes.is_m_class[rows])
        self.min_cpgs = options.min_cpgs or classes.min_cpgs

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Block:
        (rows,) = samples
        counts = class_counts(rows, first_region, stop_region, self.min_cpgs)
        seen = np.flatnonzero(self.used[first_region:stop_region] & counts.any(axis=1))
        totals = counts[seen].sum(axis=1)
        regions = first_region + seen
        # Both sides are multiplied by the marker's fragments.
        design = self.fractions[regions] * totals[:, None]
        return NormalEquations.of(design, counts[seen, self.counted_class[regions]], totals.sum(), len(seen))

    def least_squares(self, statistics: Statistics) -> np.ndarray:
        return solve_non_negative(statistics)

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        return 8 * len(self.cell_types) ** 2


MODELS = (Uxm,)
