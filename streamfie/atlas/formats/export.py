"""Write an atlas in the published table formats, and in two of its own for what those cannot hold."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamfie.atlas import Atlas, Classes, Counts, Donors, Epistates, States
from streamfie.atlas.formats import pairs
from streamfie.atlas.parts.learnt import N_STATES
from streamfie.core.regions import NO_INDEX, POSITIONS, Regions
from streamfie.errors import InputError
from streamfie.io import files, tables, tsv
from streamfie.io.layout import sniff
from streamfie.io.region_tables import from_table

REGIONS = "markers.bed"
COUNTS = "counts.tsv"
COUNTS_BY_INDEX = "counts.cpg_indices.tsv"  # nothing in the table can say so
LAMBDAS = "lambdas.tsv"
THETAS = "thetas.tsv"
PERCENT_U = "percent_u.tsv"
UXM_DEPTHS = "uxm_depths.tsv"
STATES = "states.tsv"
DONORS = "donors.tsv"
BLOCK_HEADER = ("chr", "start", "end", "startCpG", "endCpG")


def _coordinates(regions: Regions) -> Iterable[tuple[str, int, int]]:
    return zip(regions.names(), regions.start.tolist(), regions.end.tolist(), strict=True)


def bed(regions: Regions, *columns: Sequence[object]) -> bytes:
    return tsv.to_tsv(
        None, ((*place, *rest) for place, *rest in zip(_coordinates(regions), *columns, strict=True))
    )


def _table(header: Sequence[str], columns: Iterable[Any]) -> bytes:
    return tsv.to_tsv(header, ()) + tsv.exact_rows(columns)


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
    fixed = (REGIONS, COUNTS, COUNTS_BY_INDEX, LAMBDAS, THETAS, PERCENT_U, UXM_DEPTHS, STATES, DONORS)
    return name in fixed or bool(re.fullmatch(r"uxm\.l\d+\.tsv", name))


def tables_of(atlas: Atlas) -> dict[str, bytes]:
    """Every part of an atlas, by file name."""
    names = atlas.cell_types
    markers = atlas.markers
    contents = {REGIONS: _table(BLOCK_HEADER, _blocks(markers)) if markers.has_cpg_indices else bed(markers)}
    if atlas.counts:
        is_by_index = atlas.coordinates != POSITIONS and not atlas.counts.is_summed
        contents[COUNTS_BY_INDEX if is_by_index else COUNTS] = counts_table(names, atlas.counts)
    if atlas.epistates:
        contents |= _epistate_tables(names, atlas.epistates)
    if atlas.classes:
        contents |= _uxm_tables(names, atlas.classes)
    if atlas.states:
        contents[STATES] = _states_table(names, atlas.states)
    if atlas.donors:
        contents[DONORS] = _donors_table(names, atlas.donors)
    return contents


def _fractions_table(names: Sequence[str], markers: Regions, fractions: np.ndarray) -> bytes:
    """CelFiE-ISH's layout, which gives the coordinates twice."""
    header = ["# chrom", "start", "end", "chrom", "start", "end", *names]
    return _table(header, [*_places(markers), *_places(markers), *fractions.T])


def _with_na(values: np.ndarray) -> list[str]:
    return ["NA" if math.isnan(value) else repr(value) for value in values.tolist()]


def _epistate_tables(names: Sequence[str], epistates: Epistates) -> dict[str, bytes]:
    def as_lists(thetas: np.ndarray) -> list[str]:
        return [str(own.tolist()).replace(" ", "") for own in np.split(thetas, epistates.offsets[1:-1])]

    places = _places(epistates.markers)
    return {
        LAMBDAS: _fractions_table(names, epistates.markers, epistates.lambdas),
        THETAS: tsv.exact_rows([*places, *places, as_lists(epistates.high), as_lists(epistates.low)]),
    }


def _uxm_tables(names: Sequence[str], classes: Classes) -> dict[str, bytes]:
    markers = classes.markers
    header = [*BLOCK_HEADER, "target", "name", "direction", *names]
    columns = [
        *_blocks(markers),
        classes.targets.tolist(),
        [markers.label(row) for row in range(len(markers))],
        np.where(classes.is_m_class, "M", "U"),
        *map(_with_na, classes.fractions.T),
    ]
    u_class = classes.take(~classes.is_m_class)
    contents = {
        f"uxm.l{classes.min_cpgs}.tsv": tsv.to_tsv(header, zip(*columns, strict=True)),
        PERCENT_U: _fractions_table(names, u_class.markers, u_class.fractions),
    }
    if classes.depth is not None:
        contents[UXM_DEPTHS] = _table(["chr", "start", "end", *names], [*_places(markers), *classes.depth.T])
    return contents


def _states_table(names: Sequence[str], states: States) -> bytes:
    header = [f"{name}_state{state + 1}" for name in names for state in range(N_STATES)]
    columns = states.fragments.reshape(len(states.markers), -1).T
    return _table(["chr", "start", "end", *header], [*_places(states.markers), *columns])


def _donors_table(names: Sequence[str], donors: Donors) -> bytes:
    rows = (
        [kind, name, *_with_na(row)]
        for kind, leaks in vars(donors).items()
        for name, row in zip(names, leaks, strict=True)
    )
    return tsv.to_tsv(["input", "donor", *names], rows)


def read_states(path: str, n_types: int) -> States:
    table = tables.read(sniff(path, 4, what="fragment states"))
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
