"""Inflate blocks and pick out the records that lie near a region. Most are only skipped."""

from typing import NamedTuple

import numpy as np

from streamfie.io.bgzf import MAX_BLOCK_BYTES
from streamfie.kernels import bam_record as bam
from streamfie.kernels import kernel
from streamfie.kernels.inflate import block_size, inflate
from streamfie.kernels.text import (
    COMMA,
    NEWLINE,
    RETURN,
    TAB,
    find_byte,
    first_above,
    hash_bytes,
    read_number,
    short_name,
)

# Why a scan stopped.
NEED_DATA, PASSED, FULL, NEW_CONTIG, MALFORMED, CORRUPT, MISLANDED, GUESSED_LATE = range(8)
# Entries of a scan's state.
ROWS, BYTES, LINE, SEEN, CONTIG, LONGEST, STOP_CONTIG, STOP_AFTER, GAP_START, GAP_END = range(10)
LONGEST_HELD, TOO_LONG, VISIT, AT, FILLED, BLOCK, NEXT_BLOCK, BLOCK_SIZE = range(10, 18)
STATE_SIZE = 18
# Columns of a scan's extents.
LEAST, GREATEST, RECORDS = range(3)
# How a record gives its extent: an end column, a pattern of consecutive CpG indices, sites, or a CIGAR.
INTERVAL, PATTERN, SITES, BAM = range(4)
# A row with more letters than a short read can have may be this many bases long for each.
SHORT_READ_LETTERS = 64
BASES_PER_LETTER = 1000
HASH = ord("#")
NO_LIMIT = 2**31


class Extent(NamedTuple):
    """How a format's records say where they lie."""

    kind: int
    start_column: int = 0
    end_column: int = 0
    look_back: int = 0  # how long a record that gives only its start is taken to be
    span_limit: int = NO_LIMIT  # a record with an end is selected only by so many bases from its start


class Selection(NamedTuple):
    """What a scan looks for, and where it puts what it finds."""

    contigs: np.ndarray  # sorted hashes of the names, over their numbers; for BAM, in the header's order
    extents: np.ndarray  # each contig's least and greatest start so far, and its records
    targets: np.ndarray  # disjoint packed starts, over their ends
    out: np.ndarray  # the selected records' bytes
    rows: np.ndarray  # for each of them: start, stop, contig, line
    state: np.ndarray


@kernel
def is_near(targets: np.ndarray, start_key: int, end_key: int, state: np.ndarray) -> bool:
    """Whether a closed interval meets a target. Remembers the gap, since the next record is close."""
    if start_key >= state[GAP_START] and end_key < state[GAP_END]:
        return False
    target = first_above(targets[1], start_key - 1)
    state[GAP_START] = targets[1, target - 1] + 1 if target else 0
    state[GAP_END] = targets[0, target]  # the last target lies beyond every contig
    return end_key >= state[GAP_END]


@kernel
def _is_wanted(targets: np.ndarray, start_key: int, span: int, limit: int, state: np.ndarray) -> bool:
    """A record that only its part past the limit would select is counted."""
    if not is_near(targets, start_key, start_key + span, state):
        return False
    if span > limit and not is_near(targets, start_key, start_key + limit, state):
        state[TOO_LONG] += 1
        return False
    return True


@kernel
def hold(text: np.ndarray, at: int, stop: int, contig: int, selection: Selection) -> bool:
    """Copy a record out, unless there is no room."""
    _, _, _, out, rows, state = selection
    row = state[ROWS]
    filled = state[BYTES]
    if row == len(rows) or filled + stop - at > len(out):
        return False
    source = text[at:stop]
    target = out[filled : filled + stop - at]
    for i in range(len(source)):
        target[i] = source[i]
    rows[row, 0] = filled
    rows[row, 1] = filled + stop - at
    rows[row, 2] = contig
    rows[row, 3] = state[LINE] + 1
    state[ROWS] += 1
    state[BYTES] += stop - at
    return True


@kernel
def extent_of(text: np.ndarray, at: int, stop: int, layout: Extent) -> tuple[int, int, int]:
    """A line's start and end, from the tab after its contig, and how far it may reach unseen by the index."""
    kind, start_column, end_column, look_back, _ = layout
    for _ in range(1, start_column):
        at = find_byte(text, at + 1, stop, TAB)
    start, at = read_number(text, at + 1, stop)
    if kind == INTERVAL:
        if start < 0 or (at < stop and text[at] != TAB):
            return -1, -1, 0
        end = start
        if end_column > start_column:
            end, at = read_number(text, at + 1, stop)
        return (start if end >= start and (at >= stop or text[at] == TAB) else -1), end, 0
    if kind == PATTERN:
        letters = find_byte(text, at + 1, stop, TAB) - at - 1
        return start, start + letters, letters
    if at < stop and text[at] == COMMA:
        end = start
        while at < stop and text[at] == COMMA:
            site, at = read_number(text, at + 1, stop)
            end = max(end, site)
        return start, end, end - start
    letters = find_byte(text, at + 1, stop, TAB) - at - 1
    span = letters * BASES_PER_LETTER if letters > SHORT_READ_LETTERS else 0
    return start, start + (look_back if letters > 1 else 0), span


