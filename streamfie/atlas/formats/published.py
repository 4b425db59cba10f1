"""The atlas tables that other tools publish, loaded as they are."""

import os
import re
from dataclasses import replace

import numpy as np

from streamfie.atlas import Atlas, Classes, Epistates
from streamfie.atlas.formats import pairs
from streamfie.core.ragged import offsets_of
from streamfie.core.regions import Regions, are_cpg_indices
from streamfie.errors import InputError, UsageError, some
from streamfie.io import bgzf, region_tables, tables
from streamfie.io.layout import Layout, sniff
from streamfie.io.progress import log
from streamfie.io.tables import Table

UXM_HEADERS = ("startcpg", "endcpg", "target", "name", "direction")
# CpGs of a per-CpG atlas that lie this close are taken to be one marker.
MARKER_GAP = 1000
# A longer run is no marker, but a dense panel of them. Its long pieces are cut at each narrower gap in turn.
LONGEST_RUN = 10_000
NARROWER_GAPS = (500, 250)
# At its markers most cell types are methylated: U fractions are mostly low, and lambdas high.
MOST_MEAN_U_FRACTION = 0.6
# A table of plain fractions gives no depths, so each is trusted like this many reads.
DEPTH_OF_A_FRACTION = 100.0
_FRACTION = re.compile(r"0([.,]\d*)?|1([.,]0*)?|[.,]\d+|\d([.,]\d*)?[eE]-\d+")
_U_TABLE_NAME = re.compile(r"(?<![a-z])(u|uxm)(?![a-z])")


def read(path: str, thetas: str | None) -> Atlas:
    if re.search(rb'\n"?cg\d{8}', bgzf.head(path, 4096)):
        raise InputError(
            f"{path}: its rows are array probes, which have no coordinates. Use a sequencing atlas."
        )
    layout = sniff(path, 4, what="an atlas (contig, start, end, then the cell types' columns)")
    if not layout.header:
        raise InputError(
            f"{path}: an atlas needs a header line that names its cell types, and none was found."
        )
    second = pairs.second_coordinates(layout)
    if second == 3:
        return _lambdas(layout, thetas) if thetas else _percent_u(layout)
    if thetas:
        raise UsageError(f"--thetas goes with an Epistate lambdas table, and {path} is not one.")
    if layout.column("direction") is not None and layout.column("tgmean") is None:
        return _uxm(layout)
    if not second and (columns := _rate_columns(layout)):
        return _rates(layout, columns)
    return _counts(layout, second)


def is_per_cpg_atlas(layout: Layout) -> bool:
    if not layout.header or pairs.second_coordinates(layout) or not pairs.has_single_cpgs(layout):
        return False
    if _rate_columns(layout):
        return True
    coordinates = region_tables.coordinate_columns(layout)
    try:
        found = pairs.find_pairs(
            layout, [column for column in range(layout.width) if column not in coordinates]
        )
    except InputError:
        return False
    return len(found) > 1


def markers_of_cpgs(loci: Regions) -> Regions:
    if are_cpg_indices(loci.start):
        return loci.merged()
    gaps = np.full(len(loci) - 1, MARKER_GAP)
    is_dense = _run_lengths(loci, gaps) > LONGEST_RUN
    for gap in NARROWER_GAPS:
        gaps[is_dense & (_run_lengths(loci, gaps) > MARKER_GAP)] = gap
    return loci.merged(gap=gaps)


def _run_lengths(loci: Regions, gaps: np.ndarray) -> np.ndarray:
    """For each CpG but the first, the bases in its run."""
    runs = loci.merged(gap=gaps)
    return (runs.end - runs.start)[runs.start_keys().searchsorted(loci.start_keys()[1:], "right") - 1]


def _counts(layout: Layout, second: int | None) -> Atlas:
    coordinates = (second, second + 1, second + 2) if second else region_tables.coordinate_columns(layout)
    columns = [column for column in range(second or 0, layout.width) if column not in coordinates]
    found = pairs.find_pairs(layout, columns)
    counts = pairs.read_counts(layout, coordinates, found)
    markers = counts.loci if second or counts.is_summed else markers_of_cpgs(counts.loci)
    return Atlas(tuple(found), markers, counts=counts)


def _rate_columns(layout: Layout) -> list[int]:
    """The cell types' columns, if each is one plain fraction and not a pair of counts."""
    described = {*region_tables.coordinate_columns(layout), *map(layout.column, UXM_HEADERS)}
    columns = pairs.without_notes(
        layout, [column for column in range(layout.width) if column not in described]
    )
    if len(columns) < 2 or pairs.has_roles([layout.header[column] for column in columns]):
        return []
    cells = [row[column] for row in layout.rows for column in columns if column < len(row)]
    n_fractions = sum(bool(_FRACTION.fullmatch(cell)) for cell in cells)
    n_known = sum(cell not in tables.MISSING for cell in cells)
    # One bad cell gets an error of its own.
    return columns if n_known and n_fractions >= max(n_known - 1, 1) else []


def _rates(layout: Layout, columns: list[int]) -> Atlas:
    names, table, loci, places, rates = _fractions(layout, columns)
    depth = np.where(np.isnan(rates), 0, DEPTH_OF_A_FRACTION)
    counts = pairs.checked_counts(table, loci, places, np.nan_to_num(rates) * depth, depth)
    return Atlas(names, loci if counts.is_summed else markers_of_cpgs(loci), counts=counts)


