"""Write an atlas in the published table formats, and in two of its own for what those cannot hold."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamfie.atlas import N_STATES, Atlas, Counts, Donors, States
from streamfie.atlas.formats import pairs
from streamfie.core.regions import NO_INDEX, Regions
from streamfie.errors import InputError
from streamfie.io import files, tables
from streamfie.io.region_tables import from_table

REGIONS, COUNTS, LAMBDAS, THETAS = "markers.bed", "counts.tsv", "lambdas.tsv", "thetas.tsv"
PERCENT_U, UXM_DEPTHS = "percent_u.tsv", "uxm_depths.tsv"
STATES, DONORS = "states.tsv", "donors.tsv"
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
    return name in (REGIONS, COUNTS, LAMBDAS, THETAS, PERCENT_U, UXM_DEPTHS, STATES, DONORS) or bool(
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
    if atlas.states:
        fragments = atlas.states.fragments
        header = [f"{name}_state{state + 1}" for name in names for state in range(fragments.shape[2])]
        contents[STATES] = _table(
            ["chr", "start", "end", *header],
            [*_places(atlas.states.markers), *fragments.reshape(len(fragments), -1).T],
        )
    if atlas.donors:
        rows = (
            [kind, name, *("NA" if value != value else repr(value) for value in row)]
            for kind, leaks in vars(atlas.donors).items()
            for name, row in zip(names, leaks.tolist(), strict=True)
        )
        contents[DONORS] = tables.to_tsv(["input", "donor", *names], rows)
    return contents


def read_states(path: str, n_types: int) -> States:
    table = tables.read(tables.sniff(path, 4, what="fragment states"))
    markers, places = from_table(table)
    values = np.column_stack([table.numbers(column) for column in range(3, table.layout.width)])
    if values.shape[1] != n_types * N_STATES:
        raise InputError(f"{path} does not have the cell types of the counts beside it. Remove it.")
    return States(markers, pairs.by_region(table, markers, places, values).reshape(len(markers), n_types, -1))


def read_donors(path: str, cell_types: Sequence[str]) -> Donors:
    try:
        header, *rows = csv.reader(io.StringIO(files.read_bytes(path).decode("utf-8-sig")), delimiter="\t")
        leaks = np.array([[cell.replace("NA", "nan") for cell in row[2:]] for row in rows if row], float)
        if header[2:] == list(cell_types):
            return Donors(*leaks.reshape(2, len(cell_types), len(cell_types)))
    except ValueError:
        pass
    raise InputError(f"{path} is not as `atlas export` wrote it, or is of other cell types. Remove it.")