@kernel
def _select_lines(text: np.ndarray, at: int, layout: Extent, selection: Selection) -> tuple[int, int]:
    """Scan whole lines from `at`. Returns why it stopped and where."""
    contigs, extents, targets, _, _, state = selection
    last_name = 0
    contig = -1
    while True:
        newline = find_byte(text, at, len(text), NEWLINE)
        if newline == len(text):
            return NEED_DATA, at
        stop = newline - 1 if newline > at and text[newline - 1] == RETURN else newline
        tab = find_byte(text, at, stop, TAB)
        if tab > at and text[at] != HASH:
            if tab == stop:
                return MALFORMED, at
            name = short_name(text, at, tab)
            if name != last_name or name == 0:
                found = np.int64(hash_bytes(text, at, tab))
                place = first_above(contigs[0], found) - 1
                if place < 0 or contigs[0, place] != found:
                    return NEW_CONTIG, at
                last_name = name
                contig = contigs[1, place]
                state[CONTIG] = contig
            start, end, span = extent_of(text, tab, stop, layout)
            if start < 0:
                return MALFORMED, at
            extents[contig, LEAST] = min(extents[contig, LEAST], start)
            extents[contig, GREATEST] = max(extents[contig, GREATEST], start)
            if state[STOP_CONTIG] >= 0 and (contig != state[STOP_CONTIG] or start > state[STOP_AFTER]):
                return PASSED, at
            state[LONGEST] = max(state[LONGEST], span)
            if _is_wanted(targets, (contig << 32) + start, end - start, layout.span_limit, state):
                state[LONGEST_HELD] = max(state[LONGEST_HELD], end - start)
                if not hold(text, at, stop, contig, selection):
                    return FULL, at
            state[SEEN] += 1
            extents[contig, RECORDS] += 1
        elif tab == at:
            for i in range(at, stop):
                if text[i] != TAB:
                    return MALFORMED, at
        state[LINE] += 1
        at = newline + 1


@kernel
def _select_alignments(data: np.ndarray, at: int, layout: Extent, selection: Selection) -> tuple[int, int]:
    """The same for BAM records."""
    _, extents, targets, _, _, state = selection
    contigs = selection.contigs[1]
    while at + 4 <= len(data):
        stop = at + 4 + bam.int32(data, at)
        if not bam.NAME < stop - at - 4 <= bam.MAX_RECORD_BYTES:
            return MALFORMED, at
        if stop > len(data):
            break
        record = data[at + 4 : stop]
        number = bam.int32(record, bam.CONTIG)
        start = bam.int32(record, bam.POSITION)
        if not (bam.is_sound(record) and -1 <= number < len(contigs)):
            return MALFORMED, at
        contig = state[CONTIG] = contigs[number] if number >= 0 and start >= 0 else -1
        if state[STOP_CONTIG] >= 0 and (contig != state[STOP_CONTIG] or start > state[STOP_AFTER]):
            return PASSED, at
        if contig >= 0:
            extents[contig, GREATEST] = start
            span = min(bam.span(record), NO_LIMIT)
            if _is_wanted(targets, (contig << 32) + start, span, layout.span_limit, state):
                state[LONGEST_HELD] = max(state[LONGEST_HELD], span)
                if not hold(data, at + 4, stop, contig, selection):
                    return FULL, at
            extents[contig, RECORDS] += 1
        state[SEEN] += 1
        state[LINE] += 1
        at = stop
    return NEED_DATA, at


@kernel
def pump(
    raw: np.ndarray,
    raw_start: int,
    decompressor: int,
    buffer: np.ndarray,
    layout: Extent,
    selection: Selection,
) -> int:
    """Select from buffer[AT:FILLED], refilling it from the blocks in `raw`, which begins at a file offset.

    After a seek AT lies beyond FILLED, and must turn out to be the start of a record.
    """
    state = selection.state
    while True:
        at = state[AT]
        filled = state[FILLED]
        if at <= filled:
            if layout.kind == BAM:
                status, at = _select_alignments(buffer[:filled], at, layout, selection)
            else:
                status, at = _select_lines(buffer[:filled], at, layout, selection)
            state[AT] = at
            if status != NEED_DATA:
                return status
        done = min(at, filled)
        for i in range(filled - done if done else 0):
            buffer[i] = buffer[done + i]
        at = at - done
        filled = filled - done
        state[AT] = at
        state[FILLED] = filled
        first = state[NEXT_BLOCK] - raw_start
        size = block_size(raw, first)
        if size == 0 or filled + MAX_BLOCK_BYTES > len(buffer):
            return NEED_DATA
        if not inflate(
            decompressor,
            raw[first : first + size],
            buffer[filled : filled + MAX_BLOCK_BYTES],
            state[BLOCK_SIZE:],
        ):
            return CORRUPT
        state[BLOCK] = state[NEXT_BLOCK]
        state[NEXT_BLOCK] += size
        state[FILLED] += state[BLOCK_SIZE]
        if layout.kind != BAM and 0 < at <= state[FILLED] and buffer[at - 1] != NEWLINE:
            return MISLANDED
