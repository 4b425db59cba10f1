"""CelFiE: every call is a fragment of its own. Also its summed form, and its form with a fixed atlas."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from streamfie.atlas import Atlas, Counts
from streamfie.core.fragments import Fragments
from streamfie.core.ragged import offsets_of
from streamfie.core.regions import Regions
from streamfie.models.base import Block, Model, Statistics
from streamfie.models.counts import FixedCounts, SiteCounts
from streamfie.models.learning import LearningBlock, LearningModel, Prior
from streamfie.models.slots import Slots, place_counts, with_prior
from streamfie.options import FitOptions


@dataclass(frozen=True)
class _Block(LearningBlock):
    counts: SiteCounts
    prior: Prior

    def statistics(self, proportions: np.ndarray, rates: np.ndarray | None, curvature: bool) -> Statistics:
        assert rates is not None
        return replace(
            self.counts.statistics(proportions, rates, curvature), log_prior=self.prior.log_likelihood(rates)
        )

    def expected_calls(self, proportions: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.counts.expected_calls(proportions, rates)


class Celfie(LearningModel):
    name = "celfie"
    needs_reads = False
    sums: ClassVar[bool] = False

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        self.has_prior = options.atlas_prior > 0
        super().__init__(atlas, regions, coordinates, options)

    def place(self, slots: Slots, counts: Counts, regions: Regions) -> tuple[Slots, Counts]:
        self.call_slots = slots
        if self.sums and len(slots.sites):
            used = np.diff(slots.offsets) > 0
            starts = slots.offsets[:-1][used]
            counts = Counts(
                regions.take(used),
                np.add.reduceat(counts.methylated, starts),
                np.add.reduceat(counts.depth, starts),
            )
            slots = Slots(offsets_of(used), slots.sites[starts], is_summed=True)
        if not self.has_prior:
            is_extreme = (counts.methylated == 0) | (counts.methylated == counts.depth)
            counts = Counts(counts.loci, counts.methylated + is_extreme, counts.depth + 2 * is_extreme)
        return slots, counts

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Block:
        counts = SiteCounts.of(samples, self.call_slots, first_region, stop_region, self.min_cpgs, self.sums)
        prior, kept = self.prior(first_region, stop_region, counts.is_seen)
        return _Block(counts.at(kept), prior)

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        rates = self.rates[self.sites_of(first_region, stop_region)]
        return 16 * samples * len(rates) + 6 * rates.nbytes


class SumCelfie(Celfie):
    name = "sum-celfie"
    sums = True


class L1Projection(Model):
    name = "l1-projection"
    part = "counts"
    needs_reads = False
    takes_prior: ClassVar[bool] = True

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        slots, counts = place_counts(atlas, regions, coordinates)
        is_complete = counts.depth.min(axis=1) > 0
        self.slots = slots.keep(is_complete)
        self.used = np.diff(self.slots.offsets) > 0
        self.rates = with_prior(counts.methylated, counts.depth, options.atlas_prior * self.takes_prior)[2][
            is_complete
        ]

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Block:
        counts = SiteCounts.of(samples, self.slots, first_region, stop_region, self.min_cpgs)
        return FixedCounts.of(counts, self.rates, self.slots, first_region)

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        return (24 + 8 * len(self.cell_types)) * int(
            self.slots.offsets[stop_region] - self.slots.offsets[first_region]
        )


MODELS = (L1Projection, Celfie, SumCelfie)
