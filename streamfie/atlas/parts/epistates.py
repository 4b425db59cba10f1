"""Epistate's tables: two methylation states for each marker, and each cell type's chance of the high one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamfie.atlas.parts.base import Methylation, Mover, Pooling
from streamfie.core.ragged import pack, row_sums, spans
from streamfie.core.regions import Regions
from streamfie.io.progress import log


@dataclass(frozen=True)
class Epistates(Methylation):
    markers: Regions
    lambdas: np.ndarray  # (markers, cell types), NaN where unknown
    offsets: np.ndarray  # marker i has the CpGs from offsets[i] to offsets[i + 1]
    high: np.ndarray  # each CpG's methylation in that state: the thetas
    low: np.ndarray
    sites: np.ndarray | None = None  # published tables give no positions

    name = "epistates"

    @property
    def n_cpgs(self) -> np.ndarray:
        return np.diff(self.offsets)

    def pooled(self, pooling: Pooling) -> Self:
        return replace(self, lambdas=pooling.mean(self.lambdas, None))

    def extended(self, other: Self | None, columns: list[int]) -> Self | None:
        if other and np.array_equal([self.high, self.low], [other.high, other.low], equal_nan=True):
            return replace(self, lambdas=np.column_stack([self.lambdas, other.lambdas[:, columns]]))
        log.warning(
            "Epistates are left out, since each atlas has states of its own. Add the types with --samples to keep them."
        )
        return None

    def moved(self, mover: Mover) -> Self:
        sites = None if self.sites is None else mover.sites(self.markers, self.n_cpgs, self.sites)
        return replace(self, markers=mover.regions(self.markers), sites=sites)

    @property
    def rows(self) -> Regions:
        return self.markers

    @property
    def needs_every_cpg(self) -> bool:
        return self.sites is None

    def row_rates(self) -> np.ndarray:
        high = row_sums(np.nan_to_num(self.high), self.n_cpgs) / np.maximum(self.n_cpgs, 1)
        low = row_sums(np.nan_to_num(self.low), self.n_cpgs) / np.maximum(self.n_cpgs, 1)
        return low[:, None] + (high - low)[:, None] * self.lambdas

    def signature(self) -> np.ndarray:
        return self.lambdas

    def cpgs_per_region(self, regions: Regions) -> np.ndarray:
        rows = regions.rows_in(self.markers)
        return self.n_cpgs[rows] * (rows >= 0)

    def site_keys(self, regions: Regions, coordinates: str) -> np.ndarray | None:
        if self.sites is None:
            return None
        n_cpgs = self.cpgs_per_region(regions)
        cpgs = spans(self.offsets[regions.rows_in(self.markers)], n_cpgs)
        return pack(np.repeat(np.arange(len(regions)), n_cpgs), self.sites[cpgs])
