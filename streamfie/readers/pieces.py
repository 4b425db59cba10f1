"""What happens to every reader's batches: clipping, mate joining and collapsing."""

from dataclasses import replace

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.regions import Regions
from streamfie.kernels import collapse as kernels


class Clipper:
    """Cuts fragments into one piece for each region that they have sites in."""

    def __init__(self, regions: Regions) -> None:
        self.bounds = (regions.start_keys(), regions.end, regions.reach_keys())

    def clip(self, fragments: Fragments) -> tuple[Fragments, int]:
        """The pieces, and how many of the fragments have a call in some region."""
        is_used = np.zeros(len(fragments), bool)
        room = 2
        while True:
            out = Fragments.blank(room * len(fragments), room * len(fragments.sites))
            sources = np.empty(len(out), np.int64)
            n_pieces = kernels.clip(*fragments.arrays[:4], *self.bounds, *out.arrays[:4], sources, is_used)
            if n_pieces >= 0:
                break
            room *= 4
        out, sources = out.rows(0, n_pieces), sources[:n_pieces]
        groups, offsets, sites, calls = (array.copy() for array in out.arrays[:4])  # frees the spare room
        pieces = Fragments(groups, offsets, sites, calls, fragments.counts[sources], fragments.mates[sources])
        return pieces, int(is_used.sum())


def join_mates(pieces: Fragments) -> Fragments:
    """Make one row of the two mates of a name in a region, where mate 1 wins, and give every row each site once."""
    partners = np.full(len(pieces), -1)
    is_row = np.ones(len(pieces), bool)
    named = np.flatnonzero(pieces.mates)
    # An even multiplier leaves the mate in the low bit, so partners sort side by side.
    keys = pieces.mates[named] + pieces.groups[named].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C14)
    order = np.argsort(keys)
    pairs = np.flatnonzero(keys[order[:-1]] ^ keys[order[1:]] == 1)
    partners[named[order[pairs]]] = named[order[pairs + 1]]
    is_row[named[order[pairs + 1]]] = False
    rows = np.flatnonzero(is_row)
    out = Fragments.blank(len(rows), len(pieces.sites))
    kernels.join(rows, partners[rows], *pieces.arrays[1:4], *out.arrays[1:4])
    out = replace(out, groups=pieces.groups[rows], counts=pieces.counts[rows], mates=pieces.mates[rows])
    return out.rows(0, len(rows))


def collapse(pieces: Fragments, regions: Regions) -> Fragments:
    """Joined pieces in the store's form and order, which depend only on their content."""
    keys = np.empty(len(pieces), np.int64)
    kernels.pattern_keys(*pieces.arrays[:4], keys)
    out = Fragments.blank(2 * len(pieces), 2 * len(pieces.sites))
    marks = np.zeros(int((regions.end - regions.start).max()), bool)
    return out.rows(
        0, kernels.collapse(np.argsort(keys), *pieces.arrays[:5], regions.start, marks, *out.arrays[:5])
    )
