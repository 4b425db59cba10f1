"""Brings pieces into region order within a memory budget, whatever order the files have."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.ragged import offsets_of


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
    def __init__(self, n_regions: int, budget: int) -> None:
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
        """Runs of whole regions, in order; within a batch, rows come in any order."""
        if self.file is None:
            held = Fragments.concat(self.held)
            self.held = []
            yield held
            return
        self._spill()
        with self.file:
            cuts = np.flatnonzero(np.diff(np.cumsum(self.region_bytes) // self.budget)) + 1
            for first, stop in zip([0, *cuts], [*cuts, len(self.region_bytes)], strict=True):
                yield Fragments.concat([run.between(first, stop) for run in self.runs])
