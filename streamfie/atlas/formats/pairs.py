"""Tables of (methylated, depth) column pairs: per-CpG atlases, and both halves of CelFiE's matrix."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfie.atlas.parts.counts import Counts, Growing, are_windows
from streamfie.core.regions import Regions
from streamfie.errors import InputError, some
from streamfie.io import region_tables, tables
from streamfie.io.layout import Layout, has_coordinate, plain_name
from streamfie.io.progress import log
from streamfie.io.region_tables import CONTIG_HEADERS
from streamfie.io.tables import Table

_ROLE = re.compile(r"(.+?)[\s_.:-]+(?:(meth|methylated)|(cov|coverage|depth|total))", re.IGNORECASE)
# Published counts are fraction × depth, with the fraction rounded.
ROUNDING = 1e-3
ROWS_AT_ONCE = 1 << 15
# At this median depth, some CpG must have two methylated reads.
DEEP_ENOUGH_FOR_TWO = 5

Pairs = dict[str, tuple[int, int]]


def second_coordinates(layout: Layout) -> int | None:
    """The column where a table gives contig, start and end once more."""
    for column in range(max(region_tables.coordinate_columns(layout)) + 1, layout.width - 2):
        name = plain_name(layout.header[column]) if layout.header else ""
        repeats = all(row[column : column + 3] == row[:3] for row in layout.rows)
        if name.rstrip("0123456789") in CONTIG_HEADERS or (repeats and layout.rows):
            return column
    return None


def has_roles(names: Sequence[str]) -> bool:
    return len(names) > 1 and all(map(_ROLE.fullmatch, names))


def has_single_cpgs(layout: Layout) -> bool:
    """Whether the first rows are CpGs, and not windows."""
    _, start, end = region_tables.coordinate_columns(layout)
    places = (
        [re.sub(r"\D", "", re.sub(r"\.0*$", "", cell)) for cell in (row[start], row[end])]
        for row in layout.rows
        if len(row) > max(start, end)
    )
    return all(int(last) - int(first) <= 2 for first, last in places if first and last)


def without_notes(layout: Layout, columns: Sequence[int]) -> list[int]:
    """The columns, less those that hold words or have neither a name nor a value."""

    def is_note(column: int) -> bool:
        cells = [
            row[column] for row in layout.rows if column < len(row) and row[column] not in tables.MISSING
        ]
        has_words = bool(cells) and not any(has_coordinate(("", cell)) for cell in cells)
        return has_words or not (cells or layout.header[column])

    return [column for column in columns if not is_note(column)]


def find_pairs(layout: Layout, columns: Sequence[int]) -> Pairs:
    """Each name's (methylated, depth) columns: by their suffixes if all have one, else by position."""
    columns = without_notes(layout, columns)
    names = [layout.header[column] for column in columns]
    roles: dict[str, tuple[list[int], list[int]]] = {}
    if has_roles(names):
        for column, role in zip(columns, filter(None, map(_ROLE.fullmatch, names)), strict=True):
            roles.setdefault(role[1], ([], []))[0 if role[2] else 1].append(column)
    else:
        for place, column in enumerate(columns):
            pair = names[place - place % 2 :][:2]
            shared = os.path.commonprefix(pair)
            name = shared if shared in pair else re.sub(r"[\s_.:-][^\s_.:-]*$", "", shared)
            roles.setdefault(name, ([], []))[place % 2].append(column)
    unpaired = [
        name or some((layout.header[column] for column in sorted(methylated + depth)), 4)
        for name, (methylated, depth) in roles.items()
        if not name or (len(methylated), len(depth)) != (1, 1)
    ]
    if unpaired or not roles:
        raise InputError(
            f"{layout.path}: after the coordinates, each name needs one methylated and one depth column, "
            f"such as liver_meth and liver_depth. That does not hold for {some(unpaired or ['any name'])}. "
            "If this is only a list of markers, make an atlas over it with `streamfie atlas build`."
        )
    return {name: (methylated[0], depth[0]) for name, (methylated, depth) in roles.items()}


