"""Regions as tables hold them, and as users type them."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from streamfie.core.regions import NO_INDEX, Regions
from streamfie.errors import InputError
from streamfie.io.layout import Layout
from streamfie.io.tables import Table

CONTIG_HEADERS = ("chr", "chrom", "chromosome", "contig", "seqnames", "seqname")
START_HEADERS = ("start", "chromstart", "begin")
END_HEADERS = ("end", "chromend", "stop")
# A few BED rows with a number as their name, and a score, can look like blocks.
MOST_BED_SCORE = 1000
LEAST_PAIRS_IN_STEP = 3


def coordinate_columns(layout: Layout) -> tuple[int, int, int]:
    contig, start, end = (layout.column(*names) for names in (CONTIG_HEADERS, START_HEADERS, END_HEADERS))
    return (0, 1, 2) if contig is None or start is None or end is None else (contig, start, end)


def from_table(table: Table, columns: tuple[int, int, int] | None = None) -> tuple[Regions, np.ndarray]:
    """The regions of a BED-like table or of wgbstools blocks, and each row's place among them."""
    contig_column, start_column, end_column = columns or coordinate_columns(table.layout)
    names, contig = table.categories(contig_column)
    table.require(np.array([bool(name) for name in names])[contig], lambda _: "the contig is empty.")
    start = table.integers(start_column)
    end = table.integers(end_column)
    indices = _cpg_indices(table, start, end)
    if indices:
        start = np.maximum(start - 1, 0)  # blocks begin at the 1-based first C
    table.require(
        start < end,
        lambda row: f"start {start[row]} is not before end {end[row]}. Regions are 0-based and half-open.",
    )
    return Regions.of(names, contig, start, end, *indices)


def _cpg_indices(table: Table, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, ...]:
    layout = table.layout
    first = layout.column("startcpg")
    stop = layout.column("endcpg")
    if first is not None and stop is not None:
        return table.integers(first, NO_INDEX), table.integers(stop, NO_INDEX)
    if layout.header or layout.width < 5:
        return ()
    try:
        start_cpg = table.integers(3, NO_INDEX)
        end_cpg = table.integers(4, NO_INDEX)
    except InputError:
        return ()
    known = start_cpg != NO_INDEX
    contig = table.categories(0)[1]
    are_indices = known.any() and _count_cpgs(
        contig[known], start[known], end[known], start_cpg[known], end_cpg[known]
    )
    return (start_cpg, end_cpg) if are_indices else ()


def _count_cpgs(
    contig: np.ndarray, start: np.ndarray, end: np.ndarray, start_cpg: np.ndarray, end_cpg: np.ndarray
) -> bool:
    """Without a header, columns 4 and 5 are indices only if they count CpGs the way positions run."""
    n_cpgs = end_cpg - start_cpg
    if ((start_cpg <= 0) | (n_cpgs <= 0) | (n_cpgs > (end - start) // 2 + 1)).any():
        return False
    order = np.lexsort((start, contig))
    is_pair = np.diff(contig[order]) == 0
    before = order[:-1][is_pair]
    after = order[1:][is_pair]
    is_apart = start[after] > end[before]
    is_in_step = np.where(
        is_apart, start_cpg[after] >= end_cpg[before], start_cpg[after] >= start_cpg[before]
    )
    is_varied = 2 * len(np.unique(start_cpg)) > len(start_cpg)
    could_be_chance = end_cpg.max() <= MOST_BED_SCORE and len(before) < LEAST_PAIRS_IN_STEP
    return bool(is_in_step.all() and is_varied and not could_be_chance)


def parse_typed(text: str) -> Regions | None:
    """Regions typed as `chr1:1500-1770`, several joined by commas or spaces; None for anything else."""
    number = r"\d{1,3}(?:,\d{3})+(?![\d:])|\d+"
    one = rf"([^\s:,/]+):({number})-({number})"
    if not re.fullmatch(rf"(?:{one}[\s,;]*)+", text):
        return None
    found = re.findall(one, text)
    start, end = (np.array([min(int(row[i].replace(",", "")), 2**31) for row in found]) for i in (1, 2))
    if (start >= end).any() or (end >= 2**31 - 1).any():
        raise InputError(f"{text}: each start must be before its end, and each end below 2,147,483,647.")
    return Regions.of([row[0] for row in found], np.arange(len(found)), start, end)[0]


def regions_to_arrow(regions: Regions) -> dict[str, Any]:
    return {"contig": regions.names(), **{name: getattr(regions, name) for name in _NUMBERS}}


def regions_from_arrow(table: pa.Table) -> Regions:
    names = table["contig"].to_pylist()
    numbers = {name: i for i, name in enumerate(dict.fromkeys(names))}
    columns = (table[name].to_numpy().copy() for name in _NUMBERS)
    return Regions(tuple(numbers), np.array([numbers[name] for name in names], np.int64), *columns)


_NUMBERS = ("start", "end", "start_cpg", "end_cpg")
