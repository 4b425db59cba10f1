"""Genome-wide counts for marker selection, in order and in bounded pieces: from a matrix, or from stored donors."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamfie.atlas.formats import pairs
from streamfie.atlas.markers import Stretch
from streamfie.core.fragments import METHYLATED, MISSING, Fragments
from streamfie.core.ragged import pack, run_edges, spans
from streamfie.core.regions import Regions
from streamfie.engine.donor_samples import DonorSamples
from streamfie.errors import UsageError
from streamfie.io import files, tables
from streamfie.io.layout import Layout, sniff
from streamfie.options import ReadOptions
from streamfie.readers.fasta import open_fasta

PIECE_BASES = 1 << 22
BLOCK_STEP = 2  # as a CpG's own width


def from_matrix(path: str) -> tuple[list[str], Iterator[Stretch]]:
    """The cell types, and their counts."""
    layout = sniff(path, 7, what="contig, start, end, then a (methylated, depth) pair for each cell type")
    if not layout.header:
        names = (f"tissue{column // 2}_{('meth', 'depth')[column % 2]}" for column in range(layout.width - 3))
        layout = replace(layout, header=("chr", "start", "end", *names))
    columns = pairs.find_pairs(layout, range(3, layout.width))
    return list(columns), _matrix_stretches(layout, columns)


def _matrix_stretches(layout: Layout, columns: pairs.Pairs) -> Iterator[Stretch]:
    last_sites: dict[str, int] = {}  # by contig, in the order met
    types = np.arange(len(columns))
    for table in tables.chunks(layout):
        names, codes = table.categories(0)
        sites = table.integers(1)
        methylated, depth = pairs.all_values(table, columns)
        for first, stop in run_edges(codes):
            name = names[codes[first]]
            own = slice(first, stop)
            is_sorted = np.diff(sites[own], prepend=last_sites.get(name, -1)) > 0
            comes_again = name in last_sites and name != next(reversed(last_sites))
            if comes_again or not is_sorted.all():
                row = first + int(is_sorted.argmin())
                raise table.error(row, "the rows are not in order. Sort them by contig and start.")
            last_sites[name] = sites[stop - 1]
            yield Stretch(name, sites[own], methylated[own], depth[own], np.ones(stop - first, bool), types)


def whole_genome(reading: ReadOptions) -> Regions:
    lengths: dict[str, int] = {}
    if reading.cpgs:
        layout = sniff(files.absolute(reading.cpgs), 2, what="a CpG list")
        for table in tables.chunks(replace(layout, only_columns=(0, 1))):
            names, codes = table.categories(0)
            sites = table.integers(1)
            for code, name in enumerate(names):
                lengths[name] = max(int(sites[codes == code].max()) + 2, lengths.get(name, 0))
    elif reading.fasta:
        with (
            tempfile.TemporaryDirectory() as scratch,
            open_fasta(files.absolute(reading.fasta), scratch) as fasta,
        ):
            lengths = dict(zip(fasta.references, fasta.lengths, strict=True))
    else:
        raise UsageError("Say where to look for markers: give --fasta, --cpgs or --include.")
    ends = np.array(list(lengths.values()))
    regions, _ = Regions.of(list(lengths), np.arange(len(ends)), np.zeros_like(ends), ends)
    return regions


def in_pieces(regions: Regions) -> Regions:
    n_pieces = -(-(regions.end - regions.start) // PIECE_BASES)
    rows = np.repeat(np.arange(len(regions)), n_pieces)
    starts = regions.start[rows] + PIECE_BASES * spans(np.zeros_like(n_pieces), n_pieces)
    ends = np.minimum(starts + PIECE_BASES, regions.end[rows])
    pieces, _ = Regions.of(regions.contigs, regions.contig[rows], starts, ends)
    return pieces


def from_donors(donors: DonorSamples, pieces: Regions) -> Iterator[Stretch]:
    """pieces: the regions that they were read over."""
    for contig, by_donor in _batches(donors, pieces):
        yield _stretch(contig, by_donor, [rows.sites for rows in by_donor], donors.types)


def from_whole_blocks(donors: DonorSamples, blocks: Regions, least_cpgs: int) -> Iterator[Stretch]:
    """For donors whose CpGs have no positions. Each block is one site, at BLOCK_STEP times its number.

    Its counts are those of its mean CpG.
    """
    for contig, by_donor in _batches(donors, blocks):
        sites = [rows.per_call(BLOCK_STEP * rows.groups) for rows in by_donor]
        whole = _stretch(contig, by_donor, sites, donors.types)
        n_cpgs = (blocks.end_cpg - blocks.start_cpg)[whole.sites // BLOCK_STEP, None]
        yield replace(
            whole,
            methylated=whole.methylated / n_cpgs,
            depth=whole.depth / n_cpgs,
            is_allowed=n_cpgs[:, 0] >= least_cpgs,
        )


def _batches(donors: DonorSamples, pieces: Regions) -> Iterator[tuple[str, list[Fragments]]]:
    batches = pack(pieces.contig, (np.cumsum(pieces.end - pieces.start) - 1) // PIECE_BASES)
    for first, stop in run_edges(batches):
        by_donor = [stored.between(first, stop) for stored in donors.each]
        by_donor = [rows.keep_calls(rows.calls != MISSING) for rows in by_donor]
        if any(len(rows.sites) for rows in by_donor):
            yield pieces.contigs[pieces.contig[first]], by_donor


def _stretch(
    contig: str, by_donor: list[Fragments], own_sites: list[np.ndarray], types: np.ndarray
) -> Stretch:
    sites = np.unique(np.concatenate(own_sites)).astype(np.int64)
    methylated, depth = np.zeros((2, len(sites), len(by_donor)))
    for column, rows in enumerate(by_donor):
        places = np.searchsorted(sites, own_sites[column])
        counts = rows.per_call(rows.counts)
        methylated[:, column] = np.bincount(places, counts * (rows.calls == METHYLATED), len(sites))
        depth[:, column] = np.bincount(places, counts, len(sites))
    return Stretch(contig, sites, methylated, depth, np.ones(len(sites), bool), types)
