"""Detection limits as they are measured: from whether each of many known shares was found.

The chance of being missed falls with the share as a Weibull curve does. The squared limit is a sum of four terms:
for the errors that all of a donor's markers share, for those of single markers, for sampling, and for the least number
of fragments that can count as a finding. So few mixtures are enough for a smooth curve over depth and markers.
"""

import numpy as np

POWER = 0.95
# For each term, the powers of (markers, depth) by which it falls.
TERMS = np.array([[0, 0], [1, 0], [1, 1], [2, 2]])
# The curve's shape is about this, give or take the second. One telling fragment would give 1, and a sharp threshold more.
USUAL_SLOPE = 2.5
SLOPE_SPREAD = 1.0
SLOPES = (0.5, 8)
LEAST_FALSE_RATE = 0.001
# The terms are all but free, around that of a limit of 1%.
USUAL_LOG_TERM = 2 * np.log(0.005)
TERM_SPREAD = 6.0


def measured_limits(
    shares: np.ndarray, is_found: np.ndarray, settings: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """(settings, cell types): the share that is found 19 times in 20. It is 1 if that is above all that were tried.

    shares and is_found are (mixtures, cell types), and `settings` has each mixture's number. scales: each setting's
    markers and depth. The limit is NaN for a type that no mixture holds.
    """
    falls = np.log(scales / scales[0]) @ TERMS.T
    limits = np.full((len(scales), shares.shape[1]), np.nan)
    for column in np.flatnonzero(shares.any(axis=0)):
        tried = shares[:, column] > 0
        false_rate = is_found[~tried, column].sum() / ((~tried).sum() + 1)
        by_chance = -np.log1p(-max(false_rate, LEAST_FALSE_RATE))
        curve, alone = (
            _of_one_type(
                np.log(shares[rows, column]), is_found[rows, column], settings[rows], falls, by_chance
            )
            for rows in (tried, tried & (settings == 0))
        )
        # The first setting has mixtures enough to speak for itself, so the curve is made to pass through it.
        found = curve * alone[0] / curve[0]
        limits[:, column] = np.where(found > shares[:, column].max(), 1, found)
    return limits


def _of_one_type(
    logs: np.ndarray, is_found: np.ndarray, settings: np.ndarray, falls: np.ndarray, by_chance: float
) -> np.ndarray:
    from scipy import optimize

    centres = np.array([USUAL_SLOPE, *[USUAL_LOG_TERM] * len(TERMS)])
    spreads = np.array([SLOPE_SPREAD, *[TERM_SPREAD] * len(TERMS)])

    def log_limits(point: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(point[1:] - falls, axis=1) / 2

    def cost(point: np.ndarray) -> float:
        hazards = by_chance - np.log(1 - POWER) * np.exp(point[0] * (logs - log_limits(point)[settings]))
        likelihood = np.where(is_found, np.log(-np.expm1(-hazards)), -hazards).sum()
        priors = (point - centres) / spreads
        return float(priors @ priors / 2 - likelihood)

    bounds = [SLOPES, *[(USUAL_LOG_TERM - 4 * TERM_SPREAD, 5)] * len(TERMS)]
    return np.exp(log_limits(optimize.minimize(cost, centres, method="L-BFGS-B", bounds=bounds).x))