def pair_values(table: Table, name: str, columns: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """One name's counts. A missing value means no reads."""
    methylated, depth = map(table.numbers, columns)
    is_sound = ~(methylated > depth * (1 + ROUNDING))
    if not is_sound.all():
        # Smoothing can leave a fractional count up to a read above its depth.
        is_sound |= (methylated < depth + 1) & ((methylated % 1 > 0) | (depth % 1 > 0))
        if is_sound.all():
            log.info(
                "%s: %s has counts a fraction above their depth, which are capped", table.layout.path, name
            )
    table.require(
        is_sound,
        lambda row: (
            f"{name} has a methylated count of {methylated[row]:g}, above its depth of {depth[row]:g}. "
            "Check the order of the columns."
        ),
    )
    is_missing = np.isnan(methylated + depth)
    if not is_missing.any():
        return np.minimum(methylated, depth), depth
    return np.where(is_missing, 0, np.minimum(methylated, depth)), np.where(is_missing, 0, depth)


def all_values(table: Table, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Methylated counts and depths, each (rows, names)."""
    values = np.empty((2, len(table), len(pairs)))
    for first in range(0, len(table), ROWS_AT_ONCE):  # turning columns into rows is quick only in cache
        rows = slice(first, first + ROWS_AT_ONCE)
        part = replace(table, cells=table.cells[rows], lines=table.lines[rows])
        by_name = np.array([pair_values(part, name, pair) for name, pair in pairs.items()])
        values[:, rows] = by_name.transpose(1, 2, 0)
    return values[0], values[1]


def by_region(table: Table, found: Regions, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Rows of values in the order of their regions. A region may repeat only with the same values."""
    if len(found) == len(places) and (np.diff(places) == 1).all():
        return values
    ordered = np.empty((len(found), *values.shape[1:]), values.dtype)
    ordered[places[::-1]] = values[::-1]
    agrees = (ordered[places] == values) | (values != values) & (ordered[places] != ordered[places])
    table.require(
        agrees.reshape(len(values), -1).all(axis=1),
        lambda row: f"{found.label(places[row])} appears again with other values. Keep one row.",
    )
    return ordered


def read_counts(layout: Layout, coordinates: tuple[int, int, int], pairs: Pairs) -> Counts:
    wanted = (*coordinates, *(column for pair in pairs.values() for column in pair))
    layout = replace(layout, text_columns=coordinates[:1], only_columns=wanted)
    places_only = []
    both = (Growing(len(pairs)), Growing(len(pairs)))
    for chunk in tables.chunks(layout):  # the parsed table is several times the size of its compact counts
        places_only.append(replace(chunk, cells=chunk.cells.select(list(map(str, coordinates)))))
        for own, values in zip(both, all_values(chunk, pairs), strict=True):
            own.add(values)
    table = tables.joined(layout, places_only)
    loci, places = region_tables.from_table(table, coordinates)
    methylated, depth = (by_region(table, loci, places, own.values) for own in both)
    if methylated.max() <= 1 and (methylated % 1).any() and np.median(depth) >= DEEP_ENOUGH_FOR_TWO:
        raise InputError(
            f"{layout.path}: no methylated count is above 1, so these look like fractions. Multiply them by the depths."
        )
    return checked_counts(table, loci, places, methylated, depth)


def checked_counts(
    table: Table, loci: Regions, places: np.ndarray, methylated: np.ndarray, depth: np.ndarray
) -> Counts:
    counts = Counts(loci, methylated, depth, is_summed=are_windows(loci))
    is_cpg = (loci.end - loci.start <= 2)[places]
    table.require(
        is_cpg | counts.is_summed,
        lambda row: f"{loci.label(places[row])} is a window, among single CpGs. Remove the row.",
    )
    if not counts.is_summed and (np.diff(loci.start_keys()) == 0).any():
        raise InputError(
            f"{table.layout.path}: some CpGs have two rows of different widths. Keep one row for each."
        )
    return counts
