"""ReAtlas: CelFiE-ISH, with the atlas's rates re-estimated from the reads."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from streamfie.fragments import Fragments
from streamfie.kernels.likelihood import add_expected_calls
from streamfie.models.base import Statistics, stacked
from streamfie.models.learning import LearningBlock, LearningModel, Prior
from streamfie.models.patterns import Patterns
from streamfie.models.slots import Located


@dataclass(frozen=True)
class _Block(LearningBlock):
    samples: list[Located]
    prior: Prior

    def statistics(self, proportions: np.ndarray, rates: np.ndarray | None, curvature: bool) -> Statistics:
        assert rates is not None
        # In double precision, since rounding that changed with the rates would hide small gains.
        each = [
            Patterns.independent(located, rates, np.float64).statistics(shares[None], None, curvature)
            for located, shares in zip(self.samples, proportions, strict=True)
        ]
        return replace(stacked(each), log_prior=self.prior.log_likelihood(rates))

    def region_scores(self, proportions: np.ndarray, rates: np.ndarray | None) -> np.ndarray:
        assert rates is not None
        return Patterns.independent(self.samples[0], rates, np.float64).region_scores(proportions, None)

    def expected_calls(self, proportions: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals, scratch = np.zeros((2, *rates.shape)), np.empty(rates.shape[1])
        for located, shares in zip(self.samples, proportions, strict=True):
            likelihoods = Patterns.independent(located, rates, np.float64).likelihoods
            add_expected_calls(
                likelihoods, located.counts, shares, located.offsets, located.codes, scratch, totals
            )
        return totals[1], totals[0]


class ReAtlas(LearningModel):
    name = "reatlas"
    gives_origins = True

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> _Block:
        first_code = np.uint32(2 * self.slots.offsets[first_region])
        located = (self.slots.locate(fragments, self.min_cpgs) for fragments in samples)
        return _Block(
            [replace(rows, codes=rows.codes - first_code) for rows in located],
            self.prior(first_region, stop_region),
        )

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        return 28 * rows + 4 * sites + 4 * self.rates[self.sites_of(first_region, stop_region)].nbytes


MODELS = (ReAtlas,)
