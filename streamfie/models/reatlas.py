"""ReAtlas: CelFiE-ISH, with the atlas's rates re-estimated from the reads."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.kernels.likelihood import add_expected_calls
from streamfie.models.base import Statistics, stacked
from streamfie.models.celfie_ish import CELFIE_ISH_PAPER
from streamfie.models.learning import LearningBlock, LearningModel, Prior
from streamfie.models.loci import Located
from streamfie.models.patterns import Patterns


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

    def expected_calls(self, proportions: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals = np.zeros((2, *rates.shape))
        scratch = np.empty(rates.shape[1])
        for located, shares in zip(self.samples, proportions, strict=True):
            likelihoods = Patterns.independent(located, rates, np.float64).likelihoods
            add_expected_calls(located, likelihoods, shares, scratch, totals)
        return totals[1], totals[0]


class ReAtlas(LearningModel):
    name = "reatlas"
    method = "is CelFiE-ISH with the atlas re-estimated from the reads"
    citation = CELFIE_ISH_PAPER
    gives_origins = True

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> LearningBlock:
        own = self.sites_of(first_region, stop_region)
        located = [self.loci.locate(rows, self.min_cpgs) for rows in samples]
        is_seen = np.bincount((located[0].codes >> 1) - own.start, minlength=own.stop - own.start) > 0
        prior, kept = self.prior(first_region, stop_region, is_seen)
        codes = (np.cumsum(np.repeat(kept, 2)) - 1).astype(np.uint32)  # from the model's to the block's
        for number, rows in enumerate(located):
            located[number] = rows._replace(codes=codes[rows.codes - 2 * own.start])
        return _Block(located, prior)

    def origins(self, rows: Fragments, proportions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At the atlas's own rates."""
        patterns = Patterns.independent(self.loci.locate(rows, self.min_cpgs), self.rates, np.float64)
        return patterns.rows, patterns.posteriors(proportions)


MODELS = (ReAtlas,)
