"""The E-step of the models that need only each site's methylated and unmethylated counts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.ragged import count_runs
from streamfie.kernels.likelihood import add_calls
from streamfie.kernels.rates import binomial_logs, count_ratios, count_scores
from streamfie.models.base import Block, Statistics, stacked
from streamfie.models.loci import Loci

# Samples are taken in slabs of about this many counts, which stay in cache.
SLAB_COUNTS = 1 << 17


@dataclass(frozen=True)
class SiteCounts:
    """Counts (samples, sites) over a run of regions."""

    methylated: np.ndarray
    unmethylated: np.ndarray
    fragments: np.ndarray
    covered: np.ndarray

    @staticmethod
    def of(
        samples: Iterable[Fragments],
        loci: Loci,
        first_region: int,
        stop_region: int,
        min_cpgs: int,
        sums: bool = False,
    ) -> "SiteCounts":
        """With `sums`, a region's loci are added into one site."""
        edges = loci.offsets[first_region : stop_region + 1]
        starts = np.unique(edges)[:-1] - edges[0] if sums else None
        calls = []
        fragments = []
        covered = []
        for rows in samples:
            located = loci.locate(rows, min_cpgs)
            totals = np.zeros((edges[-1] - edges[0], 2))
            add_calls(located, 2 * edges[0], totals.reshape(-1))
            calls.append(totals if starts is None or not len(starts) else np.add.reduceat(totals, starts))
            fragments.append(located.counts.sum())
            covered.append(count_runs(located.regions))
        unmethylated = np.array([totals[:, 0] for totals in calls])
        methylated = np.array([totals[:, 1] for totals in calls])
        return SiteCounts(methylated, unmethylated, np.array(fragments), np.array(covered))

    @property
    def is_seen(self) -> np.ndarray:
        """The sites where the first sample has calls."""
        return (self.methylated[0] + self.unmethylated[0]) > 0

    def at(self, sites: np.ndarray) -> "SiteCounts":
        """Only the flagged sites."""
        if sites.all():
            return self
        return replace(
            self,
            methylated=self.methylated.compress(sites, axis=1),
            unmethylated=self.unmethylated.compress(sites, axis=1),
        )

    def _e_steps(
        self, proportions: np.ndarray, rates: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """For each slab of samples: the mixtures' rates, and both counts over their evidence."""
        step = max(SLAB_COUNTS // max(len(rates), 1), 1)
        for first in range(0, len(proportions), step):
            slab = slice(first, first + step)
            mixed = proportions[slab] @ rates.T
            high, low = np.empty((2, *mixed.shape))
            arrays = (self.methylated[slab], self.unmethylated[slab], mixed, high, low)
            count_ratios(*(array.reshape(-1) for array in arrays))
            yield slab, mixed, high, low

    def statistics(self, proportions: np.ndarray, rates: np.ndarray, curvature: bool) -> Statistics:
        parts = []
        for slab, mixed, high, low in self._e_steps(proportions, rates):
            second = _curvatures(high, low, mixed, rates) if curvature else None
            gradient = (high - low) @ rates + low.sum(axis=1, keepdims=True)
            methylated = self.methylated[slab]
            unmethylated = self.unmethylated[slab]
            log_likelihood = np.array(list(map(binomial_logs, methylated, unmethylated, mixed)))
            weight = methylated.sum(axis=1) + unmethylated.sum(axis=1)
            parts.append(
                Statistics(self.fragments[slab], self.covered[slab], weight, log_likelihood, gradient, second)
            )
        return stacked(parts)

    def expected_calls(self, proportions: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = (
            (np.dot(high.T, proportions[slab]), np.dot(low.T, proportions[slab]))
            for slab, _, high, low in self._e_steps(proportions, rates)
        )
        methylated, unmethylated = next(parts)
        for more_methylated, more_unmethylated in parts:
            methylated += more_methylated
            unmethylated += more_unmethylated
        methylated *= rates
        unmethylated *= 1 - rates
        return methylated, unmethylated


@dataclass(frozen=True)
class FixedCounts(Block):
    """One sample's counts against fixed rates, at the sites that it covers."""

    counts: SiteCounts
    rates: np.ndarray

    @staticmethod
    def of(counts: SiteCounts, rates: np.ndarray, loci: Loci, first_region: int) -> "FixedCounts":
        return FixedCounts(
            counts.at(counts.is_seen), rates[loci.offsets[first_region] + np.flatnonzero(counts.is_seen)]
        )

    def statistics(self, proportions: np.ndarray, rates: np.ndarray | None, curvature: bool) -> Statistics:
        return self.counts.statistics(proportions, self.rates, curvature)


def _curvatures(high: np.ndarray, low: np.ndarray, mixed: np.ndarray, rates: np.ndarray) -> np.ndarray:
    out = np.empty((len(mixed), rates.shape[1], rates.shape[1]))
    scores = np.empty(rates.shape, np.float32)
    for sample in range(len(mixed)):
        count_scores(high[sample], low[sample], mixed[sample], rates, scores)
        out[sample] = scores.T @ scores
    return out
