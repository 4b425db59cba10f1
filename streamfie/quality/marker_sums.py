"""What a whole sample shows at each marker, whatever the model."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.kernels.markers import add_moments, count_methylated
from streamfie.models.base import ClassRule
from streamfie.models.uxm import M, U, classes_of


@dataclass(frozen=True)
class MarkerSums:
    """Sums over each region's fragments, of their calls n and their methylated calls m."""

    regions: np.ndarray
    stored: np.ndarray  # all fragments, even those that a class rule finds too short
    cpgs: np.ndarray
    fragments: np.ndarray
    calls: np.ndarray
    methylated: np.ndarray
    calls_squared: np.ndarray
    products: np.ndarray
    methylated_squared: np.ndarray

    @staticmethod
    def of(rows: Fragments, rule: ClassRule | None) -> "MarkerSums":
        """Under a class rule, each fragment is one call."""
        calls = rows.lengths
        methylated = np.empty(len(rows), np.int64)
        count_methylated(rows.offsets, rows.calls, methylated)
        if rule:
            classes = classes_of(methylated, calls, rule.min_cpgs)
            calls = (calls >= rule.min_cpgs).astype(np.int64)
            methylated = calls * np.where(rule.is_m_class[rows.groups], classes == M, classes != U)
        begins_region = np.diff(rows.groups, prepend=-1) > 0
        regions = rows.groups[begins_region]
        markers = np.cumsum(begins_region) - 1
        sums = np.zeros((len(regions), 7))
        add_moments(markers, rows.counts, calls, methylated, sums)
        return MarkerSums(regions, np.bincount(markers, rows.counts), *sums.T)

    @staticmethod
    def concat(parts: Sequence["MarkerSums"]) -> "MarkerSums":
        names = (field.name for field in fields(MarkerSums))
        return MarkerSums(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))
