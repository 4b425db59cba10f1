"""Where in an indexed file to read: a visit for each run of close regions, and the bytes that it will likely need."""

import numpy as np

from streamfie.io.bgzf import STREAM_BYTES, WRITTEN_BLOCK_BYTES
from streamfie.kernels import seek
from streamfie.readers.index import ContigIndex

# Reading on over so many blocks costs less than stopping and seeking.
NEARBY_BLOCKS = 1
# A guess may be off by a block, and by this share of the bytes between two entries of the index.
BLOCKS_OFF = 1.1
SHARE_OFF = 0.1


def visits_of(
    entry: ContigIndex,
    numbers: tuple[int, int],
    offsets: np.ndarray,
    first_starts: np.ndarray,
    last_starts: np.ndarray,
    block_bytes: int,
) -> np.ndarray:
    """The table that `kernels.seek` describes. The arrays have a value for each region of one contig.

    numbers: the contig's, in the scan and in the file. block_bytes: the usual size of a block.
    """
    offsets = np.minimum.accumulate(offsets[::-1])[::-1]
    first, first_error = _guesses(entry, first_starts, block_bytes)
    last, last_error = _guesses(entry, last_starts, block_bytes)
    first = np.maximum(first, offsets >> 16)
    is_first = first - np.append(-np.inf, last[:-1]) > NEARBY_BLOCKS * block_bytes
    is_last = np.roll(is_first, -1)
    visits = np.zeros((is_first.sum(), seek.VISIT_COLUMNS), np.int64)
    visits[:, [seek.SCANNED_AS, seek.INDEXED_AS, seek.CONTIG_END]] = *numbers, entry.end >> 16
    visits[:, seek.OFFSET] = offsets[is_first]
    visits[:, seek.FIRST_START] = first_starts[is_first]
    visits[:, seek.LAST_START] = last_starts[is_last]
    visits[:, seek.GUESS] = np.maximum(first - first_error, offsets >> 16)[is_first]
    visits[:, seek.SIZE] = np.clip(
        (last + last_error)[is_last] - visits[:, seek.GUESS], block_bytes, STREAM_BYTES
    )
    return visits


def further_back(visit: np.ndarray) -> np.ndarray:
    """A table of this one visit, whose guess was late."""
    again = visit.copy()
    again[seek.GUESS] = max(visit[seek.GUESS] - visit[seek.SIZE], visit[seek.OFFSET] >> 16)
    again[seek.SIZE] = min(2 * visit[seek.SIZE], STREAM_BYTES)
    return again[None]


def ranges_of(visits: np.ndarray) -> list[tuple[int, int]]:
    return [(offset, size) for offset, size in visits[:, [seek.GUESS, seek.SIZE]].tolist()]


def _guesses(entry: ContigIndex, positions: np.ndarray, block_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """About where in the file the records reach each position, and how far off that may be."""
    known = np.append(entry.positions, entry.length)
    virtual = np.append(entry.offsets, entry.end)
    places = (virtual >> 16) + (virtual & 0xFFFF) * (block_bytes / WRITTEN_BLOCK_BYTES)
    after = np.clip(np.searchsorted(known, positions, side="right"), 1, len(known) - 1)
    errors = BLOCKS_OFF * block_bytes + SHARE_OFF * abs(places[after] - places[after - 1])
    return np.interp(positions, known, places), errors
