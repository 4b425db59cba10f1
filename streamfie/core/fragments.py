"""The one kind of batch that every reader yields, the store holds and the models read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamfie.core.ragged import offsets_of, spans

METHYLATED = ord("C")
UNMETHYLATED = ord("T")
MISSING = ord(".")
_INVERTED = np.arange(256, dtype=np.uint8)
_INVERTED[[METHYLATED, UNMETHYLATED]] = UNMETHYLATED, METHYLATED

# What a sample's rows are.
READS = "reads"
SITE_COUNTS = "site_counts"
REGION_COUNTS = "region_counts"


class FragmentArrays(NamedTuple):
    """`Fragments` as kernels take them."""

    groups: np.ndarray
    offsets: np.ndarray
    sites: np.ndarray
    calls: np.ndarray
    counts: np.ndarray
    mates: np.ndarray


@dataclass(frozen=True)
class Fragments:
    """Rows of calls. Row i has the sites and calls from offsets[i] to offsets[i + 1].

    In the store, each region opens with a row of count 0 that lists its known CpGs, all MISSING.
    """

    groups: np.ndarray  # int32: the contig before clipping, the region after
    offsets: np.ndarray  # int64, one more than rows, from 0
    sites: np.ndarray  # int32
    calls: np.ndarray  # uint8: METHYLATED, UNMETHYLATED or MISSING
    counts: np.ndarray  # float64: how many fragments the row stands for
    mates: np.ndarray  # uint64: a hash of the read name, its low bit the mate; 0 for a whole fragment

    @staticmethod
    def of(
        groups: Sequence[int] | np.ndarray,
        offsets: Sequence[int] | np.ndarray,
        sites: Sequence[int] | np.ndarray,
        calls: Sequence[int] | np.ndarray,
        counts: Sequence[float] | np.ndarray,
    ) -> "Fragments":
        """Whole fragments, from arrays of any numeric type."""
        return Fragments(
            np.asarray(groups, np.int32),
            np.asarray(offsets, np.int64),
            np.asarray(sites, np.int32),
            np.asarray(calls, np.uint8),
            np.asarray(counts, np.float64),
            np.zeros(len(counts), np.uint64),
        )

    @staticmethod
    def blank(rows: int, calls: int) -> "Fragments":
        """Room for a kernel to fill."""
        return Fragments.of(
            np.empty(rows, np.int32),
            np.zeros(rows + 1, np.int64),
            np.empty(calls, np.int32),
            np.empty(calls, np.uint8),
            np.empty(rows),
        )

    @staticmethod
    def of_counts(
        groups: np.ndarray, sites: np.ndarray, methylated: np.ndarray, unmethylated: np.ndarray
    ) -> "Fragments":
        """Counts as fragments of one call."""
        counts = np.column_stack([methylated, unmethylated]).reshape(-1)
        rows = np.flatnonzero(counts > 0)
        calls = np.where(rows & 1, UNMETHYLATED, METHYLATED)
        return Fragments.of(
            groups[rows >> 1], np.arange(len(rows) + 1), sites[rows >> 1], calls, counts[rows]
        )

    @staticmethod
    def concat(parts: Sequence["Fragments"]) -> "Fragments":
        if len(parts) <= 1:
            return parts[0] if parts else Fragments.blank(0, 0)
        return Fragments(
            np.concatenate([part.groups for part in parts]),
            offsets_of(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.sites for part in parts]),
            np.concatenate([part.calls for part in parts]),
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.mates for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def arrays(self) -> FragmentArrays:
        return FragmentArrays(self.groups, self.offsets, self.sites, self.calls, self.counts, self.mates)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def has_sites_in_order(self) -> bool:
        falls = np.flatnonzero(self.sites[1:] < self.sites[:-1]) + 1
        begins_row = np.zeros(len(self.sites) + 1, bool)
        begins_row[self.offsets] = True
        return bool(begins_row[falls].all())

    def per_call(self, values: np.ndarray) -> np.ndarray:
        """Each row's value, repeated for its calls."""
        return np.repeat(values, self.lengths)

    def per_row(self, flags: np.ndarray) -> np.ndarray:
        """How many of each row's calls are flagged."""
        return np.diff(offsets_of(flags)[self.offsets])

    def rows(self, first: int, stop: int) -> "Fragments":
        calls = slice(self.offsets[first], self.offsets[stop])
        return Fragments(
            self.groups[first:stop],
            self.offsets[first : stop + 1] - self.offsets[first],
            self.sites[calls],
            self.calls[calls],
            self.counts[first:stop],
            self.mates[first:stop],
        )

    def between(self, first_region: int, stop_region: int) -> "Fragments":
        """The rows of a run of regions; rows must be in region order."""
        first, stop = np.searchsorted(self.groups, np.array([first_region, stop_region], np.int32))
        return self.rows(int(first), int(stop))

    def take(self, rows: np.ndarray) -> "Fragments":
        """The rows with these numbers, or those that a mask flags."""
        lengths = self.lengths[rows]
        calls = spans(self.offsets[:-1][rows], lengths)
        return Fragments(
            self.groups[rows],
            offsets_of(lengths),
            self.sites[calls],
            self.calls[calls],
            self.counts[rows],
            self.mates[rows],
        )

    def invert_calls(self) -> None:
        """In place: for TAPS, where the converted cytosines are the methylated ones."""
        self.calls[:] = _INVERTED[self.calls]

    def keep_calls(self, flags: np.ndarray) -> "Fragments":
        """The same rows with only the flagged sites."""
        return replace(
            self, offsets=offsets_of(flags)[self.offsets], sites=self.sites[flags], calls=self.calls[flags]
        )

    def known_sites(self) -> "Fragments":
        """The stored rows that list each region's CpGs."""
        return self.take(np.flatnonzero(self.counts == 0))
