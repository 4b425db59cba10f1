"""Write an atlas in the published table formats."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamfie import tables
from streamfie.atlas import Atlas, Counts
from streamfie.regions import NO_INDEX, Regions

REGIONS, COUNTS, LAMBDAS, THETAS = "markers.bed", "counts.tsv", "lambdas.tsv", "thetas.tsv"
PERCENT_U, UXM_DEPTHS = "percent_u.tsv", "uxm_depths.tsv"
BLOCK_HEADER = ("chr", "start", "end", "startCpG", "endCpG")


def _coordinates(regions: Regions) -> Iterable[tuple[str, int, int]]:
    return zip(regions.names(), regions.start.tolist(), regions.end.tolist(), strict=True)


def bed(regions: Regions, *columns: Sequence[object]) -> bytes:
    return tables.to_tsv(
        None, ((*place, *rest) for place, *rest in zip(_coordinates(regions), *columns, strict=True))
    )


def _table(header: Sequence[str], columns: Iterable[Any]) -> bytes:
    return tables.to_tsv(header, ()) + tables.exact_rows(columns)


def _places(regions: Regions) -> list[Any]:
    return [regions.names(), regions.start, regions.end]


def _blocks(regions: Regions) -> list[Any]:
    """wgbstools' columns, which start at the 1-based first C."""
    indices = (
        np.where(column == NO_INDEX, "NA", column.astype(str))
        for column in (regions.start_cpg, regions.end_cpg)
    )
    return [regions.names(), regions.start + 1, regions.end, *indices]


def counts_table(cell_types: Sequence[str], counts: Counts) -> bytes:
    """CelFiE-ISH's per-CpG atlas, or CelFiE's reference matrix if the counts are summed."""
    header = ["CHROM", "START", "END", *(f"{name}_{role}" for name in cell_types for role in ("METH", "COV"))]
    values = np.stack([counts.methylated, counts.depth], axis=2).reshape(len(counts.loci), -1)
    return _table(header, [*_places(counts.loci), *values.T])


def is_own(name: str) -> bool:
    return name in (REGIONS, COUNTS, LAMBDAS, THETAS, PERCENT_U, UXM_DEPTHS) or bool(
        re.fullmatch(r"uxm\.l\d+\.tsv", name)
    )


def tables_of(atlas: Atlas) -> dict[str, bytes]:
    """Every part of an atlas, by file name."""
    names, markers = atlas.cell_types, atlas.markers
    twice = ["# chrom", "start", "end", "chrom", "start", "end", *names]
    contents = {REGIONS: _table(BLOCK_HEADER, _blocks(markers)) if markers.has_cpg_indices else bed(markers)}
    if atlas.counts:
        contents[COUNTS] = counts_table(names, atlas.counts)
    if states := atlas.epistates:
        lists = (
            [str(own.tolist()).replace(" ", "") for own in np.split(values, states.offsets[1:-1])]
            for values in (states.high, states.low)
        )
        contents[LAMBDAS] = _table(twice, [*_places(states.markers) * 2, *states.lambdas.T])
        contents[THETAS] = tables.exact_rows([*_places(states.markers) * 2, *lists])
    if classes := atlas.classes:
        labels = [classes.markers.label(row) for row in range(len(classes.markers))]
        fractions = (
            ["NA" if value != value else repr(value) for value in column.tolist()]
            for column in classes.fractions.T
        )
        columns = [
            *_blocks(classes.markers),
            classes.targets.tolist(),
            labels,
            np.where(classes.is_m_class, "M", "U"),
            *fractions,
        ]
        contents[f"uxm.l{classes.min_cpgs}.tsv"] = tables.to_tsv(
            [*BLOCK_HEADER, "target", "name", "direction", *names], zip(*columns, strict=True)
        )
        u_class = classes.take(~classes.is_m_class)
        contents[PERCENT_U] = _table(twice, [*_places(u_class.markers) * 2, *u_class.fractions.T])
        if classes.depth is not None:
            contents[UXM_DEPTHS] = _table(
                ["chr", "start", "end", *names], [*_places(classes.markers), *classes.depth.T]
            )
    return contents
