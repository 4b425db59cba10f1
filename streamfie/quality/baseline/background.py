"""What healthy controls show at each marker, and how they vary there."""

from dataclasses import dataclass

import numpy as np

from streamfie.models.simplex import non_negative

# A control counts as half a person at this many observations of a marker, so that deep ones do not drown the rest.
HALF_WEIGHT_OBSERVATIONS = 100
# Added to p(1 − p): few controls cannot show how exact a marker near 0 or 1 is.
VARIANCE_FLOOR = 0.01
# A marker's own scatter is pulled towards the usual by this many controls' worth.
PRIOR_CONTROLS = 4
# A marker needs this many controls to show any scatter.
LEAST_CONTROLS_SEEN = 2
# So that controls which happen to agree do not make a marker exact at every depth.
LEAST_SAMPLING_FACTOR = 0.1


@dataclass(frozen=True)
class Observed:
    """One sample, at each of the store's regions."""

    rates: np.ndarray
    observations: np.ndarray  # fragments for reads, and calls for counts; 0 where it has none


@dataclass(frozen=True)
class Totals:
    """Sums over controls, by region, of their weights w, rates y and observations n. They add and subtract."""

    controls: np.ndarray
    observations: np.ndarray
    w: np.ndarray
    wy: np.ndarray
    wyy: np.ndarray
    ww: np.ndarray
    w_over_n: np.ndarray
    ww_over_n: np.ndarray

    @staticmethod
    def of(control: Observed) -> "Totals":
        n = control.observations
        y = control.rates
        is_seen = n > 0
        w_over_n = is_seen / (n + HALF_WEIGHT_OBSERVATIONS)
        w = n * w_over_n
        return Totals(is_seen.astype(float), n, w, w * y, w * y**2, w**2, w_over_n, w * w_over_n)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(np.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: "Totals") -> "Totals":
        return Totals(*map(np.subtract, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Background:
    """A new healthy sample's rate lies around `rates`, with the variance sampling / observations + lasting."""

    regions: np.ndarray  # those that enough controls cover
    rates: np.ndarray
    sampling: np.ndarray
    lasting: np.ndarray  # from differences between people, and from the error of `rates`

    @staticmethod
    def of(everywhere: Totals) -> "Background":
        regions = np.flatnonzero(everywhere.controls >= LEAST_CONTROLS_SEEN)
        totals = Totals(*(values[regions] for values in vars(everywhere).values()))
        rates = totals.wy / totals.w
        smoothed = np.clip((rates * totals.observations + 0.5) / (totals.observations + 1), 0, 1)
        binomial = smoothed * (1 - smoothed) + VARIANCE_FLOOR
        scatter = np.maximum(totals.wyy - totals.w * rates**2, 0) / binomial
        # What one unit of sampling variance, and one of variance between people, would add to that scatter.
        parts = np.column_stack(
            [totals.w_over_n - totals.ww_over_n / totals.w, totals.w - totals.ww / totals.w]
        )
        factors = _usual_factors(scatter, parts)
        freedom = totals.controls - 1
        oddness = (freedom * scatter / (parts @ factors) + PRIOR_CONTROLS) / (freedom + PRIOR_CONTROLS)
        sampling, between = np.outer(factors, binomial * oddness)
        error_of_rates = (sampling * totals.ww_over_n + between * totals.ww) / totals.w**2
        return Background(regions, rates, sampling, between + error_of_rates)


def _usual_factors(scatter: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """The sizes of the two parts that best give all the markers' scatter. Each marker counts by its relative error."""
    factors = np.array([1.0, 0.01])
    for _ in range(3):
        expected = parts @ factors
        relative = parts / expected[:, None]
        gram = relative.T @ relative
        gram += 1e-6 * np.diag(gram.diagonal() + 1)  # at equal depths, the parts cannot be told apart
        (found,) = non_negative(gram[None], (scatter / expected @ relative)[None])
        factors = np.maximum(found, [LEAST_SAMPLING_FACTOR, 0])
    return factors
