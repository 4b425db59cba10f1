"""From reads to stored patterns: clip to regions, join mates, merge equal rows."""

from typing import NamedTuple

import numpy as np

from streamfie.core.fragments import MISSING, FragmentArrays
from streamfie.kernels import kernel
from streamfie.kernels.text import first_above

HASH_BITS = 39
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # a multiplier that mixes bits well


class Bounds(NamedTuple):
    """Of sorted regions, from the methods of `Regions`."""

    start_keys: np.ndarray
    ends: np.ndarray
    furthest_ends: np.ndarray


@kernel
def clip(fragments: FragmentArrays, bounds: Bounds, out: FragmentArrays, is_used: np.ndarray) -> int:
    """Write a piece for each region in which a row has sites. Returns how many, or -1 without room."""
    contigs, offsets, sites, calls, counts, mates = fragments
    start_keys, ends, furthest_ends = bounds
    pieces = filled = 0
    for row in range(len(contigs)):
        first = offsets[row]
        stop = offsets[row + 1]
        if first == stop:
            continue
        base = np.int64(contigs[row]) << 32
        region = first_above(furthest_ends, base + sites[first])
        while region < len(ends) and start_keys[region] <= base + sites[stop - 1]:
            while base + sites[first] < start_keys[region]:
                first += 1
            call = first
            while call < stop and sites[call] < ends[region]:
                if filled == len(out.sites) or pieces == len(out.groups):
                    return -1
                out.sites[filled] = sites[call]
                out.calls[filled] = calls[call]
                is_used[row] |= calls[call] != MISSING
                filled += 1
                call += 1
            if call > first:
                out.groups[pieces] = region
                out.counts[pieces] = counts[row]
                out.mates[pieces] = mates[row]
                pieces += 1
                out.offsets[pieces] = filled
            region += 1
    return pieces


@kernel
def join(pieces: FragmentArrays, rows: np.ndarray, partners: np.ndarray, out: FragmentArrays) -> None:
    """Merge each row with its partner (-1 for none). At each site the first call stands."""
    _, offsets, sites, calls, _, _ = pieces
    filled = 0
    for row in range(len(rows)):
        a = offsets[rows[row]]
        a_stop = offsets[rows[row] + 1]
        b, b_stop = (offsets[partners[row]], offsets[partners[row] + 1]) if partners[row] >= 0 else (0, 0)
        while a < a_stop or b < b_stop:
            if b == b_stop or (a < a_stop and sites[a] <= sites[b]):
                site = sites[a]
                call = calls[a]
                a += 1
            else:
                site = sites[b]
                call = calls[b]
                b += 1
            if filled == out.offsets[row] or out.sites[filled - 1] != site:
                out.sites[filled] = site
                out.calls[filled] = call
                filled += 1
            elif out.calls[filled - 1] == MISSING:
                out.calls[filled - 1] = call
        out.offsets[row + 1] = filled


@kernel
def pattern_keys(pieces: FragmentArrays, keys: np.ndarray) -> None:
    """Keys that sort by region and bring equal patterns together, whatever order they came in."""
    regions, offsets, sites, calls, _, _ = pieces
    for row in range(len(regions)):
        value = np.uint64(0)
        for call in range(offsets[row], offsets[row + 1]):
            if calls[call] != MISSING:
                value += np.uint64(np.int64(sites[call]) << 8 | calls[call])
                value *= GOLDEN_RATIO
                value ^= value >> np.uint64(29)
        keys[row] = np.int64(regions[row]) << HASH_BITS | np.int64(value >> np.uint64(64 - HASH_BITS))


@kernel
def _list_sites(
    rows: np.ndarray, offsets: np.ndarray, sites: np.ndarray, marks: np.ndarray, start: int, out: np.ndarray
) -> int:
    """Write the distinct sites of some rows in order, leaving `marks` clear."""
    low = len(marks)
    high = -1
    found = 0
    for row in rows:
        for call in range(offsets[row], offsets[row + 1]):
            place = sites[call] - start
            marks[place] = True
            low = min(low, place)
            high = max(high, place)
    for place in range(low, high + 1):
        if marks[place]:
            marks[place] = False
            out[found] = start + place
            found += 1
    return found


@kernel
def collapse(
    pieces: FragmentArrays,
    order: np.ndarray,
    region_starts: np.ndarray,
    marks: np.ndarray,
    out: FragmentArrays,
) -> int:
    """Write each region's row of known sites, then its distinct patterns of calls. Returns the rows written."""
    regions, offsets, sites, calls, counts, _ = pieces
    written = first = 0
    while first < len(order):
        region = regions[order[first]]
        stop = first
        while stop < len(order) and regions[order[stop]] == region:
            stop += 1
        begin = out.offsets[written]
        filled = begin + _list_sites(
            order[first:stop], offsets, sites, marks, region_starts[region], out.sites[begin:]
        )
        for call in range(begin, filled):
            out.calls[call] = MISSING
        out.groups[written] = region
        out.counts[written] = 0
        out.offsets[written + 1] = filled
        written += 1
        for row in order[first:stop]:
            previous = out.offsets[written - 1]
            begin = filled = out.offsets[written]
            is_same = True
            for call in range(offsets[row], offsets[row + 1]):
                if calls[call] != MISSING:
                    out.sites[filled] = sites[call]
                    out.calls[filled] = calls[call]
                    twin = previous + filled - begin
                    is_same &= out.sites[twin] == sites[call] and out.calls[twin] == calls[call]
                    filled += 1
            if filled == begin or counts[row] == 0:
                continue
            if is_same and filled - begin == begin - previous:
                out.counts[written - 1] += counts[row]
            else:
                out.groups[written] = region
                out.counts[written] = counts[row]
                out.offsets[written + 1] = filled
                written += 1
        first = stop
    return written
