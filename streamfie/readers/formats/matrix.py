"""The samples of a CelFiE input matrix: a (methylated, depth) pair of columns each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamfie.atlas.formats import pairs
from streamfie.core.caching import Shared
from streamfie.core.fragments import REGION_COUNTS, SITE_COUNTS, Fragments
from streamfie.core.regions import Regions
from streamfie.errors import InputError, some
from streamfie.io import files, region_tables, tables
from streamfie.io.layout import Layout, sniff
from streamfie.io.tables import Table
from streamfie.readers.contigs import require_common_contig
from streamfie.readers.source import Format, Head, Source


@dataclass(frozen=True)
class _Matrix:
    table: Table
    samples: pairs.Pairs
    loci: Regions
    places: np.ndarray


_matrices: Shared[_Matrix] = Shared(1)


def _layout(path: str) -> Layout:
    return sniff(path, 5, what="a CelFiE matrix")


def _sample_columns(layout: Layout) -> range:
    return range(3, pairs.second_coordinates(layout) or layout.width)


def _recognises(head: Head, is_summed: bool) -> bool:
    if not re.search(
        rb"meth\b.*(depth|cov|total)|(depth|cov|total).*meth\b",
        head.data[: 1 << 16].lower().partition(b"\0")[0][:8192],
    ):
        return False
    layout = head.layout
    has_pairs = bool(layout.header) and pairs.has_roles(
        [layout.header[column] for column in _sample_columns(layout)]
    )
    return has_pairs and pairs.has_single_cpgs(layout) != is_summed


def _load(path: str) -> _Matrix:
    layout = _layout(path)
    samples = pairs.find_pairs(layout, _sample_columns(layout))
    table = tables.read(replace(layout, only_columns=tuple(range(_sample_columns(layout).stop))))
    return _Matrix(table, samples, *region_tables.from_table(table, (0, 1, 2)))


def _samples(head: Head) -> list[str]:
    layout = head.layout
    return list(pairs.find_pairs(layout, _sample_columns(layout)))


def _read(source: Source, is_summed: bool) -> Iterator[Fragments]:
    matrix = _matrices.get((source.path, files.stamp(source.path)), partial(_load, source.path))
    name = source.sample if len(matrix.samples) > 1 else next(iter(matrix.samples))
    if name not in matrix.samples:
        raise InputError(
            f"{source.path} has no sample {name!r}; it has {some(matrix.samples)}. Name one of its samples."
        )
    loci = matrix.loci
    require_common_contig(source.path, list(loci.contigs), source.regions)
    values = np.column_stack(pairs.pair_values(matrix.table, name, matrix.samples[name]))
    methylated, depth = pairs.by_region(matrix.table, loci, matrix.places, values).T
    # Summed rows are taken as given: each goes to the region with its coordinates, and to no other.
    groups = (
        loci.rows_in(source.regions) if is_summed else source.regions.contig_ids(loci.contigs)[loci.contig]
    )
    found = groups >= 0
    source.account.dropped["outside the regions"] += int((~found).sum())
    yield Fragments.of_counts(
        groups[found], loci.start[found], methylated[found], (depth - methylated)[found]
    )


def _format(name: str, kind: str) -> Format:
    is_summed = kind == REGION_COUNTS
    return Format(
        name,
        partial(_recognises, is_summed=is_summed),
        partial(_read, is_summed=is_summed),
        suffixes=(),
        kind=kind,
        samples=_samples,
    )


FORMATS = (_format("celfie_matrix", REGION_COUNTS), _format("celfie_cpg_matrix", SITE_COUNTS))
