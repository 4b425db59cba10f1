"""Pattern likelihoods and the E-step. Matrices are (rows, cell types), and may be padded."""

import numpy as np

from streamfie.core.fragments import METHYLATED, MISSING
from streamfie.kernels import kernel, vector_kernel

# No likelihood is ever 0, so no proportions make a fragment impossible.
LEAST_LIKELIHOOD = 1e-30
CALLS_BETWEEN_RESCALINGS = 16


@kernel
def locate_calls(
    regions: np.ndarray,
    offsets: np.ndarray,
    sites: np.ndarray,
    calls: np.ndarray,
    counts: np.ndarray,
    slot_offsets: np.ndarray,
    slot_sites: np.ndarray,
    is_summed: bool,
    min_cpgs: int,
    out_rows: np.ndarray,
    out_offsets: np.ndarray,
    out_codes: np.ndarray,
) -> int:
    """Turn calls into codes, 2 × slot + methylated, for the rows with enough of them. Returns the rows kept.

    Region r has the sorted slots from slot_offsets[r] to slot_offsets[r + 1]; if summed, one takes every call.
    """
    kept = filled = 0
    for row in range(len(regions)):
        slot, stop = slot_offsets[regions[row]], slot_offsets[regions[row] + 1]
        if counts[row] == 0 or slot == stop:
            continue
        size, first_site = stop - slot, sites[offsets[row]]
        while size > 1:
            half = size >> 1
            slot += half * (slot_sites[np.uint64(slot + half)] <= first_site)
            size -= half
        for call in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            while not is_summed and slot < stop - 1 and slot_sites[np.uint64(slot)] < sites[call]:
                slot += 1
            out_codes[np.uint64(filled)] = 2 * slot + (calls[call] == METHYLATED)
            filled += (calls[call] != MISSING) & (is_summed | (slot_sites[np.uint64(slot)] == sites[call]))
            slot += (not is_summed) & (slot < stop - 1) & (slot_sites[np.uint64(slot)] == sites[call])
        if filled - out_offsets[kept] < min_cpgs:
            filled = out_offsets[kept]
        else:
            out_rows[kept] = row
            kept += 1
            out_offsets[kept] = filled
    return kept


@vector_kernel
def store_scaled(product: np.ndarray, out: np.ndarray, least: float) -> float:
    total = 0.0
    for column in range(len(product)):
        total += product[column]
    inverse = 1.0 / total
    for column in range(len(product)):
        value = product[column] * inverse
        out[column] = value if value > least else least
    return total


@vector_kernel
def multiply_calls(
    offsets: np.ndarray,
    codes: np.ndarray,
    rates: np.ndarray,
    product: np.ndarray,
    out: np.ndarray,
    scales: np.ndarray,
) -> float:
    """Multiply the chances of each row's calls, at `rates` by slot, and scale the result to sum to 1.

    The divisors go to `scales`. Long rows are also rescaled on the way: on entry `scales` holds the
    counts, and the count-weighted log of those further divisors is returned.
    """
    log_scale = 0.0
    for row in range(len(out)):
        for column in range(len(product)):
            product[column] = 1.0
        for call in range(offsets[row], offsets[row + 1]):
            rate, is_methylated = rates[codes[call] >> 1], np.int64(codes[call] & 1)
            offset, sign = np.float64(1 - is_methylated), np.float64(2 * is_methylated - 1)
            for column in range(len(product)):
                product[column] *= offset + sign * rate[column]
            if (call + 1 - offsets[row]) % CALLS_BETWEEN_RESCALINGS == 0:
                log_scale += scales[row] * np.log(store_scaled(product, product, 1e-140))
        scales[row] = store_scaled(product, out[row], LEAST_LIKELIHOOD)
    return log_scale


@vector_kernel
def mix_states(
    states: np.ndarray,
    regions: np.ndarray,
    weights: np.ndarray,
    product: np.ndarray,
    out: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Likelihoods when cell types differ only in their weights (regions, states, cell types) on some states."""
    for row in range(len(out)):
        for column in range(len(product)):
            product[column] = 0.0
        for state in range(weights.shape[1]):
            weight, chance = weights[regions[row], state], states[row, state]
            for column in range(len(product)):
                product[column] += chance * weight[column]
        scales[row] = store_scaled(product, out[row], LEAST_LIKELIHOOD)


@vector_kernel
def _evidence(likelihood: np.ndarray, proportions: np.ndarray) -> float:
    total = 0.0
    for column in range(len(proportions)):
        total += likelihood[column] * proportions[column]
    return total


@vector_kernel
def e_step(
    likelihoods: np.ndarray,
    counts: np.ndarray,
    proportions: np.ndarray,
    evidence: np.ndarray,
    gradient: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write each row's evidence e = L·α, and add count × L / e to the gradient.

    If `scores` has rows, write √count × (L / e − 1) there: its cross product gives the curvature.
    """
    for row in range(len(counts)):
        evidence[row] = _evidence(likelihoods[row], proportions)
    for row in range(len(counts)):
        likelihood, weight = likelihoods[row], counts[row] / evidence[row]
        for column in range(len(gradient)):
            gradient[column] += weight * likelihood[column]
    for row in range(len(scores)):
        root = np.sqrt(np.float32(counts[row]))
        likelihood, score, scale = likelihoods[row], scores[row], root / np.float32(evidence[row])
        for column in range(len(score)):
            score[column] = scale * np.float32(likelihood[column]) - root


@vector_kernel
def add_expected_calls(
    likelihoods: np.ndarray,
    counts: np.ndarray,
    proportions: np.ndarray,
    offsets: np.ndarray,
    codes: np.ndarray,
    posterior: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each row's fragments, split by posterior, to out[methylated, slot] for each of its calls."""
    for row in range(len(counts)):
        likelihood = likelihoods[row]
        weight = counts[row] / _evidence(likelihood, proportions)
        for column in range(len(posterior)):
            posterior[column] = weight * likelihood[column] * proportions[column]
        for call in range(offsets[row], offsets[row + 1]):
            total = out[codes[call] & 1, codes[call] >> 1]
            for column in range(len(posterior)):
                total[column] += posterior[column]


@kernel
def add_calls(
    offsets: np.ndarray, codes: np.ndarray, counts: np.ndarray, first_code: int, totals: np.ndarray
) -> None:
    for row in range(len(counts)):
        for call in range(offsets[row], offsets[row + 1]):
            totals[codes[call] - first_code] += counts[row]
