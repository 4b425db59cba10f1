"""Where an atlas's loci lie in a store's regions, so that a sample's calls can be looked up among them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfie.atlas import Atlas, Counts
from streamfie.atlas.parts.counts import Run
from streamfie.core.fragments import Fragments
from streamfie.core.ragged import offsets_of
from streamfie.core.regions import Regions
from streamfie.errors import InputError
from streamfie.kernels.likelihood import Located, locate_calls
from streamfie.models.base import EDGE


@dataclass(frozen=True)
class Loci:
    offsets: np.ndarray  # region r has the loci from offsets[r] to offsets[r + 1]
    sites: np.ndarray  # int32
    is_summed: bool = False  # one locus takes all of its region's calls

    @cached_property
    def regions(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def keep(self, flags: np.ndarray) -> "Loci":
        return Loci(offsets_of(flags)[self.offsets], self.sites[flags], self.is_summed)

    def locate(self, fragments: Fragments, min_cpgs: int = 1) -> Located:
        out = Located(
            rows=np.empty(len(fragments), np.int64),
            regions=np.empty(len(fragments), np.int32),
            counts=np.empty(len(fragments)),
            offsets=np.zeros(len(fragments) + 1, np.int64),
            codes=np.empty(len(fragments.sites), np.uint32),
        )
        kept = locate_calls(fragments.arrays, self.offsets, self.sites, self.is_summed, min_cpgs, out)
        offsets = out.offsets[: kept + 1]
        # Copied, since a block keeps them, and would keep the spare room too.
        rows, regions, counts = (values[:kept].copy() for values in (out.rows, out.regions, out.counts))
        return Located(rows, regions, counts, offsets, out.codes[: offsets[-1]])


def place_loci(atlas: Atlas, regions: Regions, coordinates: str) -> tuple[Loci, np.ndarray]:
    """The atlas's loci region by region, and their rows. A CpG in overlapping regions belongs to the first."""
    counts = atlas.part(Counts)
    if not counts.is_summed:
        require_coordinates(atlas, coordinates)
    rows, lengths = counts.rows_by_region(regions, coordinates)
    return Loci(offsets_of(lengths), counts.loci.start[rows].astype(np.int32), counts.is_summed), rows


def place_counts(atlas: Atlas, regions: Regions, coordinates: str) -> tuple[Loci, Counts]:
    """The same with a copy of their counts."""
    loci, rows = place_loci(atlas, regions, coordinates)
    return loci, atlas.part(Counts).take(rows)


def place_runs(atlas: Atlas, regions: Regions, coordinates: str) -> tuple[Loci, Iterator[Run]]:
    """The same with their counts a few regions at a time, which saves memory."""
    loci, rows = place_loci(atlas, regions, coordinates)
    return loci, atlas.part(Counts).in_runs(rows, np.diff(loci.offsets))


def require_coordinates(atlas: Atlas, coordinates: str) -> None:
    if atlas.coordinates != coordinates:
        ours = coordinates.replace("cpg_", "CpG ")
        theirs = atlas.coordinates.replace("cpg_", "CpG ")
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
    methylated = methylated + weight * pooled
    depth = depth + weight
    rates = np.divide(methylated, depth, out=np.repeat(pooled, depth.shape[1], axis=1), where=depth > 0)
    return methylated, depth, np.clip(rates, EDGE, 1 - EDGE, out=rates)
