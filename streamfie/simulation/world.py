"""A genome with markers, the cell types that methylate it, and fragments drawn from them.

At a marker, a fragment is in a high or a low state; cell types differ in how often. With
probability `correlation` a call follows its fragment's state, and otherwise draws a state of its
own. At 0 the calls are independent, as in CelFiE-ISH; at 1 the reads are Epistate's.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamfie.atlas import Atlas, Counts
from streamfie.core.fragments import METHYLATED, MISSING, UNMETHYLATED, Fragments
from streamfie.core.ragged import LOW_BITS, offsets_of, pack, spans
from streamfie.core.regions import Regions
from streamfie.options import SimulationOptions

MARKERS_PER_CONTIG = 400
MOST_CONTIGS = 22
BACKGROUND_CPG_GAP = 100
BACKGROUND_LAMBDA = 0.85
MISSING_CALLS = 0.03
CALLS_PER_BATCH = 2_000_000
EXACT_DEPTH = 10_000
PLASMA_SHARES = (0.33, 0.27, 0.18, 0.08, 0.06, 0.04, 0.02, 0.01, 0.01)


@dataclass(frozen=True)
class Reads:
    """Fragments by contig, in order of their first site, with the cell type of each."""

    fragments: Fragments
    origins: np.ndarray


class World:
    def __init__(self, options: SimulationOptions) -> None:
        self.options = options
        random = np.random.default_rng([options.seed, 0])
        n_markers = options.markers
        n_types = options.cell_types
        self.cell_types = tuple(f"type{number + 1:0{len(str(n_types))}}" for number in range(n_types))
        self.markers, marker_keys = self._lay_markers(random)
        self.lengths = (
            np.maximum.reduceat(self.markers.end, np.flatnonzero(np.diff(self.markers.contig, prepend=-1)))
            + options.spacing
        )
        background = np.concatenate(
            [
                (contig << 32) + 2 * random.integers(1, length // 2, length // BACKGROUND_CPG_GAP)
                for contig, length in enumerate(self.lengths.tolist())
            ]
        )
        self.keys = np.union1d(marker_keys, background[~self.markers.merged(2, 2).covers(background)])
        # The last row of `lambdas` is the background's.
        marker = np.searchsorted(self.markers.start_keys(), self.keys, side="right") - 1
        self.marker_of_cpg = np.where(self.markers.covers(self.keys), marker, n_markers)
        self.high = random.beta(40, 2.5, len(self.keys))
        self.low = random.beta(2, 16, len(self.keys))
        self.targets = random.permutation(np.arange(n_markers) % n_types)
        self.lambdas = 1 - random.beta(0.5, 14, (n_markers + 1, n_types))
        self.lambdas[np.arange(n_markers), self.targets] = random.beta(2, 10, n_markers)
        self.lambdas[-1] = BACKGROUND_LAMBDA

    def _lay_markers(self, random: np.random.Generator) -> tuple[Regions, np.ndarray]:
        options = self.options
        least = (options.marker_cpgs + 1) // 2
        offsets = offsets_of(least + random.poisson(options.marker_cpgs - least, options.markers))
        gaps = 2 + random.exponential(options.cpg_gap - 2, offsets[-1]).astype(np.int64)
        gaps[offsets[:-1]] = options.spacing * random.uniform(0.5, 1.5, options.markers)
        n_contigs = min(-(-options.markers // MARKERS_PER_CONTIG), MOST_CONTIGS)
        contig = np.arange(options.markers) * n_contigs // options.markers
        walked = offsets_of(gaps)
        contig_of_cpg = np.repeat(contig, np.diff(offsets))
        sites = walked[1:] - walked[np.searchsorted(contig_of_cpg, contig_of_cpg)]
        names = [f"chr{number + 1}" for number in range(n_contigs)]
        markers, _ = Regions.of(names, contig, sites[offsets[:-1]], sites[offsets[1:] - 1] + 1)
        return markers, pack(contig_of_cpg, sites)

    def donor(self, random: np.random.Generator) -> np.ndarray:
        """One person's lambdas: the cell types', moved on the logit scale."""
        if not self.options.donor_variation:
            return self.lambdas
        odds = np.exp(random.normal(0, self.options.donor_variation, self.lambdas.shape)) * self.lambdas
        return odds / (odds + 1 - self.lambdas)

    def rates(self, lambdas: np.ndarray) -> np.ndarray:
        """The methylation of each marker CpG in each cell type."""
        cpgs = np.flatnonzero(self.marker_of_cpg < len(self.markers))
        high = lambdas[self.marker_of_cpg[cpgs]]
        return high * self.high[cpgs, None] + (1 - high) * self.low[cpgs, None]

    def atlas(self) -> Atlas:
        """Per-CpG counts, exact or sampled at `atlas_depth`, without the missing cell type."""
        options = self.options
        random = np.random.default_rng([self.options.seed, 1])
        known = len(self.cell_types) - (options.missing_share > 0)
        rates = self.rates(self.lambdas)[:, :known]
        depth = (
            random.poisson(options.atlas_depth, rates.shape)
            if options.atlas_depth
            else np.full(rates.shape, EXACT_DEPTH)
        )
        methylated = random.binomial(depth, rates) if options.atlas_depth else np.round(depth * rates)
        keys = self.keys[self.marker_of_cpg < len(self.markers)]
        loci, _ = Regions.of(self.markers.contigs, keys >> 32, keys & LOW_BITS, (keys & LOW_BITS) + 1)
        return Atlas(
            self.cell_types[:known], self.markers, Counts(loci, methylated.astype(float), depth.astype(float))
        )

    def proportions(self, random: np.random.Generator) -> np.ndarray:
        missing = self.options.missing_share
        shares = draw_proportions(self.options.mixture, len(self.cell_types) - (missing > 0), random)
        return np.append(shares * (1 - missing), missing) if missing else shares

    def reads(self, proportions: np.ndarray, random: np.random.Generator) -> Iterator[Reads]:
        """One donor's sample, in bounded batches that are sorted from one to the next."""
        options = self.options
        lambdas = self.donor(random)
        length = options.fragment_length
        windows = (
            self.markers.merged(options.spacing * 2, options.spacing)
            if options.genome_wide
            else self.markers.merged(2 * length)
        )
        before = offsets_of(windows.end - windows.start)
        step = max(int(CALLS_PER_BATCH * options.cpg_gap / options.depth), 1)
        in_marker = offsets_of(self.marker_of_cpg < len(self.markers))
        for first in range(0, int(before[-1]), step):
            stop = min(first + step, int(before[-1]))
            places = np.sort(
                random.integers(first, stop, random.poisson((stop - first) * options.depth / length))
            )
            window = np.searchsorted(before, places, side="right") - 1
            starts = pack(windows.contig[window], windows.start[window] + places - before[window])
            lengths = np.clip(random.normal(length, length / 6, len(starts)), 2, 2 * length).astype(np.int64)
            first_cpg, stop_cpg = np.searchsorted(self.keys, [starts, starts + lengths])
            kept = stop_cpg > first_cpg if options.genome_wide else in_marker[stop_cpg] > in_marker[first_cpg]
            first_cpg = first_cpg[kept]
            stop_cpg = stop_cpg[kept]
            yield self._call(first_cpg, stop_cpg - first_cpg, proportions, lambdas, random)

    def _call(
        self,
        first_cpg: np.ndarray,
        n_cpgs: np.ndarray,
        proportions: np.ndarray,
        lambdas: np.ndarray,
        random: np.random.Generator,
    ) -> Reads:
        options = self.options
        cpgs = spans(first_cpg, n_cpgs)
        origins = random.choice(len(proportions), len(first_cpg), p=proportions)
        row = np.repeat(np.arange(len(first_cpg)), n_cpgs)
        marker = self.marker_of_cpg[cpgs]
        # A fragment has one draw for each marker that it crosses.
        run = np.cumsum((np.diff(row, prepend=-1) != 0) | (np.diff(marker, prepend=-1) != 0)) - 1
        shared, own, follows, outcome, lost = random.random((5, len(cpgs)), np.float32)
        is_high = np.where(follows < options.correlation, shared[run], own) < lambdas[marker, origins[row]]
        rate = np.where(is_high, self.high[cpgs], self.low[cpgs])
        rate += options.conversion_error * (1 - 2 * rate)
        calls = np.where(lost < MISSING_CALLS, MISSING, np.where(outcome < rate, METHYLATED, UNMETHYLATED))
        fragments = Fragments.of(
            self.keys[first_cpg] >> 32,
            offsets_of(n_cpgs),
            self.keys[cpgs] & LOW_BITS,
            calls,
            np.ones(len(origins)),
        )
        return Reads(fragments, origins)


def draw_proportions(mixture: str, n_types: int, random: np.random.Generator) -> np.ndarray:
    """uniform: all types, in random shares. sparse: two to five. plasma: a few large and a tail of small.

    healthy: as plasma, but the types are in the same order for everyone, and the last is absent.
    """
    if mixture == "uniform":
        return random.dirichlet(np.full(n_types, 2.0))
    if mixture == "healthy":
        shares = random.dirichlet(100 * np.array(PLASMA_SHARES[: max(n_types - 1, 1)]))
        return np.pad(shares, (0, n_types - len(shares)))
    if mixture == "sparse":
        shares = random.dirichlet(np.full(min(random.integers(2, 6), n_types), 2.0))
    else:
        shares = random.dirichlet(100 * np.array(PLASMA_SHARES[:n_types]))
    return random.permutation(np.append(shares, np.zeros(n_types - len(shares))))
