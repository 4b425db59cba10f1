"""Is a pat or beta file numbered like the regions? Two CpG lists of one genome can differ by a few CpGs.

A shift of s means that the file's index i is the regions' i + s.
"""

from collections.abc import Iterator

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.ragged import find, offsets_of, pack
from streamfie.core.regions import Regions
from streamfie.kernels.markers import add_calls_near
from streamfie.readers.cpgs import CpGs

MOST_SHIFT = 8
SHIFTS = np.arange(-MOST_SHIFT, MOST_SHIFT + 1)
# By chance, the best of 16 shifts on any of 24 contigs reaches this many standard errors in about 1 file in 1,000.
LEAST_Z = 4.5
# A step must also show this clearly at each edge, and against no shift. Padded regions have steps at two shifts.
LEAST_SUPPORTING_Z = 2
LEAST_PLACES = 20
ROWS_PER_BATCH = 5000
# CpGs on each side of a region that the shifts and their neighbours need.
FLANK = MOST_SHIFT + 2
# Regions with more CpGs are not single blocks of methylation.
MOST_REGION_CPGS = 200
MOST_REGIONS = 5000
# So that an edge with no step in its methylation, whose scores are a few units of noise, counts for little.
NOISE_SCORE = 5


def _subsets(contigs: np.ndarray) -> Iterator[np.ndarray]:
    """All the places, and then each contig's, since a shift can begin anywhere in the genome."""
    for chosen in (np.ones(len(contigs), bool), *(contigs == contig for contig in np.unique(contigs))):
        if chosen.sum() >= LEAST_PLACES:
            yield chosen


def _z(values: np.ndarray) -> np.ndarray:
    """Each column's mean, in standard errors."""
    return values.mean(axis=0) / (values.std(axis=0, ddof=1) + 1e-12) * np.sqrt(len(values))


class ImpliedLengths:
    """With a dictionary. A fragment ends before a long gap between CpGs, and under a shift it would span the gap."""

    def __init__(self, dictionary: CpGs) -> None:
        self.dictionary = dictionary
        self.firsts = [np.empty(0, np.int64)]
        self.lasts = [np.empty(0, np.int64)]

    def add(self, fragments: Fragments) -> None:
        rows = np.flatnonzero(fragments.lengths > 1)
        rows = rows[:: len(rows) // ROWS_PER_BATCH + 1]
        self.firsts.append(pack(fragments.groups[rows], fragments.sites[fragments.offsets[rows]]))
        self.lasts.append(pack(fragments.groups[rows], fragments.sites[fragments.offsets[rows + 1] - 1]))

    def shift(self) -> int:
        firsts = np.concatenate(self.firsts)
        lasts = np.concatenate(self.lasts)
        index_keys = self.dictionary.index_keys
        before = find(index_keys, firsts - MOST_SHIFT)
        after = find(index_keys, lasts + MOST_SHIFT)
        is_listed = (before >= 0) & (after - before == lasts - firsts + 2 * MOST_SHIFT)
        if not is_listed.any():
            return 0
        positions = self.dictionary.keys
        first = before[is_listed] + MOST_SHIFT
        last = after[is_listed] - MOST_SHIFT
        # Rows within a kilobase cross the same gaps, so they count as one place.
        places, rows_place = np.unique(positions[first] >> 10, return_inverse=True)
        spans = [
            np.bincount(rows_place, positions[last + shift] - positions[first + shift]) for shift in SHIFTS
        ]
        logs = np.log(np.column_stack(spans))
        for chosen in _subsets(places >> 22):
            shortening = logs[chosen, MOST_SHIFT, None] - logs[chosen]
            best = shortening.mean(axis=0).argmax()
            if _z(shortening)[best] > LEAST_Z:
                return int(SHIFTS[best])
        return 0


class MethylationSteps:
    """Without one. Markers are blocks of methylation, so it steps up or down at their edges."""

    def __init__(self, regions: Regions) -> None:
        """regions: measured in CpG indices."""
        n_cpgs = regions.end - regions.start
        usable = np.flatnonzero((n_cpgs > 0) & (n_cpgs <= MOST_REGION_CPGS) & (regions.start > FLANK))
        self.regions = regions.take(usable[:: len(usable) // MOST_REGIONS + 1])
        windows = self.regions.merged(FLANK, FLANK) if len(self.regions) else self.regions
        self.starts = windows.start_keys()
        self.offsets = offsets_of(windows.end - windows.start)
        self.counts = np.zeros((self.offsets[-1], 2))  # unmethylated, methylated

    def add(self, fragments: Fragments) -> None:
        add_calls_near(fragments.arrays, self.starts, self.offsets, self.counts)

    def shift(self) -> int:
        window = np.searchsorted(self.starts, self.regions.start_keys(), side="right") - 1
        first = self.offsets[window] + self.regions.start_keys() - self.starts[window]
        stop = first + self.regions.end - self.regions.start
        steps = np.stack([self._steps(first), self._steps(stop)])  # (edge, region, shift)
        peaks = steps[..., 1:-1] - (steps[..., :-2] + steps[..., 2:]) / 2
        gains = steps[..., 1:-1] - steps[..., MOST_SHIFT + 1, None]
        for chosen in _subsets(self.regions.contig):
            z = _z(peaks[:, chosen].sum(axis=0))
            best = z.argmax()
            support = (_z(peaks[0, chosen]), _z(peaks[1, chosen]), _z(gains[:, chosen].sum(axis=0)))
            if z[best] > LEAST_Z and all(own[best] > LEAST_SUPPORTING_Z for own in support):
                return int(SHIFTS[best])
        return 0

    def _steps(self, edges: np.ndarray) -> np.ndarray:
        """How far the two CpGs at each edge differ, from 0 to 1, under each of SHIFTS and one more at both ends."""
        places = edges[:, None] - np.arange(-MOST_SHIFT - 1, MOST_SHIFT + 2)
        left = self.counts[places - 1]
        right = self.counts[places]
        scores = _log_likelihood(left) + _log_likelihood(right) - _log_likelihood(left + right)
        return scores / (scores.max(axis=1, keepdims=True) + NOISE_SCORE)


def _log_likelihood(counts: np.ndarray) -> np.ndarray:
    """Of unmethylated and methylated calls, on the last axis, at their own rate."""
    shares = np.maximum(counts, 1e-9) / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-9)
    return (counts * np.log(shares)).sum(axis=-1)
