"""Genome-wide counts for marker selection, in order and in bounded pieces: from a matrix, or from stored donors."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamfie.atlas.formats import pairs
from streamfie.atlas.markers import Stretch
from streamfie.core.fragments import METHYLATED, MISSING, Fragments
from streamfie.core.ragged import pack, run_edges, spans
from streamfie.core.regions import POSITIONS, Regions
from streamfie.engine.donor_samples import DonorSamples
from streamfie.errors import UsageError
from streamfie.io import files, tables
from streamfie.io.layout import Layout, sniff
from streamfie.options import ReadOptions
from streamfie.readers.fasta import open_fasta

PIECE_BASES = 1 << 22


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
            yield Stretch(name, sites[own], methylated[own], depth[own], np.ones(stop - first, bool))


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
    assert donors.coordinates == POSITIONS
    batches = pack(pieces.contig, (np.cumsum(pieces.end - pieces.start) - 1) // PIECE_BASES)
    for first, stop in run_edges(batches):
        by_type = [
            Fragments.concat([stored.between(first, stop) for stored in own])
            for own in donors.by_type.values()
        ]
        by_type = [rows.keep_calls(rows.calls != MISSING) for rows in by_type]
        sites = np.unique(np.concatenate([rows.sites for rows in by_type])).astype(np.int64)
        if not len(sites):
            continue
        methylated, depth = np.zeros((2, len(sites), len(by_type)))
        for column, rows in enumerate(by_type):
            places = np.searchsorted(sites, rows.sites)
            counts = rows.per_call(rows.counts)
            methylated[:, column] = np.bincount(places, counts * (rows.calls == METHYLATED), len(sites))
            depth[:, column] = np.bincount(places, counts, len(sites))
        yield Stretch(
            pieces.contigs[pieces.contig[first]], sites, methylated, depth, np.ones(len(sites), bool)
        )