def _fraction_rows(layout: Layout, columns: list[int]) -> tuple[tuple[str, ...], Table, np.ndarray]:
    """The cell types, the table, and its fractions as (rows, cell types)."""
    columns = pairs.without_notes(layout, columns)
    names = [layout.header[column] for column in columns]
    repeated = [name for name in dict.fromkeys(names) if names.count(name) > 1 or not name]
    if repeated or not names:
        raise InputError(
            f"{layout.path}: each cell type needs a column with a name of its own; see {some(map(repr, repeated))}."
        )
    table = tables.read(replace(layout, text_columns=region_tables.coordinate_columns(layout)[:1]))
    return tuple(names), table, np.column_stack([table.numbers(column, most=1) for column in columns])


def _fractions(
    layout: Layout, columns: list[int]
) -> tuple[tuple[str, ...], Table, Regions, np.ndarray, np.ndarray]:
    """The same with its markers, each row's place among them, and the fractions by marker."""
    names, table, values = _fraction_rows(layout, columns)
    markers, places = region_tables.from_table(table)
    return names, table, markers, places, pairs.by_region(table, markers, places, values)


def holds_lambdas(path: str) -> bool:
    """Among tables that come with thetas: whether this is the one that they belong to."""
    layout = sniff(path, 4, what="an atlas")
    return pairs.second_coordinates(layout) == 3 and not _U_TABLE_NAME.search(os.path.basename(path).lower())


def read_depths(path: str, classes: Classes) -> np.ndarray:
    table = tables.read(sniff(path, 4, what="depths"))
    markers, places = region_tables.from_table(table)
    depth = np.column_stack([table.numbers(column) for column in range(3, table.layout.width)])
    if depth.shape != classes.fractions.shape or (markers.rows_in(classes.markers) < 0).any():
        raise InputError(
            f"{path} does not have the markers and cell types of the UXM table beside it. Remove it."
        )
    return pairs.by_region(table, markers, places, depth)


def _least_cpgs(path: str) -> int:
    """UXM's convention: the atlas's file name gives the least number of calls."""
    named = re.search(r"(?<![A-Za-z])l([2-9]|[1-9]\d)(?!\d)", os.path.basename(path))
    return int(named[1]) if named else 4


def _percent_u(layout: Layout) -> Atlas:
    names, _, markers, _, fractions = _fractions(layout, list(range(6, layout.width)))
    name = os.path.basename(layout.path).lower()
    known = fractions[~np.isnan(fractions)]
    is_doubtful = len(known) and known.mean() > MOST_MEAN_U_FRACTION and not _U_TABLE_NAME.search(name)
    if is_doubtful or "lambda" in name:
        raise InputError(
            f"{layout.path} looks like an Epistate lambdas table, by its {'high values' if is_doubtful else 'name'}. "
            "Give its thetas with --thetas; or, if it holds U fractions, put percent_u in its name."
        )
    classes = Classes(
        markers, fractions, np.zeros(len(markers), bool), np.full(len(markers), ""), _least_cpgs(layout.path)
    )
    return Atlas(names, markers, classes=classes)


def _uxm(layout: Layout) -> Atlas:
    described = {*region_tables.coordinate_columns(layout), *map(layout.column, UXM_HEADERS)}
    names, table, values = _fraction_rows(
        layout, [column for column in range(layout.width) if column not in described]
    )
    markers, places = region_tables.from_table(table)
    direction = np.char.upper(table.text(layout.column("direction") or 0))
    table.require(
        np.isin(direction, ["U", "M"]), lambda row: f"the direction is {str(direction[row])!r}, not U or M."
    )
    # A block may be an M marker of one type and a U marker of another, in that order here.
    keys, places = np.unique(2 * places + (direction == "U"), return_inverse=True)
    rows = markers.take(keys // 2)
    targets = np.full(len(rows), "", object)
    if (target := layout.column("target")) is not None:
        targets[places] = table.text(target)
    fractions = pairs.by_region(table, rows, places, values)
    classes = Classes(rows, fractions, keys % 2 == 0, targets.astype(str), _least_cpgs(layout.path))
    return Atlas(names, markers, classes=classes)


def _lambdas(layout: Layout, thetas_path: str) -> Atlas:
    names, _, markers, _, lambdas = _fractions(layout, list(range(6, layout.width)))
    thetas = sniff(thetas_path, 8, what="thetas (six coordinates, then two lists such as [0.9,0.8])")
    table = tables.read(replace(thetas, text_columns=(0, 6, 7)))
    found, places = region_tables.from_table(table, (0, 1, 2))
    lists = pairs.by_region(table, found, places, np.array([table.text(6), table.text(7)], object).T)
    lines = np.empty(len(found), np.int64)
    lines[places] = np.arange(len(table))
    rows = markers.rows_in(found)
    kept = np.flatnonzero(rows >= 0)
    if not len(kept):
        raise InputError(
            f"{thetas_path} and {layout.path} have no marker in common. Use the two tables of one atlas."
        )
    if len(kept) < len(markers):
        log.info("%d markers of %s have no thetas and are left out", len(markers) - len(kept), layout.path)
    states = [_states(table, int(lines[row]), lists[row]) for row in rows[kept]]
    high, low = np.concatenate(states, axis=1)
    epistates = Epistates(
        markers.take(kept), lambdas[kept], offsets_of(np.array([s.shape[1] for s in states])), high, low
    )
    return Atlas(names, markers, epistates=epistates)


def _states(table: Table, row: int, lists: np.ndarray) -> np.ndarray:
    try:
        states = np.array(
            [[float(value) for value in text.strip("[] ").replace(",", " ").split()] for text in lists]
        )
        if not ((states < 0) | (states > 1)).any():
            return states
    except ValueError:
        pass
    raise table.error(
        row, f"thetas must be two equally long lists of probabilities, not {' and '.join(lists)[:100]}."
    )
