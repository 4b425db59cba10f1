"""Select markers from genome-wide references: a matrix of counts, or a sheet of samples."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamfie.atlas import Counts, editing
from streamfie.atlas.formats import export, pairs
from streamfie.atlas.loading import read_regions
from streamfie.atlas.markers import Marker, Stretch, select
from streamfie.core.fragments import METHYLATED, MISSING
from streamfie.core.ragged import pack, spans
from streamfie.core.regions import POSITIONS, Regions
from streamfie.engine import cluster
from streamfie.engine.donor_samples import References, stored_references
from streamfie.engine.reading import checked
from streamfie.errors import InputError, UsageError, some
from streamfie.io import files, tables
from streamfie.io.outputs import ListedOutputs
from streamfie.io.progress import log, track
from streamfie.options import Compute, MarkerOptions, ReadOptions
from streamfie.readers import cpgs

TILE_BASES = 1 << 22
ENOUGH_MARKERS = 25


@dataclass(frozen=True)
class Selection:
    targets: list[str]
    markers: list[Marker]
    good: list[int]  # for each target, its markers that reach the least gap
    failed: dict[str, str]  # references that could not be read


def select_markers(
    *,
    out: files.PathLike,
    matrix: files.PathLike | None = None,
    samples: files.PathLike | None = None,
    include: files.PathLike | None = None,
    options: MarkerOptions | None = None,
    reading: ReadOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Selection:
    """Write markers.tsv, and summed.tsv with each marker's counts, into the folder `out`."""
    if (matrix is None) == (samples is None):
        raise UsageError("Give the references as either --samples or --matrix.")
    options, out, allowed = (
        options or MarkerOptions(),
        files.absolute(out),
        read_regions(include) if include else None,
    )
    outputs = ListedOutputs(out, (matrix, samples, include), "markers")
    outputs.require_free(("markers.tsv", "summed.tsv"))
    failed: dict[str, str] = {}
    with contextlib.ExitStack() as stack:
        if matrix:
            cell_types, stretches = _from_matrix(files.absolute(matrix))
        elif samples:
            reading = replace(reading or ReadOptions(), as_counts=True)
            tiles = _tiles(allowed.merged(options.window, options.window) if allowed else _genome(reading))
            workers = stack.enter_context(cluster.connect(compute or Compute(), client))
            references = stack.enter_context(
                stored_references(samples, tiles, checked(reading, tiles), workers, None, out)
            )
            cell_types, stretches, failed = (
                list(references.donors),
                _from_store(references, tiles),
                references.failed,
            )
        groups = editing.groups_of(options.group, cell_types)
        if len(groups) < 2:
            raise UsageError("Markers tell two or more targets apart, and there is only one.")
        if allowed:
            stretches = (
                replace(s, is_allowed=allowed.covers((allowed.contig_ids([s.contig])[0] << 32) + s.sites))
                for s in stretches
            )
        markers = select(track(stretches, None, "Selecting", "block"), list(groups.values()), options)
    if not markers:
        raise InputError(
            "No marker was found. Lower --min-depth or --min-gap, or check that --include is of this genome."
        )
    good = np.bincount(
        [m.target for m in markers if m.score >= options.min_gap], minlength=len(groups)
    ).tolist()
    if few := [
        f"{name} ({n})" for name, n in zip(groups, good, strict=True) if n < min(options.top, ENOUGH_MARKERS)
    ]:
        log.warning("Too few good markers: %s. Group similar types, or add donors.", some(few, 50))
    outputs.publish(_tables(markers, list(groups), cell_types))
    return Selection(list(groups), markers, good, failed)


def _tables(markers: list[Marker], targets: Sequence[str], cell_types: Sequence[str]) -> dict[str, bytes]:
    rows = ((m.contig, m.start, m.end, targets[m.target], m.score, m.site) for m in markers)
    starts, ends = np.array([(m.start, m.end) for m in markers]).T
    loci, places = Regions.of([m.contig for m in markers], np.arange(len(markers)), starts, ends)
    sums = np.empty((2, len(loci), len(cell_types)))
    sums[:, places] = [m.methylated for m in markers], [m.depth for m in markers]
    table = tables.to_tsv(["chr", "start", "end", "target", "score", "site"], rows)
    return {
        "markers.tsv": table,
        "summed.tsv": export.counts_table(cell_types, Counts(loci, sums[0], sums[1])),
    }


