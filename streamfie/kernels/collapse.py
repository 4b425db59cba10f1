"""From reads to stored patterns: clip to regions, join mates, merge equal rows."""

import numpy as np

from streamfie.core.fragments import MISSING
from streamfie.kernels import kernel
from streamfie.kernels.text import first_above

HASH_BITS = 39


@kernel
def clip(
    contigs: np.ndarray,
    offsets: np.ndarray,
    sites: np.ndarray,
    calls: np.ndarray,
    start_keys: np.ndarray,
    ends: np.ndarray,
    reach_keys: np.ndarray,
    out_regions: np.ndarray,
    out_offsets: np.ndarray,
    out_sites: np.ndarray,
    out_calls: np.ndarray,
    out_sources: np.ndarray,
    is_used: np.ndarray,
) -> int:
    """Write a piece for each region in which a row has sites. Returns how many, or -1 without room."""
    pieces = filled = 0
    for row in range(len(contigs)):
        first, stop = offsets[row], offsets[row + 1]
        if first == stop:
            continue
        base = np.int64(contigs[row]) << 32
        region = first_above(reach_keys, base + sites[first])
        while region < len(ends) and start_keys[region] <= base + sites[stop - 1]:
            while base + sites[first] < start_keys[region]:
                first += 1
            call = first
            while call < stop and sites[call] < ends[region]:
                if filled == len(out_sites) or pieces == len(out_regions):
                    return -1
                out_sites[filled], out_calls[filled] = sites[call], calls[call]
                is_used[row] |= calls[call] != MISSING
                filled += 1
                call += 1
            if call > first:
                out_regions[pieces], out_sources[pieces] = region, row
                pieces += 1
                out_offsets[pieces] = filled
            region += 1
    return pieces


@kernel
def join(
    rows: np.ndarray,
    partners: np.ndarray,
    offsets: np.ndarray,
    sites: np.ndarray,
    calls: np.ndarray,
    out_offsets: np.ndarray,
    out_sites: np.ndarray,
    out_calls: np.ndarray,
) -> None:
    """Merge each row with its partner (-1 for none). At each site the first call stands."""
    filled = 0
    for out in range(len(rows)):
        a, a_stop = offsets[rows[out]], offsets[rows[out] + 1]
        b, b_stop = (offsets[partners[out]], offsets[partners[out] + 1]) if partners[out] >= 0 else (0, 0)
        while a < a_stop or b < b_stop:
            if b == b_stop or (a < a_stop and sites[a] <= sites[b]):
                site, call = sites[a], calls[a]
                a += 1
            else:
                site, call = sites[b], calls[b]
                b += 1
            if filled == out_offsets[out] or out_sites[filled - 1] != site:
                out_sites[filled], out_calls[filled] = site, call
                filled += 1
            elif out_calls[filled - 1] == MISSING:
                out_calls[filled - 1] = call
        out_offsets[out + 1] = filled


@kernel
def pattern_keys(
    regions: np.ndarray, offsets: np.ndarray, sites: np.ndarray, calls: np.ndarray, keys: np.ndarray
) -> None:
    """Keys that sort by region and bring equal patterns together, whatever order they came in."""
    for row in range(len(regions)):
        value = np.uint64(0)
        for call in range(offsets[row], offsets[row + 1]):
            if calls[call] != MISSING:
                value = (value + np.uint64(np.int64(sites[call]) << 8 | calls[call])) * np.uint64(
                    0x9E3779B97F4A7C15
                )
                value ^= value >> np.uint64(29)
        keys[row] = np.int64(regions[row]) << HASH_BITS | np.int64(value >> np.uint64(64 - HASH_BITS))


@kernel
def _list_sites(
    rows: np.ndarray, offsets: np.ndarray, sites: np.ndarray, marks: np.ndarray, start: int, out: np.ndarray
) -> int:
    """Write the distinct sites of some rows in order, leaving `marks` clear."""
    low, high, found = len(marks), -1, 0
    for row in rows:
        for call in range(offsets[row], offsets[row + 1]):
            place = sites[call] - start
            marks[place] = True
            low, high = min(low, place), max(high, place)
    for place in range(low, high + 1):
        if marks[place]:
            marks[place] = False
            out[found] = start + place
            found += 1
    return found


@kernel
def collapse(
    order: np.ndarray,
    regions: np.ndarray,
    offsets: np.ndarray,
    sites: np.ndarray,
    calls: np.ndarray,
    counts: np.ndarray,
    region_starts: np.ndarray,
    marks: np.ndarray,
    out_regions: np.ndarray,
    out_offsets: np.ndarray,
    out_sites: np.ndarray,
    out_calls: np.ndarray,
    out_counts: np.ndarray,
) -> int:
    """Write each region's row of known sites, then its distinct patterns of calls. Returns the rows written."""
    written = first = 0
    while first < len(order):
        region, stop = regions[order[first]], first
        while stop < len(order) and regions[order[stop]] == region:
            stop += 1
        begin = out_offsets[written]
        filled = begin + _list_sites(
            order[first:stop], offsets, sites, marks, region_starts[region], out_sites[begin:]
        )
        for call in range(begin, filled):
            out_calls[call] = MISSING
        out_regions[written], out_counts[written], out_offsets[written + 1] = region, 0, filled
        written += 1
        for row in order[first:stop]:
            previous = out_offsets[written - 1]
            begin = filled = out_offsets[written]
            is_same = True
            for call in range(offsets[row], offsets[row + 1]):
                if calls[call] != MISSING:
                    out_sites[filled], out_calls[filled] = sites[call], calls[call]
                    twin = previous + filled - begin
                    is_same &= out_sites[twin] == sites[call] and out_calls[twin] == calls[call]
                    filled += 1
            if filled == begin or counts[row] == 0:
                continue
            if is_same and filled - begin == begin - previous:
                out_counts[written - 1] += counts[row]
            else:
                out_regions[written], out_counts[written], out_offsets[written + 1] = (
                    region,
                    counts[row],
                    filled,
                )
                written += 1
        first = stop
    return written
