"""Land on the block just before a position, without inflating those that an index would have one read first."""

import numpy as np

from streamfie.io.bgzf import EOF_BLOCK, HEADER_BYTES
from streamfie.kernels import bam_record as bam
from streamfie.kernels import kernel
from streamfie.kernels.inflate import block_size, inflate
from streamfie.kernels.select import AT, BAM, BLOCK, BLOCK_SIZE, FILLED, NEXT_BLOCK, Extent, extent_of
from streamfie.kernels.text import NEWLINE, TAB, find_byte

# So much of a block shows where its records begin. An inflate that is cut short may lack its last match.
PEEK_BYTES = 1600
LONGEST_MATCH = 258
_HEADER = np.frombuffer(EOF_BLOCK[:16], np.uint8).copy()


@kernel
def _next_header(raw: np.ndarray, at: int) -> int:
    """Where the next block begins, by the ten bytes that all their headers share."""
    while at + HEADER_BYTES <= len(raw):
        matches = 0
        for i in (0, 1, 2, 3, 10, 11, 12, 13, 14, 15):
            matches += raw[at + i] == _HEADER[i]
        if matches == 10:
            break
        at = find_byte(raw, at + 1, len(raw), _HEADER[0])
    return at


@kernel
def _line_at(data: np.ndarray, at: int, layout: Extent) -> tuple[int, int, int]:
    """A whole line's start and end, which are -1 if it has none, and the place after it."""
    stop = find_byte(data, at, len(data), NEWLINE)
    tab = find_byte(data, at, stop, TAB)
    if stop == len(data) or tab == stop or data[at] == ord("#"):
        return -1, -1, stop + 1
    start, end, _ = extent_of(data, tab, stop - (data[stop - 1] == ord("\r")), layout)
    return start, end, stop + 1


@kernel
def _alignment_at(data: np.ndarray, at: int) -> int:
    """The place after a whole and sound record, or -1."""
    if at + 4 > len(data):
        return -1
    stop = at + 4 + bam.int32(data, at)
    return stop if at + 4 + bam.NAME < stop <= len(data) and bam.is_sound(data[at + 4 : stop]) else -1


@kernel
def _begins_alignments(data: np.ndarray, at: int, contig: int) -> bool:
    """Whether sound records of one contig follow each other, in order, from here to the one that the data cut."""
    position = -1
    while at + 12 <= len(data):
        if (
            bam.int32(data, at + 4 + bam.CONTIG) != contig
            or bam.int32(data, at + 4 + bam.POSITION) < position
        ):
            return False
        if position >= 0 and at + 4 + bam.int32(data, at) > len(data):
            break
        position = bam.int32(data, at + 4 + bam.POSITION)
        at = _alignment_at(data, at)
        if at < 0:
            return False
    return position >= 0


@kernel
def _first_record(data: np.ndarray, layout: Extent, contig: int) -> tuple[int, int]:
    """The place and the start of the first whole record, in data that may begin within one. The start may be -1."""
    if layout.kind != BAM:
        at = min(find_byte(data, 0, len(data), NEWLINE) + 1, len(data))
        return at, _line_at(data, at, layout)[0]
    for at in range(len(data)):
        if _begins_alignments(data, at, contig):
            return at, bam.int32(data, at + 4 + bam.POSITION)
    return 0, -1


@kernel
def seek(
    raw: np.ndarray,
    raw_start: int,
    bounds: tuple[int, int],
    wanted: tuple[int, int],
    decompressor: int,
    layout: Extent,
    scratch: np.ndarray,
    buffer: np.ndarray,
    state: np.ndarray,
) -> bool:
    """Go on from the last block in `raw` whose first record starts before a position. False if there is none.

    bounds: the file offsets between which to look; all blocks there are of one contig.
    wanted: that contig's number in a BAM header, and the position.
    """
    contig, position = wanted
    at = _next_header(raw, max(bounds[0] - raw_start, 0))
    best = -1
    while block_size(raw, at) and raw_start + at < bounds[1]:
        size = block_size(raw, at)
        # Only a guide, since nothing checks it. The block that is chosen is inflated whole, and looked at again.
        inflate(
            decompressor,
            raw[at : at + size],
            scratch[: PEEK_BYTES + LONGEST_MATCH],
            scratch[-8:].view(np.int64),
        )
        if not 0 <= _first_record(scratch[:PEEK_BYTES], layout, contig)[1] < position:
            break
        best = at
        at += size
    if best < 0:
        return False
    filled = scratch[-8:].view(np.int64)
    if not inflate(decompressor, raw[best : best + block_size(raw, best)], scratch[:-8], filled):
        return False
    first, start = _first_record(scratch[: filled[0]], layout, contig)
    if not 0 <= start < position:
        return False
    for i in range(filled[0]):
        buffer[i] = scratch[i]
    state[AT] = first
    state[FILLED] = state[BLOCK_SIZE] = filled[0]
    state[BLOCK] = raw_start + best
    state[NEXT_BLOCK] = raw_start + best + block_size(raw, best)
    return True


@kernel
def longest_span(data: np.ndarray, at: int, layout: Extent) -> int:
    """Of the whole records from `at` on."""
    longest = 0
    while 0 <= at < len(data):
        if layout.kind == BAM:
            stop = _alignment_at(data, at)
            span = bam.span(data[at + 4 : stop]) if stop >= 0 else 0
        else:
            start, end, stop = _line_at(data, at, layout)
            span = end - start if start >= 0 else 0
        longest = max(longest, span)
        at = stop
    return longest
