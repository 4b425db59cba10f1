"""Mixtures that test an atlas: a few main cell types, small spikes of others, and the rest absent."""

from dataclasses import dataclass, replace

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.ragged import distinct, offsets_of

MAIN_TYPES = 3
SHARE_SPIKED = 0.5
LARGEST_SPIKE = 0.1
MOST_IN_SPIKES = 0.4
# With n fragments that would tell a type apart, nothing under this over √n can be seen.
LEAST_VISIBLE = 0.1
# The spikes always span this many fold.
LEAST_RANGE = 10


def draw_shares(
    informative: np.ndarray, can_be_main: np.ndarray, can_be_spiked: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Each argument has a value for each cell type. informative: the fragments that would tell it apart."""
    choices = np.flatnonzero(can_be_main)
    # Some type must be left to spike.
    n_main = max(min(MAIN_TYPES, len(choices), int(can_be_spiked.sum()) // 2), 1)
    main = random.choice(choices, n_main, replace=False)
    least = np.minimum(LEAST_VISIBLE / np.sqrt(informative + 1), LARGEST_SPIKE / LEAST_RANGE)
    shares = np.exp(random.uniform(np.log(least), np.log(LARGEST_SPIKE)))
    shares *= can_be_spiked & (random.random(len(shares)) < SHARE_SPIKED)
    shares[main] = 0
    shares /= max(shares.sum() / MOST_IN_SPIKES, 1)
    shares[main] = (1 - shares.sum()) * random.dirichlet(np.ones(n_main))
    return shares


@dataclass(frozen=True)
class Pool:
    """One donor's stored rows, to draw from."""

    rows: Fragments
    ends: np.ndarray  # the number of fragments up to and including each row
    edges: np.ndarray  # the number before each marker, and in all

    @staticmethod
    def of(rows: Fragments, n_markers: int) -> "Pool":
        counts = np.rint(rows.counts)
        return Pool(
            rows, np.cumsum(counts), offsets_of(np.bincount(rows.groups, counts, n_markers).astype(int))
        )

    def draw(self, times: np.ndarray, random: np.random.Generator) -> Fragments:
        """Each marker's fragments so many times on average: once for every whole number, and by chance for the rest."""
        whole, chances = np.divmod(times, 1)
        sizes = np.diff(self.edges)
        # Random hits at this rate reach a fragment with that chance, and cost nothing for the fragments they miss.
        hits = random.poisson(-np.log1p(-chances) * sizes)
        places = np.repeat(self.edges[:-1], hits) + np.floor(
            np.repeat(sizes, hits) * random.random(hits.sum())
        )
        rows, counts = np.unique(np.searchsorted(self.ends, distinct(places), "right"), return_counts=True)
        if whole.any():
            every = whole[self.rows.groups] * self.rows.counts
            every[rows] += counts
            rows = np.flatnonzero(every)
            counts = every[rows]
        return replace(self.rows.take(rows), counts=counts.astype(float))
