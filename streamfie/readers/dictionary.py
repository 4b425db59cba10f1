"""Move an atlas's coordinates between positions and CpG indices."""

from dataclasses import dataclass, replace

import numpy as np

from streamfie.core.ragged import pack
from streamfie.core.regions import POSITIONS, Regions
from streamfie.errors import InputError, UsageError, some
from streamfie.options import ReadOptions
from streamfie.readers import cpgs
from streamfie.readers.source import Head, Source

WHOLE_CONTIG = 2**31 - 8


@dataclass(frozen=True)
class Dictionary:
    """The `Mover` that an atlas's parts take."""

    path: str
    listed: cpgs.CpGs
    markers: Regions  # whose contig numbers the list has
    to: str
    are_regions_indices: bool

    @staticmethod
    def load(options: ReadOptions, markers: Regions, to: str, are_regions_indices: bool) -> "Dictionary":
        scope = markers
        if are_regions_indices:  # their positions could be anywhere
            scope = replace(
                markers, start=np.zeros_like(markers.start), end=np.full_like(markers.end, WHOLE_CONTIG)
            )
        listed = cpgs.given(Source(Head(""), "", scope, options), numbered=True)
        if listed is None:
            raise UsageError("Give the CpG dictionary with --cpgs, or the genome with --fasta.")
        return Dictionary(options.cpgs or options.fasta or "", listed, markers, to, are_regions_indices)

    def sites(self, regions: Regions, repeats: np.ndarray | int, sites: np.ndarray) -> np.ndarray:
        keys = pack(np.repeat(self.markers.contigs_of(regions), repeats), sites)
        moved = self.listed.positions_of(keys) if self.to == POSITIONS else self.listed.indices_of(keys)
        if (moved < 0).any():
            raise InputError(
                f"{self.path} lacks {(moved < 0).sum():,} of the atlas's {len(sites):,} CpGs "
                f"(such as {some(sites[moved < 0])}). "
                f"It is of another genome build, or the atlas is already in {self.to.replace('cpg_', 'CpG ')}."
            )
        return moved

    def regions(self, regions: Regions) -> Regions:
        """With both positions and indices."""
        if self.are_regions_indices:
            first = self.sites(regions, 1, regions.start)
            last = self.sites(regions, 1, regions.end - 1)
            return replace(regions, start=first, end=last + 2, start_cpg=regions.start, end_cpg=regions.end)
        numbered = self.listed.numbered(replace(regions, contig=self.markers.contigs_of(regions)))
        return replace(numbered, contig=regions.contig)