def _from_matrix(path: str) -> tuple[list[str], Iterator[Stretch]]:
    layout = tables.sniff(
        path, 7, what="contig, start, end, then a (methylated, depth) pair for each cell type"
    )
    if not layout.header:
        names = (f"tissue{column // 2}_{('meth', 'depth')[column % 2]}" for column in range(layout.width - 3))
        layout = replace(layout, header=("chr", "start", "end", *names))
    columns = pairs.find_pairs(layout, range(3, layout.width))

    def stretches() -> Iterator[Stretch]:
        last: dict[str, int] = {}
        for table in tables.chunks(layout):
            (names, codes), sites = table.categories(0), table.integers(1)
            methylated, depth = pairs.all_values(table, columns)
            for first, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(codes)) + 1), len(table)]):
                name, own = names[codes[first]], slice(first, stop)
                is_sorted = np.diff(sites[own], prepend=last.get(name, -1)) > 0
                if not is_sorted.all() or (name in last and name != next(reversed(last))):
                    raise table.error(
                        first + int(is_sorted.argmin()),
                        "the rows are not in order. Sort them by contig and start.",
                    )
                last[name] = sites[stop - 1]
                yield Stretch(name, sites[own], methylated[own], depth[own], np.ones(stop - first, bool))

    return list(columns), stretches()


def _genome(reading: ReadOptions) -> Regions:
    lengths: dict[str, int] = {}
    if reading.cpgs:
        for table in tables.chunks(
            replace(tables.sniff(files.absolute(reading.cpgs), 2, what="a CpG list"), only_columns=(0, 1))
        ):
            (names, codes), sites = table.categories(0), table.integers(1)
            lengths |= {
                name: max(int(sites[codes == code].max()) + 2, lengths.get(name, 0))
                for code, name in enumerate(names)
            }
    elif reading.fasta:
        with (
            tempfile.TemporaryDirectory() as scratch,
            cpgs.open_fasta(files.absolute(reading.fasta), scratch) as fasta,
        ):
            lengths = dict(zip(fasta.references, fasta.lengths, strict=True))
    else:
        raise UsageError("Say where to look for markers: give --fasta, --cpgs or --include.")
    return Regions.of(
        list(lengths),
        np.arange(len(lengths)),
        np.zeros(len(lengths), np.int64),
        np.array(list(lengths.values())),
    )[0]


def _tiles(stretches: Regions) -> Regions:
    pieces = -(-(stretches.end - stretches.start) // TILE_BASES)
    rows = np.repeat(np.arange(len(stretches)), pieces)
    starts = stretches.start[rows] + TILE_BASES * spans(np.zeros(len(pieces), np.int64), pieces)
    return Regions.of(
        stretches.contigs,
        stretches.contig[rows],
        starts,
        np.minimum(starts + TILE_BASES, stretches.end[rows]),
    )[0]


def _from_store(references: References, tiles: Regions) -> Iterator[Stretch]:
    assert references.coordinates == POSITIONS
    batch = pack(tiles.contig, (np.cumsum(tiles.end - tiles.start) - 1) // TILE_BASES)
    for first, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(batch)) + 1), len(tiles)]):
        found = []
        for column, donors in enumerate(references.donors.values()):
            for rows in (stored.between(first, stop) for stored in donors):
                is_call = rows.calls != MISSING
                found.append(
                    (
                        column,
                        rows.sites[is_call],
                        rows.calls[is_call] == METHYLATED,
                        rows.per_call(rows.counts)[is_call],
                    )
                )
        sites = np.unique(np.concatenate([own for _, own, _, _ in found])).astype(np.int64)
        methylated, depth = np.zeros((2, len(sites), len(references.donors)))
        for column, own, is_methylated, counts in found:
            places = np.searchsorted(sites, own)
            methylated[:, column] += np.bincount(places, counts * is_methylated, len(sites))
            depth[:, column] += np.bincount(places, counts, len(sites))
        if len(sites):
            yield Stretch(
                tiles.contigs[tiles.contig[first]], sites, methylated, depth, np.ones(len(sites), bool)
            )
