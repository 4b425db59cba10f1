"""ReAtlas: CelFiE-ISH, with the atlas's rates re-estimated from the reads."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.ragged import count_runs
from streamfie.kernels.likelihood import add_expected_calls, e_step_at_rates
from streamfie.models.base import Statistics, padded, stacked
from streamfie.models.celfie_ish import CELFIE_ISH_PAPER
from streamfie.models.learning import LearningBlock, LearningModel, Prior
from streamfie.models.loci import Located
from streamfie.models.patterns import EStep, Patterns, with_zeros


@dataclass(frozen=True)
class _Block(LearningBlock):
    samples: list[Located]
    prior: Prior

    def statistics(self, proportions: np.ndarray, rates: np.ndarray | None, curvature: bool) -> Statistics:
        assert rates is not None
        wide = padded(rates)
        each = [
            _statistics(located, wide, shares, curvature)
            for located, shares in zip(self.samples, proportions, strict=True)
        ]
        return replace(stacked(each), log_prior=self.prior.log_likelihood(rates))

    def expected_calls(self, proportions: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wide = padded(rates)
        totals = np.zeros((2, *rates.shape))
        for located, shares in zip(self.samples, proportions, strict=True):
            own = np.zeros((2, *wide.shape))
            add_expected_calls(located, wide, with_zeros(shares, wide.shape[1]), np.empty(wide.shape[1]), own)
            totals += own[:, :, : len(shares)] * shares
        return totals[1], totals[0]


def _statistics(located: Located, rates: np.ndarray, shares: np.ndarray, curvature: bool) -> Statistics:
    """In double precision, since rounding that changed with the rates would hide small gains."""
    sums = EStep.blank(len(located.counts), rates.shape[1], curvature)
    log_scale = e_step_at_rates(
        located, rates, with_zeros(shares, rates.shape[1]), np.empty(rates.shape[1]), *sums
    )
    return sums.statistics(located.counts, count_runs(located.regions), len(shares), log_scale, curvature)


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
