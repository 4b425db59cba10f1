"""UXM's table: the share of each cell type's fragments that are in the marker's class, U or M."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamfie.atlas.parts.base import Methylation, Mover, Pooling, beside
from streamfie.core.regions import Regions


@dataclass(frozen=True)
class Classes(Methylation):
    markers: Regions  # a block may come twice, in class M and then in class U; `rows_in` finds the second
    fractions: np.ndarray  # (markers, cell types), NaN where unknown
    is_m_class: np.ndarray
    targets: np.ndarray  # the cell type that each marker is for, or ''
    min_cpgs: int = 4
    depth: np.ndarray | None = None  # fragments behind each fraction; published tables omit it

    name = "classes"

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            markers=self.markers.take(rows),
            fractions=self.fractions[rows],
            is_m_class=self.is_m_class[rows],
            targets=self.targets[rows],
            depth=None if self.depth is None else self.depth[rows],
        )

    def pooled(self, pooling: Pooling) -> Self:
        """As in UXM, a marker goes with the cell type that it targets."""
        new_names = {
            pooling.old_names[column]: name for name, own in pooling.members.items() for column in own
        }
        dropped = [name for name in pooling.old_names if name not in new_names]
        kept = self.take(~np.isin(self.targets, dropped))
        return replace(
            kept,
            fractions=pooling.mean(kept.fractions, kept.depth),
            targets=np.array([new_names.get(name, name) for name in kept.targets.tolist()], str),
            depth=None if kept.depth is None else pooling.total(kept.depth),
        )

    def extended(self, other: Self | None, columns: list[int]) -> Self | None:
        if not other or other.min_cpgs != self.min_cpgs:
            return None
        rows = np.full(len(self.markers), -1)
        for is_m_class in (False, True):
            theirs = np.flatnonzero(other.is_m_class == is_m_class)
            found = np.append(theirs, -1)[self.markers.rows_in(other.markers.take(theirs))]
            rows = np.where(self.is_m_class == is_m_class, found, rows)
        depth = None
        if self.depth is not None and other.depth is not None:
            depth = beside(self.depth, other.depth[:, columns], rows, 0)
        return replace(
            self, fractions=beside(self.fractions, other.fractions[:, columns], rows, np.nan), depth=depth
        )

    def moved(self, mover: Mover) -> Self:
        return replace(self, markers=mover.regions(self.markers))

    @property
    def rows(self) -> Regions:
        return self.markers

    def row_rates(self) -> np.ndarray:
        return np.where(self.is_m_class[:, None], self.fractions, 1 - self.fractions)

    def signature(self) -> np.ndarray:
        return self.fractions
