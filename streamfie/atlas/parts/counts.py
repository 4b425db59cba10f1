"""Methylated and total reads, as in the atlases of CelFiE and CelFiE-ISH."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamfie.atlas.parts.base import Methylation, Mover, Pooling, beside
from streamfie.atlas.rates import ratio
from streamfie.core.ragged import pack, row_sums, spans
from streamfie.core.regions import Regions

# Cell types that agree on this many rows agree on all.
ROWS_TO_COMPARE = 20_000
# Types differ CpG by CpG if that distance is over twice the distance of their means, and this much besides.
LEAST_DISTANCE_BY_CPG = 0.02
TINY_DEPTH = 1e-9


def are_windows(loci: Regions) -> bool:
    """Whether most of a table's rows are wider than a CpG."""
    return bool(2 * np.count_nonzero(loci.end - loci.start > 2) >= len(loci))


@dataclass(frozen=True)
class Counts(Methylation):
    """Both arrays are (loci, cell types). A locus is one CpG, or a window if the counts are summed."""

    loci: Regions
    methylated: np.ndarray
    depth: np.ndarray
    is_summed: bool = field(default=False, compare=False)

    name = "counts"
    has_edges_on_cpgs = False

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self, loci=self.loci.take(rows), methylated=self.methylated[rows], depth=self.depth[rows]
        )

    def pooled(self, pooling: Pooling) -> Self:
        return replace(self, methylated=pooling.total(self.methylated), depth=pooling.total(self.depth))

    def extended(self, other: Self | None, columns: list[int]) -> Self | None:
        if not other:
            return None
        rows = self.loci.rows_in(other.loci)
        return replace(
            self,
            methylated=beside(self.methylated, other.methylated[:, columns], rows, 0),
            depth=beside(self.depth, other.depth[:, columns], rows, 0),
        )

    def moved(self, mover: Mover) -> Self:
        if self.is_summed:
            return replace(self, loci=mover.regions(self.loci))
        sites = mover.sites(self.loci, 1, self.loci.start)
        return replace(self, loci=replace(self.loci, start=sites, end=sites + 1))

    @property
    def rows(self) -> Regions:
        return self.loci

    @property
    def serves_reads(self) -> bool:
        return not self.is_summed

    def row_rates(self) -> np.ndarray:
        return ratio(self.methylated, self.depth)

    def signature(self) -> np.ndarray:
        step = len(self.depth) // ROWS_TO_COMPARE + 1
        return ratio(self.methylated[::step], self.depth[::step])

    def within(self, regions: Regions) -> tuple[Self, np.ndarray]:
        """The CpGs of each region, one region after another, and how many each has."""
        keys = pack(regions.contigs_of(self.loci), self.loci.start)
        order = np.argsort(keys, kind="stable")
        first, stop = regions.bounds_in(keys[order])
        rows = order[spans(first, stop - first)]
        # Usually the regions take every row, which saves copying the atlas.
        is_whole = np.array_equal(rows, np.arange(len(keys)))
        return self if is_whole else self.take(rows), stop - first

    def by_region(self, regions: Regions, coordinates: str) -> tuple[Self, np.ndarray]:
        """The same for any loci, and with a CpG of overlapping regions given only to the first."""
        if self.is_summed:
            rows = regions.rows_in(self.loci)
            return self.take(rows[rows >= 0]), (rows >= 0).astype(np.int64)
        measured = regions.measured_in(coordinates)
        return self.within(replace(measured, start=measured.own_starts(np.ones(len(regions), bool))))

    def marker_rates(self, regions: Regions, coordinates: str) -> np.ndarray:
        if self.is_summed:
            return super().marker_rates(regions, coordinates)
        counts, n_cpgs = self.within(regions.measured_in(coordinates))
        return ratio(row_sums(counts.methylated, n_cpgs), row_sums(counts.depth, n_cpgs))

    def distinctness(self, regions: Regions, coordinates: str, rates: np.ndarray) -> np.ndarray:
        """Types may differ CpG by CpG and agree on average. Sampling noise must not pass for that."""
        by_region = super().distinctness(regions, coordinates, rates)
        if self.is_summed:
            return by_region
        counts, n_cpgs = self.within(regions.measured_in(coordinates))
        methylated = counts.methylated.astype(np.float32)
        depth = counts.depth.astype(np.float32)
        pooled = methylated.sum(axis=1, keepdims=True) / np.maximum(
            depth.sum(axis=1, keepdims=True), TINY_DEPTH
        )
        own = methylated / np.maximum(depth, TINY_DEPTH)
        noise = own * (1 - own) / np.maximum(depth - 1, 1)
        squares = ((own - pooled) ** 2 - noise) * (depth > 1)
        by_cpg = row_sums(squares, n_cpgs) / np.maximum(n_cpgs, 1)[:, None]
        return np.where(by_cpg > 2 * by_region + LEAST_DISTANCE_BY_CPG, by_cpg, by_region)

    def site_keys(self, regions: Regions, coordinates: str) -> np.ndarray | None:
        if self.is_summed:
            return None
        counts, n_cpgs = self.by_region(regions, coordinates)
        return pack(np.repeat(np.arange(len(regions)), n_cpgs), counts.loci.start)

    def is_within(self, regions: Regions, coordinates: str) -> np.ndarray:
        if self.is_summed:
            return super().is_within(regions, coordinates)
        return regions.measured_in(coordinates).covers(pack(regions.contigs_of(self.loci), self.loci.start))
