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
from streamfie.models.celfie_ish import CELFIE_ISH_PAPER
from streamfie.models.counts import FixedCounts, SiteCounts
from streamfie.models.learning import LearningBlock, LearningModel, Prior
from streamfie.models.loci import Loci, place_counts, with_prior
from streamfie.options import FitOptions

CELFIE_PAPER = "Caggiano et al., Nature Communications 12:2717, 2021"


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
    method = "fits each CpG's counts, and re-estimates the atlas as it does so"
    citation = CELFIE_PAPER
    needs_reads = False
    sums: ClassVar[bool] = False

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        self.has_prior = options.atlas_prior > 0
        super().__init__(atlas, regions, coordinates, options)

    def place(self, loci: Loci, counts: Counts, regions: Regions) -> tuple[Loci, Counts]:
        self.call_loci = loci
        if self.sums and len(loci.sites):
            used = np.diff(loci.offsets) > 0
            starts = loci.offsets[:-1][used]
            counts = Counts(
                regions.take(used),
                np.add.reduceat(counts.methylated, starts),
                np.add.reduceat(counts.depth, starts),
                is_summed=True,
            )
            loci = Loci(offsets_of(used), loci.sites[starts], is_summed=True)
        if not self.has_prior:  # the paper keeps rates off 0 and 1 with a read each way
            is_extreme = (counts.methylated == 0) | (counts.methylated == counts.depth)
            counts = replace(
                counts, methylated=counts.methylated + is_extreme, depth=counts.depth + 2 * is_extreme
            )
        return loci, counts

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Block:
        counts = SiteCounts.of(samples, self.call_loci, first_region, stop_region, self.min_cpgs, self.sums)
        prior, kept = self.prior(first_region, stop_region, counts.is_seen)
        return _Block(counts.at(kept), prior)

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        rates = self.rates[self.sites_of(first_region, stop_region)]
        return 16 * samples * len(rates) + 6 * rates.nbytes


class SumCelfie(Celfie):
    name = "sum-celfie"
    method = "is CelFiE on counts that are summed over each marker"
    citation = CELFIE_ISH_PAPER
    sums = True


class L1Projection(Model):
    name = "l1-projection"
    method = "fits each CpG's counts to a fixed atlas, by maximum likelihood"
    citation = CELFIE_PAPER
    needs = Counts
    needs_reads = False
    by_locus = ("rates",)

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        loci, counts = place_counts(atlas, regions, coordinates)
        is_complete = counts.depth.min(axis=1) > 0
        self.loci = loci.keep(is_complete)
        self.used = np.diff(self.loci.offsets) > 0
        prior = options.atlas_prior if self.takes_prior else 0
        _, _, rates = with_prior(counts.methylated, counts.depth, prior)
        self.rates = rates[is_complete]

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Block:
        counts = SiteCounts.of(samples, self.loci, first_region, stop_region, self.min_cpgs)
        return FixedCounts.of(counts, self.rates, self.loci, first_region)

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        n_loci = int(self.loci.offsets[stop_region] - self.loci.offsets[first_region])
        return n_loci * (24 + 8 * len(self.cell_types))


MODELS = (L1Projection, Celfie, SumCelfie)
