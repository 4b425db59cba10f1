"""Brings pieces into region order within a memory budget, whatever order the files have."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.ragged import offsets_of, run_edges

# So that parts of unequal size still make even batches.
PARTS_PER_BUDGET = 8


@dataclass(frozen=True)
class _Run:
    """Pieces sorted by region and written to a temporary file."""

    file: IO[bytes]
    arrays: list[tuple[int, np.dtype]]  # where each array begins, and its type
    first_rows: np.ndarray  # by region

    def _slice(self, array: int, first: int, stop: int) -> np.ndarray:
        position, dtype = self.arrays[array]
        self.file.seek(position + first * dtype.itemsize)
        return np.fromfile(self.file, dtype, stop - first)

    def between(self, first_region: int, stop_region: int) -> Fragments:
        first, stop = self.first_rows[[first_region, stop_region]].tolist()
        offsets = self._slice(1, first, stop + 1)
        sites = self._slice(2, offsets[0], offsets[-1])
        calls = self._slice(3, offsets[0], offsets[-1])
        groups, counts, mates = (self._slice(array, first, stop) for array in (0, 4, 5))
        return Fragments(groups, offsets - offsets[0], sites, calls, counts, mates)


class Spool:
    def __init__(self, n_regions: int, budget: int, splits_regions: bool = True) -> None:
        self.splits_regions = splits_regions
        self.budget = budget
        self.region_bytes = np.zeros(n_regions)
        self.held: list[Fragments] = []
        self.held_bytes = 0
        self.runs: list[_Run] = []
        self.file: IO[bytes] | None = None

    def add(self, pieces: Fragments) -> None:
        self.held.append(pieces)
        self.held_bytes += pieces.nbytes
        if self.held_bytes > self.budget:
            self._spill()

    def _spill(self) -> None:
        pieces = Fragments.concat(self.held)
        self.held = []
        self.held_bytes = 0
        pieces = pieces.take(np.argsort(pieces.groups, kind="stable"))
        rows = np.bincount(pieces.groups, minlength=len(self.region_bytes))
        self.region_bytes += rows * (pieces.nbytes / max(len(pieces), 1))
        self.file = self.file or tempfile.TemporaryFile(prefix="streamfie-")  # noqa: SIM115
        arrays = []
        for array in pieces.arrays:
            arrays.append((self.file.seek(0, os.SEEK_END), array.dtype))
            self.file.write(array.data)
        self.runs.append(_Run(self.file, arrays, offsets_of(rows)))

    def batches(self) -> Iterator[Fragments]:
        """Runs of whole regions, in order; within a batch, rows come in any order.

        A region that is larger than the budget comes in several batches of its own, with mates together.
        """
        if self.file is None:
            held = Fragments.concat(self.held)
            self.held = []
            yield held
            return
        self._spill()
        with self.file:
            is_large = self.region_bytes > self.budget
            for first, stop in run_edges(2 * (np.cumsum(self.region_bytes) // self.budget) + is_large):
                if is_large[first] and self.splits_regions:
                    yield from self._in_parts(first)
                else:
                    yield Fragments.concat([run.between(first, stop) for run in self.runs])

    def _in_parts(self, region: int) -> Iterator[Fragments]:
        n_parts = PARTS_PER_BUDGET * int(self.region_bytes[region] / self.budget)
        parts = Spool(n_parts, self.budget, splits_regions=False)
        for run in self.runs:
            rows = run.between(region, region + 1)
            keys = np.where(rows.mates, rows.mates >> np.uint64(2), np.arange(len(rows), dtype=np.uint64))
            parts.add(replace(rows, groups=(keys % np.uint64(n_parts)).astype(np.int32)))
        for rows in parts.batches():
            yield replace(rows, groups=np.full(len(rows), region, np.int32))
