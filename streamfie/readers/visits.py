"""Where in an indexed file to read: a visit for each run of close regions, and the bytes that it will likely need."""

from typing import NamedTuple

import numpy as np

from streamfie.io.bgzf import STREAM_BYTES, WRITTEN_BLOCK_BYTES
from streamfie.readers.index import ContigIndex

# Reading on over so many blocks costs less than stopping and seeking.
NEARBY_BLOCKS = 1
# A guess may be off by a block, and by this share of the bytes between two entries of the index.
BLOCKS_OFF = 1.1
SHARE_OFF = 0.1


class Visit(NamedTuple):
    contig: int  # as the scan numbers it
    indexed_as: int  # and as the file does
    offset: int  # virtual: the index has no wanted record before it
    contig_end: int  # the block in which the contig ends
    first_start: int  # no wanted record starts before this
    last_start: int  # or after this
    guess: int  # a file offset, which is likely just before the first wanted block
    size: int  # from there to just after the last


def visits_of(
    entry: ContigIndex,
    numbers: tuple[int, int],
    offsets: np.ndarray,
    first_starts: np.ndarray,
    last_starts: np.ndarray,
    block_bytes: int,
) -> list[Visit]:
    """The arrays have a value for each region of one contig. block_bytes: the usual size of a block in the file."""
    if not len(offsets):
        return []
    offsets = np.minimum.accumulate(offsets[::-1])[::-1]
    first, first_error = _guesses(entry, first_starts, block_bytes)
    last, last_error = _guesses(entry, last_starts, block_bytes)
    first = np.maximum(first, offsets >> 16)
    is_first = np.append(True, first[1:] - last[:-1] > NEARBY_BLOCKS * block_bytes)
    is_last = np.roll(is_first, -1)
    guesses = np.maximum(first - first_error, offsets >> 16)[is_first].astype(np.int64)
    sizes = np.clip((last + last_error)[is_last] - guesses, block_bytes, STREAM_BYTES).astype(np.int64)
    columns = (offsets[is_first], first_starts[is_first], last_starts[is_last], guesses, sizes)
    return [
        Visit(*numbers, offset, entry.end >> 16, *rest)
        for offset, *rest in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _guesses(entry: ContigIndex, positions: np.ndarray, block_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """About where in the file the records reach each position, and how far off that may be."""
    known = np.append(entry.positions, entry.length)
    virtual = np.append(entry.offsets, entry.end)
    places = (virtual >> 16) + (virtual & 0xFFFF) * (block_bytes / WRITTEN_BLOCK_BYTES)
    after = np.clip(np.searchsorted(known, positions, side="right"), 1, len(known) - 1)
    errors = BLOCKS_OFF * block_bytes + SHARE_OFF * abs(places[after] - places[after - 1])
    return np.interp(positions, known, places), errors
