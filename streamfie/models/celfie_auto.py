"""The default for atlases with counts: for each sample, the published model whose assumptions it meets.

ReAtlas gains from whole fragments, but is biased when their calls are correlated within a cell type.
CelFiE takes calls one by one, which no correlation can bias. Both allow for the atlas's own error,
and CelFiE is given a column for conversion errors that the atlas's samples did not have.
But CelFiE overshoots where the atlas understates its types' differences, and then whole fragments do better.
"""

import copy
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from streamfie.atlas import Atlas
from streamfie.fragments import Fragments
from streamfie.models.base import Block, Model
from streamfie.models.celfie import Celfie
from streamfie.models.counts import FixedCounts, SiteCounts
from streamfie.models.learning import LearningModel
from streamfie.models.reatlas import fragment_block
from streamfie.models.slots import Located, count_runs, sum_runs
from streamfie.models.solver import quick_fit
from streamfie.options import FitOptions
from streamfie.regions import Regions, offsets_of, spans

# Calls count as correlated when the excess is this many standard errors, and not trivially small.
LEAST_Z, LEAST_EXCESS = 2.0, 0.005
# With fewer cell types, an even mixture of them looks just like noise.
LEAST_TYPES_FOR_NOISE = 5
MOST_NOISE_FOR_FRAGMENTS = 0.01
# Slight sharpening also helps an atlas that is merely noisy, so strong sharpening has to beat that.
SLIGHTLY, STRONGLY = 1.25, 2.0
# A shallower atlas can look blurred by its noise alone.
LEAST_DEPTH = 75
ERROR_WHEN_BLURRED = 0.4
SITES_TO_SHARPEN, LEAST_REGIONS_PER_TYPE = 25_000, 5


def sharpened(rates: np.ndarray, factor: float) -> np.ndarray:
    """The cell types' log odds spread by this factor, at each site's own mean rate."""
    own = np.clip(rates, 1e-3, 1 - 1e-3).astype(np.float32)
    mean = own.mean(axis=1, keepdims=True)
    odds = (own / (1 - own)) ** factor * (mean / (1 - mean)) ** (1 - factor)
    for _ in range(3):  # Newton steps
        own = odds / (1 + odds)
        slope = (own * (1 - own)).mean(axis=1, keepdims=True) + 1e-9
        odds *= np.exp(np.clip((mean - own.mean(axis=1, keepdims=True)) / slope, -1, 1))
    return np.clip(odds / (1 + odds), 1e-6, 1 - 1e-6).astype(np.float64)


class CelfieAuto(Celfie):
    name = "celfie-auto"
    gives_origins = gives_intervals = True

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        # Calls flipped at rate e look like a share of 2e from a cell type that is half methylated.
        self.hidden = int(len(self.cell_types) >= LEAST_TYPES_FOR_NOISE and not options.is_joint)
        self.by_fragment = False
        depths = (self.methylated[::10] + self.unmethylated[::10]).reshape(-1) - options.atlas_prior
        self.may_be_blurred = bool(self.hidden and len(depths) and np.median(depths) >= LEAST_DEPTH)

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Block:
        return (fragment_block if self.by_fragment else Celfie.block)(
            self, samples, first_region, stop_region
        )

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        return (LearningModel if self.by_fragment else Celfie).block_bytes(
            self, samples, rows, sites, first_region, stop_region
        )

    def for_sample(self, survey: Fragments) -> Model:
        located = self.slots.locate(survey, self.min_cpgs)
        if self.slots.is_summed or len(located.codes) == len(located.rows):
            return self
        calls = SiteCounts.of([survey], self.slots, 0, len(self.used), self.min_cpgs)
        counts = FixedCounts.of(calls, self.rates, self.slots, 0)
        shares = quick_fit(
            replace(counts, rates=self.columns(counts.rates, 0.5)), len(self.cell_types) + self.hidden
        )
        known = shares[: len(self.cell_types)]
        is_noisy = known.sum() < 1 - MOST_NOISE_FOR_FRAGMENTS
        chosen = copy.copy(self)
        chosen.by_fragment, chosen.hidden = True, 0
        if not is_noisy and not self._are_correlated(located, known / known.sum()):
            return chosen
        chosen.systematic_error = ERROR_WHEN_BLURRED
        return chosen if self._is_blurred(calls) else self

    def _is_blurred(self, calls: SiteCounts) -> bool:
        """Whether a much sharper atlas would explain the calls better."""
        if not self.may_be_blurred:
            return False
        kept = calls.is_seen & (np.cumsum(calls.is_seen) <= SITES_TO_SHARPEN)
        counts, regions, fits = calls.at(kept), self.slots.regions[kept], []
        if count_runs(regions) < LEAST_REGIONS_PER_TYPE * len(self.cell_types):
            return False
        for factor in (SLIGHTLY, STRONGLY):
            rates = sharpened(self.rates[kept], factor)
            mixed = rates @ quick_fit(FixedCounts(counts, rates), rates.shape[1])
            fits.append(counts.methylated[0] * np.log(mixed) + counts.unmethylated[0] * np.log1p(-mixed))
        gains = sum_runs(fits[1] - fits[0], regions)
        return bool(gains.sum() > LEAST_Z * np.linalg.norm(gains - gains.mean()))

    def _are_correlated(self, rows: Located, shares: np.ndarray) -> bool:
        """Compare the products of residuals within fragments with what the mixing of cell types alone gives."""
        rate, calls = (self.rates @ shares)[rows.codes >> 1], np.diff(rows.offsets)

        def pairs(values: np.ndarray) -> np.ndarray:
            sums, squares = (np.diff(np.append(0, np.cumsum(v))[rows.offsets]) for v in (values, values**2))
            return np.bincount(rows.regions, rows.counts * (sums**2 - squares), len(self.used))

        observed, most = pairs((rows.codes & 1) - rate), pairs(np.sqrt(rate * (1 - rate))).sum()
        n_pairs = np.bincount(rows.regions, rows.counts * calls * (calls - 1), len(self.used))
        regions = np.flatnonzero(n_pairs)
        excess = observed[regions] - n_pairs[regions] * self._covariances(regions, shares)
        return bool(excess.sum() > max(LEAST_Z * np.linalg.norm(excess - excess.mean()), LEAST_EXCESS * most))

    def _covariances(self, regions: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The mean covariance over cell types of the rates at two different CpGs of each region."""
        lengths = np.diff(self.slots.offsets)[regions]
        rates, starts = self.rates[spans(self.slots.offsets[regions], lengths)], offsets_of(lengths)[:-1]
        spread = rates - (rates @ shares)[:, None]
        cross = np.add.reduceat(spread, starts) ** 2 @ shares - np.add.reduceat(spread**2 @ shares, starts)
        return cross / np.maximum(lengths * (lengths - 1), 1)


MODELS = (CelfieAuto,)
