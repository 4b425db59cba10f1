"""Estimate each marker's two methylation states, and how often each cell type is in the high one."""

import numpy as np

from streamfie.kernels import kernel

MOST_UPDATES = 300
SMALL_STEP = 1e-5
MOST_STEPS = 40


@kernel
def _high_posterior(codes: np.ndarray, thetas: np.ndarray, share: float) -> float:
    high, low = share, 1 - share
    for code in codes:
        theta = thetas[code >> 1]
        high *= theta[0] if code & 1 else 1 - theta[0]
        low *= theta[1] if code & 1 else 1 - theta[1]
        if high + low < 1e-200:
            high, low = high * 1e200, low * 1e200
    return high / (high + low)


@kernel
def fit_states(
    first_rows: np.ndarray,
    first_slots: np.ndarray,
    offsets: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    pseudocount: float,
    thetas: np.ndarray,
    shares: np.ndarray,
    totals: np.ndarray,
) -> None:
    """A two-component mixture for each region, by EM. thetas: (slots, 2), high first. totals: (2 × slots, 2) scratch."""
    for region in range(len(shares)):
        slots = range(first_slots[region], first_slots[region + 1])
        for slot in slots:
            thetas[slot, 0], thetas[slot, 1] = 0.9, 0.1
        share = 0.5
        for _ in range(MOST_UPDATES):
            for code in range(2 * first_slots[region], 2 * first_slots[region + 1]):
                totals[code, 0] = totals[code, 1] = pseudocount
            in_high, fragments = pseudocount, 2 * pseudocount
            for row in range(first_rows[region], first_rows[region + 1]):
                own = codes[offsets[row] : offsets[row + 1]]
                high = counts[row] * _high_posterior(own, thetas, share)
                in_high += high
                fragments += counts[row]
                for code in own:
                    totals[code, 0] += high
                    totals[code, 1] += counts[row] - high
            step, share = abs(in_high / fragments - share), in_high / fragments
            for slot in slots:
                for state in range(2):
                    theta = totals[2 * slot + 1, state] / (
                        totals[2 * slot, state] + totals[2 * slot + 1, state]
                    )
                    step = max(step, abs(theta - thetas[slot, state]))
                    thetas[slot, state] = theta
            if step < SMALL_STEP:
                break
        difference = 0.0
        for slot in slots:
            difference += thetas[slot, 0] - thetas[slot, 1]
        if difference < 0:
            share = 1 - share
            for slot in slots:
                thetas[slot, 0], thetas[slot, 1] = thetas[slot, 1], thetas[slot, 0]
        shares[region] = share


@kernel
def best_lambdas(first_rows: np.ndarray, highs: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    """For each region, the λ that maximises Σ count · log(λ·h + (1 − λ)(1 − h)); NaN without rows.

    Newton steps on a concave function, kept inside a shrinking bracket.
    """
    for region in range(len(out)):
        low, high, best = 0.0, 1.0, 0.5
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
            step, best = abs(ahead - best), ahead
            if step < SMALL_STEP / 10:
                break
        out[region] = best if first_rows[region + 1] > first_rows[region] else np.nan
