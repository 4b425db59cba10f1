"""What happens to every reader's batches: clipping, mate joining and collapsing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.regions import Regions
from streamfie.kernels import collapse as kernels


class Clipper:
    """Cuts fragments into one piece for each region that they have sites in."""

    def __init__(self, regions: Regions) -> None:
        self.bounds = kernels.Bounds(regions.start_keys(), regions.end, regions.furthest_ends())

    def clip(self, fragments: Fragments) -> tuple[Fragments, int]:
        """The pieces, and how many of the fragments have a call in some region."""
        is_used = np.zeros(len(fragments), bool)
        room = 2
        while True:
            out = Fragments.blank(room * len(fragments), room * len(fragments.sites))
            n_pieces = kernels.clip(fragments.arrays, self.bounds, out.arrays, is_used)
            if n_pieces >= 0:
                break
            room *= 4
        pieces = Fragments(*(array.copy() for array in out.rows(0, n_pieces).arrays))  # frees the spare room
        return pieces, int(is_used.sum())


def join_mates(pieces: Fragments) -> Fragments:
    """Make one row of the two mates of a name in a region, where mate 1 wins, and give every row each site once."""
    partners = np.full(len(pieces), -1)
    is_row = np.ones(len(pieces), bool)
    named = np.flatnonzero(pieces.mates)
    # An even multiplier leaves the mate in the low bit, so partners sort side by side.
    keys = pieces.mates[named] + pieces.groups[named].astype(np.uint64) * (
        kernels.GOLDEN_RATIO - np.uint64(1)
    )
    order = np.argsort(keys)
    pairs = np.flatnonzero(keys[order[:-1]] ^ keys[order[1:]] == 1)
    partners[named[order[pairs]]] = named[order[pairs + 1]]
    is_row[named[order[pairs + 1]]] = False
    rows = np.flatnonzero(is_row)
    out = Fragments.blank(len(rows), len(pieces.sites))
    kernels.join(pieces.arrays, rows, partners[rows], out.arrays)
    out = replace(out, groups=pieces.groups[rows], counts=pieces.counts[rows], mates=pieces.mates[rows])
    return out.rows(0, len(rows))


def collapse(pieces: Fragments, regions: Regions) -> Fragments:
    """Joined pieces in the store's form and order, which depend only on their content."""
    keys = np.empty(len(pieces), np.int64)
    kernels.pattern_keys(pieces.arrays, keys)
    out = Fragments.blank(2 * len(pieces), 2 * len(pieces.sites))
    marks = np.zeros(int((regions.end - regions.start).max()), bool)
    n_rows = kernels.collapse(pieces.arrays, np.argsort(keys), regions.start, marks, out.arrays)
    return out.rows(0, n_rows)


def collapse_each(batches: Iterable[Fragments], regions: Regions) -> Iterator[Fragments]:
    """For batches in region order. A region that comes in several is made one."""
    parts: list[Fragments] = []
    for batch in filter(len, batches):
        if parts and batch.groups.min() != parts[0].groups[-1]:
            yield _merged(parts, regions)
        parts.append(collapse(batch, regions))
        if sum(map(len, parts[1:])) > len(parts[0]):  # so that merging takes time in step with the rows
            parts.append(_merged(parts, regions))
    if parts:
        yield _merged(parts, regions)


def _merged(parts: list[Fragments], regions: Regions) -> Fragments:
    """It empties the list, so that the parts are freed early."""
    is_one = len(parts) == 1
    whole = Fragments.concat(parts)
    parts.clear()
    return whole if is_one else collapse(whole, regions)
