"""Genomic intervals: zero-based, half-open, sorted and distinct."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamfie import files
from streamfie.errors import InputError
from streamfie.tables import Layout, Table

POSITIONS = "positions"
CPG_INDICES = "cpg_indices"
NO_INDEX = -1
LOW_BITS = 0xFFFFFFFF
_NUMBERS = ("start", "end", "start_cpg", "end_cpg")


def contig_key(name: str) -> str:
    """One spelling for `chr1` and `1`, and for `chrM` and `MT`."""
    key = name.lstrip("\ufeff").upper().removeprefix("CHR")
    return "M" if key == "MT" else key


def contig_order(name: str) -> tuple[int, int, str]:
    key = contig_key(name)
    return (
        (0, int(key), "")
        if key.isdecimal()
        else (1 + "XYM".find(key) if key in ("X", "Y", "M") else 4, 0, key)
    )


def pack(group: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Keys that sort by contig (or region), then by position."""
    return (group.astype(np.int64) << 32) + position


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted key in sorted `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All of range(start, start + length), one span after another."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


@dataclass(frozen=True)
class Regions:
    """Intervals in order of contig, start and end. CpG indices are wgbstools', or NO_INDEX."""

    contigs: tuple[str, ...]
    contig: np.ndarray
    start: np.ndarray
    end: np.ndarray
    start_cpg: np.ndarray
    end_cpg: np.ndarray

    @staticmethod
    def of(
        names: Sequence[str],
        contig: np.ndarray,
        start: np.ndarray,
        end: np.ndarray,
        start_cpg: np.ndarray | None = None,
        end_cpg: np.ndarray | None = None,
    ) -> tuple["Regions", np.ndarray]:
        """The distinct intervals among these rows, and each row's place among them."""
        spelt = {contig_key(name): name for name in reversed(names)}
        contigs = tuple(sorted(spelt.values(), key=contig_order))
        contig = _contig_ids(contigs, names)[contig]
        keys = pack(contig, start)
        order = np.lexsort((end, keys))
        is_new = (np.diff(keys[order], prepend=-1) != 0) | (np.diff(end[order], prepend=-1) != 0)
        places = np.empty(len(order), np.int64)
        places[order] = np.cumsum(is_new) - 1
        none = np.full(len(order), NO_INDEX)
        columns = (
            contig,
            start,
            end,
            none if start_cpg is None else start_cpg,
            none if end_cpg is None else end_cpg,
        )
        return Regions(contigs, *(column[order[is_new]].astype(np.int64) for column in columns)), places

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: np.ndarray) -> "Regions":
        columns = (self.contig, self.start, self.end, self.start_cpg, self.end_cpg)
        return Regions(self.contigs, *(column[rows] for column in columns))

    def label(self, row: int) -> str:
        return f"{self.contigs[self.contig[row]]}:{self.start[row]}-{self.end[row]}"

    def names(self) -> list[str]:
        return [self.contigs[contig] for contig in self.contig]

    def contig_ids(self, names: Sequence[str]) -> np.ndarray:
        """The number that these regions give each contig name, or -1."""
        return np.array([self._numbers.get(contig_key(name), -1) for name in names], np.int64)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {contig_key(name): number for number, name in enumerate(self.contigs)}

    def digest(self) -> str:
        keys = [contig_key(name) for name in self.names()]
        return files.digest(keys, self.start, self.end, self.start_cpg, self.end_cpg)

    @property
    def has_cpg_indices(self) -> bool:
        return bool((self.start_cpg != NO_INDEX).any())

    def measured_in(self, coordinates: str) -> "Regions":
        """The same rows, with start and end in the units of a sample's sites."""
        if coordinates == POSITIONS:
            return self
        # A region without indices holds no CpG: it becomes empty, and keeps the order.
        start = np.maximum.accumulate(pack(self.contig, np.maximum(self.start_cpg, 0))) & LOW_BITS
        return replace(self, start=start, end=np.maximum(self.end_cpg, start))

    def start_keys(self) -> np.ndarray:
        return pack(self.contig, self.start)

    def reach_keys(self) -> np.ndarray:
        """For each region, the furthest end of it and all before it."""
        return np.maximum.accumulate(pack(self.contig, self.end))

    def own_starts(self, used: np.ndarray) -> np.ndarray:
        """Where each region's own sites begin, if a shared site belongs to the first used region."""
        ends = np.where(used, pack(self.contig, self.end), 0)
        before = np.concatenate([[0], np.maximum.accumulate(ends)[:-1]])
        return np.maximum(self.start_keys(), before) & LOW_BITS

    def merged(self, before: int = 0, after: int = 0, gap: int = 0) -> "Regions":
        """Disjoint intervals that cover these, each first widened to the left and right."""
        start = np.maximum(self.start - before, 0)
        reach = np.maximum.accumulate(pack(self.contig, np.minimum(self.end + after, 2**31 - 1)))
        first = np.flatnonzero(np.concatenate([[True], pack(self.contig, start)[1:] > reach[:-1] + gap]))
        last = np.append(first[1:], len(self)) - 1
        none = np.full(len(first), NO_INDEX)
        return Regions(self.contigs, self.contig[first], start[first], reach[last] & LOW_BITS, none, none)

    def covers(self, keys: np.ndarray) -> np.ndarray:
        """Whether each packed site lies in some region."""
        last = np.searchsorted(self.start_keys(), keys, side="right") - 1
        return (last >= 0) & (keys < self.reach_keys()[last])

    def rows_in(self, other: "Regions") -> np.ndarray:
        """For each region, the row of `other` with the same coordinates, or -1."""
        ids = self.contig_ids(other.contigs)[other.contig]
        rows = {
            key: row
            for row, key in enumerate(zip(pack(ids, other.start).tolist(), other.end.tolist(), strict=True))
        }
        wanted = zip(self.start_keys().tolist(), self.end.tolist(), strict=True)
        return np.array([rows.get(key, -1) for key in wanted], np.int64)


def _contig_ids(contigs: Sequence[str], names: Sequence[str]) -> np.ndarray:
    ids = {contig_key(name): i for i, name in enumerate(contigs)}
    return np.array([ids.get(contig_key(name), -1) for name in names], np.int64)


CONTIG_HEADERS = ("chr", "chrom", "chromosome", "contig", "seqnames", "seqname")
START_HEADERS = ("start", "chromstart", "begin")
END_HEADERS = ("end", "chromend", "stop")


def coordinate_columns(layout: Layout) -> tuple[int, int, int]:
    contig, start, end = (layout.column(*names) for names in (CONTIG_HEADERS, START_HEADERS, END_HEADERS))
    return (0, 1, 2) if contig is None or start is None or end is None else (contig, start, end)


def from_table(table: Table, columns: tuple[int, int, int] | None = None) -> tuple[Regions, np.ndarray]:
    """The regions of a BED-like table or of wgbstools blocks, and each row's place among them."""
    contig_column, start_column, end_column = columns or coordinate_columns(table.layout)
    names, contig = table.categories(contig_column)
    table.require(np.array([bool(name) for name in names])[contig], lambda _: "the contig is empty.")
    start, end = table.integers(start_column), table.integers(end_column)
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
    first, stop = layout.column("startcpg"), layout.column("endcpg")
    if first is not None and stop is not None:
        return table.integers(first, NO_INDEX), table.integers(stop, NO_INDEX)
    if layout.header or layout.width < 5:
        return ()
    try:
        start_cpg, end_cpg = table.integers(3, NO_INDEX), table.integers(4, NO_INDEX)
    except InputError:
        return ()
    # Without a header, columns 4 and 5 are indices only if they count CpGs the way positions run.
    known = start_cpg != NO_INDEX
    cpgs = (end_cpg - start_cpg)[known]
    order = np.lexsort((start[known], table.categories(0)[1][known]))
    same_contig = np.diff(table.categories(0)[1][known][order]) == 0
    in_step = (np.diff(start_cpg[known][order])[same_contig] >= 0).all() and len(
        set(start_cpg[known])
    ) * 2 > len(cpgs)
    apart = same_contig & (start[known][order][1:] > end[known][order][:-1])
    in_step = in_step and (start_cpg[known][order][1:] >= end_cpg[known][order][:-1])[apart].all()
    fits = (cpgs > 0).all() and (cpgs <= (end - start)[known] // 2 + 1).all() and (start_cpg[known] > 0).all()
    return (start_cpg, end_cpg) if known.any() and in_step and fits else ()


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
