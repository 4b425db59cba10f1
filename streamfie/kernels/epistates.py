"""Estimate each marker's two methylation states, and how often each cell type is in the high one."""

import numpy as np

from streamfie.kernels import kernel
from streamfie.kernels.likelihood import Located

PSEUDOCOUNT = 1.0
MOST_UPDATES = 300
SMALL_STEP = 1e-5
MOST_STEPS = 40


@kernel
def _high_posterior(codes: np.ndarray, thetas: np.ndarray, share: float) -> float:
    high = share
    low = 1 - share
    for code in codes:
        theta = thetas[code >> 1]
        high *= theta[0] if code & 1 else 1 - theta[0]
        low *= theta[1] if code & 1 else 1 - theta[1]
        if high + low < 1e-200:
            high = high * 1e200
            low = low * 1e200
    return high / (high + low)


@kernel
def fit_states(
    located: Located,
    first_rows: np.ndarray,
    first_loci: np.ndarray,
    totals: np.ndarray,
    thetas: np.ndarray,
    shares: np.ndarray,
) -> None:
    """A two-component mixture for each region, by EM. thetas: (loci, 2), high first. totals: (2 × loci, 2) scratch."""
    _, _, counts, offsets, codes = located
    for region in range(len(shares)):
        loci = range(first_loci[region], first_loci[region + 1])
        for locus in loci:
            thetas[locus, 0] = 0.9
            thetas[locus, 1] = 0.1
        share = 0.5
        for _ in range(MOST_UPDATES):
            for code in range(2 * first_loci[region], 2 * first_loci[region + 1]):
                totals[code, 0] = totals[code, 1] = PSEUDOCOUNT
            in_high = PSEUDOCOUNT
            fragments = 2 * PSEUDOCOUNT
            for row in range(first_rows[region], first_rows[region + 1]):
                own = codes[offsets[row] : offsets[row + 1]]
                high = counts[row] * _high_posterior(own, thetas, share)
                in_high += high
                fragments += counts[row]
                for code in own:
                    totals[code, 0] += high
                    totals[code, 1] += counts[row] - high
            step = abs(in_high / fragments - share)
            share = in_high / fragments
            for locus in loci:
                for state in range(2):
                    theta = totals[2 * locus + 1, state] / (
                        totals[2 * locus, state] + totals[2 * locus + 1, state]
                    )
                    step = max(step, abs(theta - thetas[locus, state]))
                    thetas[locus, state] = theta
            if step < SMALL_STEP:
                break
        difference = 0.0
        for locus in loci:
            difference += thetas[locus, 0] - thetas[locus, 1]
        if difference < 0:
            share = 1 - share
            for locus in loci:
                thetas[locus, 0], thetas[locus, 1] = thetas[locus, 1], thetas[locus, 0]
        shares[region] = share


@kernel
def best_lambdas(first_rows: np.ndarray, highs: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    """For each region, the λ that maximises Σ count · log(λ·h + (1 − λ)(1 − h)); NaN without rows.

    Newton steps on a concave function, kept inside a shrinking bracket.
    """
    for region in range(len(out)):
        low = 0.0
        high = 1.0
        best = 0.5
        for _ in range(MOST_STEPS):
            slope = curvature = 0.0
            for row in range(first_rows[region], first_rows[region + 1]):
                score = (2 * highs[row] - 1) / (best * highs[row] + (1 - best) * (1 - highs[row]))
                slope += counts[row] * score
                curvature += counts[row] * score * score
            if curvature == 0:
                break
            low, high = (best, high) if slope > 0 else (low, best)
            ahead = best + slope / curvature
            if not low <= ahead <= high:
                ahead = best + 0.9 * ((high if slope > 0 else low) - best)
            step = abs(ahead - best)
            best = ahead
            if step < SMALL_STEP / 10:
                break
        out[region] = best if first_rows[region + 1] > first_rows[region] else np.nan
