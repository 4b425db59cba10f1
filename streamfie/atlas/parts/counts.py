"""Methylated and total reads, as in the atlases of CelFiE and CelFiE-ISH."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from streamfie.atlas.parts.base import Methylation, Mover, Pooling, beside
from streamfie.atlas.rates import ratio
from streamfie.core.ragged import offsets_of, pack, row_sums, run_edges, spans
from streamfie.core.regions import Regions

# Cell types that agree on this many rows agree on all.
ROWS_TO_COMPARE = 20_000
# Types differ CpG by CpG if that distance is over twice the distance of their means, and this much besides.
LEAST_DISTANCE_BY_CPG = 0.02
TINY_DEPTH = 1e-9
COUNTS_AT_ONCE = 1 << 16


def are_windows(loci: Regions) -> bool:
    """Whether most of a table's rows are wider than a CpG."""
    return bool(2 * np.count_nonzero(loci.end - loci.start > 2) >= len(loci))


def compact(values: np.ndarray) -> np.ndarray:
    """In single precision if that loses nothing, as for whole numbers of reads."""
    small = values.astype(np.float32)
    return small if np.array_equal(small, values) else values


class Growing:
    """A `compact` table that is read piece by piece. It grows in place, and so is never held twice."""

    def __init__(self, width: int) -> None:
        self.values = np.empty((0, width), np.float32)

    def add(self, rows: np.ndarray) -> None:
        self.values = self.values.astype(np.result_type(self.values, compact(rows)), copy=False)
        self.values.resize((len(self.values) + len(rows), rows.shape[1]), refcheck=False)
        self.values[len(self.values) - len(rows) :] = rows


class Run(NamedTuple):
    """The counts of some consecutive regions, in double precision."""

    regions: slice
    loci: slice
    n_cpgs: np.ndarray
    methylated: np.ndarray
    depth: np.ndarray


@dataclass(frozen=True)
class Counts(Methylation):
    """Both arrays are (loci, cell types), and may be `compact`. A locus is one CpG, or a window if they are summed."""

    loci: Regions
    methylated: np.ndarray
    depth: np.ndarray
    is_summed: bool = field(default=False, compare=False)

    name = "counts"
    has_edges_on_cpgs = False

    def take(self, rows: np.ndarray) -> Self:
        """In double precision."""
        methylated, depth = (
            values[rows].astype(np.float64, copy=False) for values in (self.methylated, self.depth)
        )
        return replace(self, loci=self.loci.take(rows), methylated=methylated, depth=depth)

    def pooled(self, pooling: Pooling) -> Self:
        return replace(
            self, methylated=compact(pooling.total(self.methylated)), depth=compact(pooling.total(self.depth))
        )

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
        return ratio(self.methylated.astype(np.float64), self.depth)

    def signature(self) -> np.ndarray:
        step = len(self.depth) // ROWS_TO_COMPARE + 1
        return ratio(self.methylated[::step].astype(np.float64), self.depth[::step])

    def rows_within(self, regions: Regions) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each region's CpGs, one region after another, and how many each has."""
        keys = pack(regions.contigs_of(self.loci), self.loci.start)
        order = np.argsort(keys, kind="stable")
        first, stop = regions.bounds_in(keys[order])
        return order[spans(first, stop - first)], stop - first

    def rows_by_region(self, regions: Regions, coordinates: str) -> tuple[np.ndarray, np.ndarray]:
        """The same for any loci, and with a CpG of overlapping regions given only to the first."""
        if self.is_summed:
            rows = regions.rows_in(self.loci)
            return rows[rows >= 0], (rows >= 0).astype(np.int64)
        measured = regions.measured_in(coordinates)
        return self.rows_within(replace(measured, start=measured.own_starts(np.ones(len(regions), bool))))

    def in_runs(self, rows: np.ndarray, n_cpgs: np.ndarray) -> Iterator["Run"]:
        """A few regions at a time, so that working on a large atlas takes little memory beside it."""
        offsets = offsets_of(n_cpgs)
        for first, stop in run_edges(offsets[:-1] * self.depth.shape[1] // COUNTS_AT_ONCE):
            loci = slice(offsets[first], offsets[stop])
            own = (
                values[rows[loci]].astype(np.float64, copy=False) for values in (self.methylated, self.depth)
            )
            yield Run(slice(first, stop), loci, n_cpgs[first:stop], *own)

    def marker_rates(self, regions: Regions, coordinates: str) -> np.ndarray:
        if self.is_summed:
            return super().marker_rates(regions, coordinates)
        rates = np.empty((len(regions), self.depth.shape[1]))
        for run in self.in_runs(*self.rows_within(regions.measured_in(coordinates))):
            rates[run.regions] = ratio(row_sums(run.methylated, run.n_cpgs), row_sums(run.depth, run.n_cpgs))
        return rates

    def distinctness(self, regions: Regions, coordinates: str, rates: np.ndarray) -> np.ndarray:
        """Types may differ CpG by CpG and agree on average. Sampling noise must not pass for that."""
        distances = super().distinctness(regions, coordinates, rates)
        if self.is_summed:
            return distances
        for run in self.in_runs(*self.rows_within(regions.measured_in(coordinates))):
            methylated = run.methylated.astype(np.float32)
            depth = run.depth.astype(np.float32)
            pooled = methylated.sum(axis=1, keepdims=True) / np.maximum(
                depth.sum(axis=1, keepdims=True), TINY_DEPTH
            )
            own = methylated / np.maximum(depth, TINY_DEPTH)
            noise = own * (1 - own) / np.maximum(depth - 1, 1)
            squares = ((own - pooled) ** 2 - noise) * (depth > 1)
            by_cpg = row_sums(squares, run.n_cpgs) / np.maximum(run.n_cpgs, 1)[:, None]
            by_region = distances[run.regions]
            np.copyto(by_region, by_cpg, where=by_cpg > 2 * by_region + LEAST_DISTANCE_BY_CPG)
        return distances

    def site_keys(self, regions: Regions, coordinates: str) -> np.ndarray | None:
        if self.is_summed:
            return None
        rows, n_cpgs = self.rows_by_region(regions, coordinates)
        return pack(np.repeat(np.arange(len(regions)), n_cpgs), self.loci.start[rows])

    def is_within(self, regions: Regions, coordinates: str) -> np.ndarray:
        if self.is_summed:
            return super().is_within(regions, coordinates)
        return regions.measured_in(coordinates).covers(pack(regions.contigs_of(self.loci), self.loci.start))
