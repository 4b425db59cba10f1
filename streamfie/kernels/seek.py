"""Land on the block just before a position, without inflating those that an index would have one read first."""

from typing import NamedTuple

import numpy as np

from streamfie.io.bgzf import EOF_BLOCK, HEADER_BYTES
from streamfie.kernels import bam_record as bam
from streamfie.kernels import kernel
from streamfie.kernels.inflate import block_size, inflate
from streamfie.kernels.select import (
    AT,
    BAM,
    BLOCK,
    BLOCK_SIZE,
    CONTIG,
    FILLED,
    GUESSED_LATE,
    MISLANDED,
    NEXT_BLOCK,
    PASSED,
    SEEN,
    STOP_AFTER,
    STOP_CONTIG,
    VISIT,
    Extent,
    Selection,
    extent_of,
    pump,
)
from streamfie.kernels.text import NEWLINE, TAB, find_byte

# So much of a block shows where its records begin. An inflate that is cut short may lack its last match.
PEEK_BYTES = 1600
LONGEST_MATCH = 258
_HEADER = np.frombuffer(EOF_BLOCK[:16], np.uint8).copy()
LINES_BYTES = 1024
# The columns of a table of visits, each to a run of close regions.
SCANNED_AS = 0  # the contig, as the scan numbers it
INDEXED_AS = 1  # and as the file does
CONTIG_END = 2  # the file offset of the block in which it ends
OFFSET = 3  # virtual: the index has no wanted record before it
FIRST_START = 4  # no wanted record starts before this
LAST_START = 5  # or after this
GUESS = 6  # a file offset, which is likely just before the first wanted block
SIZE = 7  # from there to just after the last
RAW_AT = 8  # where those bytes are, once they have been read
VISIT_COLUMNS = 9


class Room(NamedTuple):
    decompressor: int
    scratch: np.ndarray  # for one block
    filled: np.ndarray  # its size
    buffer: np.ndarray  # the scan's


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
def _nearer_line(data: np.ndarray, at: int, position: int, layout: Extent) -> int:
    """From the line at `at`, which starts before a position, a later one that does too."""
    stop = len(data)
    while stop - at > LINES_BYTES:
        middle = (at + stop) >> 1
        line, start = _first_record(data[middle:], layout, 0)
        if 0 <= start < position:
            at = middle + line
        else:
            stop = middle
    return at


@kernel
def _skip_ahead(
    raw: np.ndarray, visit: np.ndarray, earliest: int, room: Room, layout: Extent, state: np.ndarray
) -> bool:
    """Go on from the last block whose first record starts before the visit's. False if `raw` has none from `earliest` on."""
    decompressor, scratch, filled, buffer = room
    contig = visit[INDEXED_AS]
    position = visit[FIRST_START]
    at = _next_header(raw, max(earliest - visit[GUESS], 0))
    best = -1
    while block_size(raw, at) and visit[GUESS] + at < visit[CONTIG_END]:
        size = block_size(raw, at)
        # Only a guide, since nothing checks it. The block that is chosen is inflated whole, and looked at again.
        inflate(decompressor, raw[at : at + size], scratch[: PEEK_BYTES + LONGEST_MATCH], filled)
        if not 0 <= _first_record(scratch[:PEEK_BYTES], layout, contig)[1] < position:
            break
        best = at
        at += size
    if best < 0 or not inflate(decompressor, raw[best : best + block_size(raw, best)], scratch, filled):
        return False
    data = scratch[: filled[0]]
    first, start = _first_record(data, layout, contig)
    if not 0 <= start < position:
        return False
    if layout.kind != BAM:
        first = _nearer_line(data, first, position, layout)
    source = data[first:]
    for i in range(len(source)):
        buffer[i] = source[i]
    state[AT] = 0
    state[FILLED] = len(source)
    state[BLOCK_SIZE] = len(data)
    state[BLOCK] = visit[GUESS] + best
    state[NEXT_BLOCK] = visit[GUESS] + best + block_size(raw, best)
    return True


@kernel
def _go_to(offset: int, state: np.ndarray) -> bool:
    """A virtual offset, unless the scan is already past it. True if that is in a later block."""
    block = offset >> 16
    within = offset & 0xFFFF
    if block > state[BLOCK]:
        state[NEXT_BLOCK] = block
        state[AT] = within
        state[FILLED] = 0
        return True
    if block == state[BLOCK]:
        state[AT] = max(state[AT], state[FILLED] - state[BLOCK_SIZE] + within)
    return False


@kernel
def make_visits(raw: np.ndarray, visits: np.ndarray, room: Room, layout: Extent, selection: Selection) -> int:
    """From state[VISIT] on, until one needs more than its bytes in `raw`, or some other help. PASSED if none does."""
    state = selection.state
    while state[VISIT] < len(visits):
        visit = visits[state[VISIT]]
        own = raw[visit[RAW_AT] : visit[RAW_AT] + visit[SIZE]]
        state[STOP_CONTIG] = visit[SCANNED_AS]
        state[STOP_AFTER] = visit[LAST_START]
        earliest = max(visit[OFFSET] >> 16, state[BLOCK]) + 1
        may_skip = visit[FIRST_START] > 0
        jumps = may_skip and _skip_ahead(own, visit, earliest, room, layout, state)
        if may_skip and not jumps and visit[GUESS] > earliest:
            return GUESSED_LATE
        jumps = jumps or _go_to(visit[OFFSET], state)
        seen = state[SEEN]
        status = pump(own, visit[GUESS], room.decompressor, room.buffer, layout, selection)
        if status != PASSED:
            return status
        if jumps and seen == state[SEEN] and state[CONTIG] != visit[SCANNED_AS]:
            return MISLANDED
        state[VISIT] += 1
    return PASSED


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
