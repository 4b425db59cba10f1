"""Genomic intervals: zero-based, half-open, sorted and distinct."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamfie.core import hashing
from streamfie.core.ragged import LOW_BITS, pack

POSITIONS = "positions"
CPG_INDICES = "cpg_indices"
NO_INDEX = -1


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


def are_cpg_indices(sites: np.ndarray) -> bool:
    """Whether sorted sites count CpGs and not bases. Most indices are consecutive, and no two CpGs' positions are."""
    return len(sites) > 1 and bool(np.mean(np.diff(sites) == 1) > 0.5)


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
        numbers = {contig_key(name): number for number, name in enumerate(contigs)}
        contig = np.array([numbers[contig_key(name)] for name in names], np.int64)[contig]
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

    def contigs_of(self, other: "Regions") -> np.ndarray:
        """The same for each of the other's rows."""
        return self.contig_ids(other.contigs)[other.contig]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {contig_key(name): number for number, name in enumerate(self.contigs)}

    def digest(self) -> str:
        keys = [contig_key(name) for name in self.names()]
        return hashing.digest(keys, self.start, self.end, self.start_cpg, self.end_cpg)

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

    def bounds_in(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Region i holds keys[first[i] : stop[i]], of sorted packed sites."""
        first = np.searchsorted(keys, self.start_keys())
        stop = np.searchsorted(keys, pack(self.contig, self.end))
        return first, np.maximum(stop, first)

    def furthest_ends(self) -> np.ndarray:
        """For each region, the furthest end of it and all before it."""
        return np.maximum.accumulate(pack(self.contig, self.end))

    def own_starts(self, used: np.ndarray) -> np.ndarray:
        """Where each region's own sites begin, if a shared site belongs to the first used region."""
        ends = np.where(used, pack(self.contig, self.end), 0)
        before = np.concatenate([[0], np.maximum.accumulate(ends)[:-1]])
        return np.maximum(self.start_keys(), before) & LOW_BITS

    def merged(self, before: int = 0, after: int = 0, gap: int | np.ndarray = 0) -> "Regions":
        """Disjoint intervals that cover these, each first widened to the left and right.

        gap: the widest that is closed; or one for the gap before each interval but the first.
        """
        start = np.maximum(self.start - before, 0)
        furthest = np.maximum.accumulate(pack(self.contig, np.minimum(self.end + after, 2**31 - 1)))
        first = np.flatnonzero(np.concatenate([[True], pack(self.contig, start)[1:] > furthest[:-1] + gap]))
        last = np.append(first[1:], len(self)) - 1
        none = np.full(len(first), NO_INDEX)
        return Regions(self.contigs, self.contig[first], start[first], furthest[last] & LOW_BITS, none, none)

    def covers(self, keys: np.ndarray) -> np.ndarray:
        """Whether each packed site lies in some region."""
        last = np.searchsorted(self.start_keys(), keys, side="right") - 1
        return (last >= 0) & (keys < self.furthest_ends()[last])

    def rows_in(self, other: "Regions") -> np.ndarray:
        """For each region, the row of `other` with the same coordinates, or -1."""
        starts = pack(self.contigs_of(other), other.start)
        offered = zip(starts.tolist(), other.end.tolist(), strict=True)
        rows = {key: row for row, key in enumerate(offered)}
        wanted = zip(self.start_keys().tolist(), self.end.tolist(), strict=True)
        return np.array([rows.get(key, -1) for key in wanted], np.int64)
