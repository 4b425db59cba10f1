"""What only an atlas that was built from its donors' samples has."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamfie.atlas.parts.base import Mover, Part, Pooling
from streamfie.core.regions import Regions

N_STATES = 7


@dataclass(frozen=True)
class States(Part):
    """How many of each cell type's reference fragments are in each state of `fragment-states`."""

    markers: Regions
    fragments: np.ndarray  # (markers, cell types, states)

    name = "states"

    @staticmethod
    def blank(markers: Regions, n_types: int) -> "States":
        return States(markers, np.zeros((len(markers), n_types, N_STATES)))

    def at(self, regions: Regions) -> np.ndarray:
        """The fragments by region; none where it has no marker."""
        return self.of_rows(regions.rows_in(self.markers))

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.fragments[rows] * (rows >= 0)[:, None, None]

    def pooled(self, pooling: Pooling) -> Self:
        return replace(self, fragments=pooling.total(self.fragments))

    def extended(self, other: Self | None, columns: list[int]) -> Self:
        theirs = (
            other.at(self.markers)[:, columns]
            if other
            else States.blank(self.markers, len(columns)).fragments
        )
        return replace(self, fragments=np.concatenate([self.fragments, theirs], axis=1))

    def moved(self, mover: Mover) -> Self:
        return replace(self, markers=mover.regions(self.markers))


@dataclass(frozen=True)
class Donors(Part):
    """What leaving donors out showed, for samples of reads and for samples of counts.

    Entry [j, t] is a leak: the variance of the share of a new donor's pure type j that is taken for type t.
    It is NaN where it was not measured.
    """

    reads: np.ndarray
    counts: np.ndarray

    name = "donors"

    def pooled(self, pooling: Pooling) -> Self:
        sizes = np.array([len(columns) for columns in pooling.members.values()])

        def pool(leaks: np.ndarray) -> np.ndarray:
            # A group's donor is of one of its members, and what leaks to any member of another group counts.
            return pooling.total(pooling.total(leaks).T).T / sizes[:, None]

        return replace(self, reads=pool(self.reads), counts=pool(self.counts))

    def extended(self, other: Self | None, columns: list[int]) -> Self:
        def pad(leaks: np.ndarray) -> np.ndarray:
            return np.pad(leaks, (0, len(columns)), constant_values=np.nan)

        return replace(self, reads=pad(self.reads), counts=pad(self.counts))

    def moved(self, mover: Mover) -> Self:
        return self
