"""What a sample shows at each marker, beside what mixtures of the cell types would."""

from dataclasses import dataclass, replace

import numpy as np

from streamfie.atlas.rates import CLEAR_DIFFERENCE, typical_of
from streamfie.models.base import as_converted
from streamfie.models.profiles import is_unlike_every_type
from streamfie.models.simplex import Mixture, best_mixture
from streamfie.quality.expectations import Expectations
from streamfie.quality.marker_sums import MarkerSums

# Fewer markers than this cannot show how well the atlas fits. Nor can fewer than two for each cell type.
LEAST_MARKERS = 20
LEAST_MARKERS_PER_TYPE = 2
# Past this depth, a marker says no more about misfit; and past the second, no more about the mixture.
SATURATING_FRAGMENTS = 30
MOST_FRAGMENTS_WEIGHED = 100
# A missing type is believed at this many standard errors, which fewer than 1% of sound samples reach.
LEAST_Z_OF_MISSING = 2.5
Z_OF_FOLLOWING = 5


@dataclass(frozen=True)
class Markers:
    """What a sample shows at the markers that it covers."""

    regions: np.ndarray
    fragments: np.ndarray
    observed: np.ndarray  # on the scale of the atlas's rates
    # Its sampling variance; NaN with one fragment. Counts hide their fragments, so they have only bounds.
    least_noise: np.ndarray
    noise: np.ndarray
    rates: np.ndarray  # (markers, cell types)

    @staticmethod
    def of(sums: MarkerSums, expected: Expectations, are_reads: bool) -> "Markers":
        calls = np.maximum(sums.calls, 1e-9)
        observed = sums.methylated / calls
        if are_reads:
            fragments = sums.fragments
            scatter = (
                sums.methylated_squared - 2 * observed * sums.products + observed**2 * sums.calls_squared
            )
            least_noise = noise = np.maximum(scatter, 0) / calls**2 * fragments / _less_one(fragments)
        else:
            fragments = sums.fragments / np.maximum(sums.cpgs, 1)  # if all of a marker's CpGs share them
            least_noise = observed * (1 - observed) / _less_one(calls)
            noise = observed * (1 - observed) / _less_one(fragments)
        rates = expected.rates[sums.regions]
        seen = expected.used[sums.regions] & (sums.calls > 0) & ~np.isnan(rates[:, 0])
        return Markers(
            *(values[seen] for values in (sums.regions, fragments, observed, least_noise, noise, rates))
        )

    def as_converted(self, failure: float) -> "Markers":
        scale = (1 - failure) ** -2
        observed = as_converted(self.observed, failure)
        return replace(
            self, observed=observed, least_noise=scale * self.least_noise, noise=scale * self.noise
        )

    def excess_error(self, predicted: np.ndarray) -> tuple[float, float]:
        """The mean squared error beyond sampling, and its standard error."""
        known = ~np.isnan(self.noise)
        if known.sum() < LEAST_MARKERS:
            return 0.0, np.inf
        weights = np.minimum(self.fragments[known] - 1, SATURATING_FRAGMENTS)
        weights = weights / weights.sum()
        excess = ((self.observed - predicted) ** 2 - self.noise)[known]
        mean = float(weights @ excess)
        return mean, float(np.linalg.norm(weights * (excess - mean)))

    def relative_misfit(self, shares: np.ndarray) -> float:
        """The squared error that neither sampling nor the stand-ins explain, over the markers' squared contrast."""
        typical = typical_of(self.rates)
        weights = np.minimum(self.fragments, SATURATING_FRAGMENTS) * ~np.isnan(self.least_noise)
        design = np.column_stack([self.rates @ shares, typical, np.ones(len(typical))])
        weighted = design.T * weights
        residuals = self.observed - design @ np.linalg.lstsq(weighted @ design, weighted @ self.observed)[0]
        contrast = weights @ ((self.rates - typical[:, None]) ** 2).sum(axis=1)
        excess = weights * (residuals**2 - np.nan_to_num(self.least_noise))
        # Less its standard error, so that the noise of a shallow sample does not pass for misfit.
        return max(float(excess.sum() - np.linalg.norm(excess)), 0) / (contrast + 1e-12)

    @property
    def least_to_judge(self) -> int:
        return max(LEAST_MARKERS, LEAST_MARKERS_PER_TYPE * self.rates.shape[1])

    @property
    def are_enough(self) -> bool:
        return len(self.regions) >= self.least_to_judge

    def best_mixture(self, columns: np.ndarray, is_used: np.ndarray | bool = True) -> Mixture:
        return best_mixture(
            columns, self.observed, np.minimum(self.fragments, MOST_FRAGMENTS_WEIGHED) * is_used
        )

    def follow_the_atlas(self) -> bool:
        """Whether some mixture explains the differences between the markers better than chance would."""
        if not self.are_enough:
            return False
        extremes = np.tile([0.0, 1.0], (len(self.observed), 1))  # their mixtures are the constants
        constant = self.best_mixture(extremes).error
        mixture = self.best_mixture(np.column_stack([self.rates, extremes])).error
        # By chance, this is at most χ² with a degree of freedom for each cell type.
        gain = len(self.observed) * (constant**2 - mixture**2) / max(mixture**2, 1e-12)
        n_types = self.rates.shape[1]
        return bool(gain > n_types + Z_OF_FOLLOWING * np.sqrt(2 * n_types))

    def missing_share(self) -> float:
        """The share of a cell type that the atlas lacks, or 0 if the markers do not clearly show one."""
        # Such a type looks, at each marker, like the types that the marker is not for.
        typical = typical_of(self.rates) if self.rates.shape[1] > 2 else self.rates.max(axis=1)
        # Its own markers, where no known type stands out, would hide that.
        is_for_known = abs(self.rates - typical[:, None]).max(axis=1) >= CLEAR_DIFFERENCE
        if is_for_known.sum() < self.least_to_judge or not is_unlike_every_type(typical, self.rates):
            return 0.0
        mixture = self.best_mixture(np.column_stack([self.rates, typical]), is_for_known)
        share = float(mixture.shares[-1])
        return share if share > LEAST_Z_OF_MISSING * np.sqrt(mixture.variances[-1]) else 0.0


def _less_one(counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 1, counts - 1, np.nan)
