"""All that is known of a fitted sample, for the flags to judge."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfie.core.fragments import READS, Fragments
from streamfie.models.uxm import lost_from_class_u
from streamfie.quality.expectations import Expectations
from streamfie.quality.marker_sums import MarkerSums
from streamfie.quality.markers import Markers
from streamfie.quality.qc.conversion import excess_failure
from streamfie.store.schema import Receipt


def converted_markers(
    receipt: Receipt, sums: MarkerSums, expected: Expectations, subsample: Callable[[], Fragments]
) -> Markers:
    """As they would be after sound conversion, so that its failure is not taken for misfit."""
    markers = Markers.of(sums, expected, receipt.kind == READS)
    failure = excess_failure(receipt.qc)
    if failure and expected.class_rule:
        failure = lost_from_class_u(subsample(), expected.class_rule.min_cpgs, failure)
    return markers.as_converted(failure)


@dataclass(frozen=True)
class Evidence:
    receipt: Receipt  # what the ingest found
    subsample: Fragments
    sums: MarkerSums  # of the whole sample
    expected: Expectations
    covered: int  # regions that the fit used
    fitted_shares: np.ndarray | None  # None in a joint fit, which is judged before it begins
    stand_ins: Mapping[str, float]
    has_unknowns: bool = False

    @cached_property
    def markers(self) -> Markers:
        return converted_markers(self.receipt, self.sums, self.expected, lambda: self.subsample)

    @cached_property
    def shares(self) -> np.ndarray:
        """Of the cell types: the fit's, or else those of plain least squares."""
        if self.fitted_shares is not None:
            return self.fitted_shares
        return self.markers.best_mixture(self.markers.rates).shares

    @cached_property
    def fragments(self) -> np.ndarray:
        """By region; 0 where the model cannot use it."""
        fragments = np.zeros(len(self.expected.used))
        if self.receipt.kind == READS:
            fragments[self.sums.regions] = self.sums.stored
        else:
            fragments[self.markers.regions] = self.markers.fragments
        return fragments * self.expected.used

    @cached_property
    def unexplained(self) -> float:
        """The share that looks like no cell type. NaN where unknown cell types are there to take it."""
        if self.has_unknowns:
            return np.nan
        missing = self.markers.missing_share() if self.markers.are_enough else 0.0
        return min(max(sum(self.stand_ins.values(), 0.0), missing), 1.0)
