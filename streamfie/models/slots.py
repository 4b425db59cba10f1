"""Where an atlas's CpGs lie in a store's regions. Each one is a slot; calls are looked up among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfie.atlas import Atlas, Counts
from streamfie.atlas.summary import cpgs_in
from streamfie.core.fragments import Fragments
from streamfie.core.ragged import offsets_of
from streamfie.core.regions import Regions
from streamfie.errors import InputError
from streamfie.kernels.likelihood import locate_calls
from streamfie.models.base import EDGE


@dataclass(frozen=True)
class Located:
    """The rows that have enough calls on slots. A call's code is 2 × slot + methylated."""

    rows: np.ndarray  # their numbers in the batch
    regions: np.ndarray
    counts: np.ndarray
    offsets: np.ndarray
    codes: np.ndarray


@dataclass(frozen=True)
class Slots:
    offsets: np.ndarray  # region r has the slots from offsets[r] to offsets[r + 1]
    sites: np.ndarray  # int32
    is_summed: bool = False  # one slot takes all of its region's calls

    @cached_property
    def regions(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def keep(self, flags: np.ndarray) -> "Slots":
        return Slots(offsets_of(flags)[self.offsets], self.sites[flags], self.is_summed)

    def locate(self, fragments: Fragments, min_cpgs: int = 1) -> Located:
        rows, offsets = np.empty(len(fragments), np.int64), np.zeros(len(fragments) + 1, np.int64)
        codes = np.empty(len(fragments.sites), np.uint32)
        kept = locate_calls(
            *fragments.arrays[:5], self.offsets, self.sites, self.is_summed, min_cpgs, rows, offsets, codes
        )
        rows = rows[:kept]
        return Located(
            rows, fragments.groups[rows], fragments.counts[rows], offsets[: kept + 1], codes[: offsets[kept]]
        )


def place_counts(atlas: Atlas, regions: Regions, coordinates: str) -> tuple[Slots, Counts]:
    """The atlas's counts in slot order. A CpG in overlapping regions belongs to the first."""
    counts = atlas.counts
    assert counts is not None
    if counts.is_summed:
        rows = regions.rows_in(counts.loci)
        lengths, rows = (rows >= 0).astype(np.int64), rows[rows >= 0]
    else:
        require_coordinates(atlas, coordinates)
        measured = regions.measured_in(coordinates)
        rows, lengths = cpgs_in(counts.loci, measured, measured.own_starts(np.ones(len(regions), bool)))
    slots = Slots(offsets_of(lengths), counts.loci.start[rows].astype(np.int32), counts.is_summed)
    return slots, Counts(counts.loci.take(rows), counts.methylated[rows], counts.depth[rows])


def require_coordinates(atlas: Atlas, coordinates: str) -> None:
    if atlas.coordinates != coordinates:
        ours, theirs = (name.replace("cpg_", "CpG ") for name in (coordinates, atlas.coordinates))
        raise InputError(
            f"the sample's sites are {ours} and the atlas's are {theirs}. Ingest pat and beta files with "
            "--cpgs, or move the atlas with `streamfie atlas convert`."
        )


def with_prior(
    methylated: np.ndarray, depth: np.ndarray, weight: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts pulled towards each CpG's pooled rate, and their rates. A missing rate is the pooled one."""
    # Half a read each way keeps a prior from making any call impossible.
    total = depth.sum(axis=1, keepdims=True)
    half = np.where((weight > 0) | (total == 0), 0.5, 0)
    pooled = (methylated.sum(axis=1, keepdims=True) + half) / (total + 2 * half)
    methylated, depth = methylated + weight * pooled, depth + weight
    rates = np.divide(methylated, depth, out=np.repeat(pooled, depth.shape[1], axis=1), where=depth > 0)
    return methylated, depth, np.clip(rates, EDGE, 1 - EDGE, out=rates)


def count_runs(regions: np.ndarray) -> int:
    """How many regions these rows, in region order, come from."""
    return int(np.count_nonzero(regions[1:] != regions[:-1])) + (len(regions) > 0)


def sum_runs(values: np.ndarray, regions: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, np.flatnonzero(np.diff(regions, prepend=-1))) if len(regions) else values
