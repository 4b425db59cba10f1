"""Fragments as draws from a few states, each of which leaves calls unmethylated at its own rate."""

import numpy as np

from streamfie.kernels import kernel, vector_kernel
from streamfie.kernels.likelihood import CALLS_BETWEEN_RESCALINGS, LEAST_LIKELIHOOD, store_scaled


@kernel
def merge_alike(
    regions: np.ndarray,
    offsets: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    is_even: np.ndarray,
    last_seen: np.ndarray,
    places: np.ndarray,
    out_rows: np.ndarray,
    out_unmethylated: np.ndarray,
    out_counts: np.ndarray,
) -> int:
    """Merge a region's rows that have as many calls, and as many unmethylated, if the region `is_even`.

    Each merged row is represented by its first. last_seen: (calls, unmethylated) scratch, filled with -1;
    longer rows stay apart. Returns the number of merged rows.
    """
    merged = 0
    for row in range(len(counts)):
        calls = offsets[row + 1] - offsets[row]
        unmethylated = calls
        for call in range(offsets[row], offsets[row + 1]):
            unmethylated -= np.int64(codes[call] & 1)
        place = merged
        if is_even[regions[row]] and calls < len(last_seen):
            earlier = last_seen[calls, unmethylated]
            if earlier >= 0 and regions[out_rows[earlier]] == regions[row]:
                place = earlier
            last_seen[calls, unmethylated] = place
        if place == merged:
            out_rows[place] = row
            out_unmethylated[place] = unmethylated
            out_counts[place] = 0.0
            merged += 1
        out_counts[place] += counts[row]
        places[row] = place
    return merged


@vector_kernel
def _multiply_own_rates(codes: np.ndarray, rates: np.ndarray, product: np.ndarray) -> float:
    """The chance of these calls at each column's own rates. Returns the log of what it was divided by."""
    log_scale = 0.0
    for column in range(len(product)):
        product[column] = 1.0
    for number in range(len(codes)):
        rate = rates[codes[number] >> 1]
        is_methylated = np.int64(codes[number] & 1)
        offset = np.float64(1 - is_methylated)
        sign = np.float64(2 * is_methylated - 1)
        for column in range(len(product)):
            product[column] *= offset + sign * rate[column]
        if (number + 1) % CALLS_BETWEEN_RESCALINGS == 0:
            log_scale += np.log(store_scaled(product, product, 1e-140))
    return log_scale


@vector_kernel
def state_likelihoods(
    rows: np.ndarray,
    regions: np.ndarray,
    offsets: np.ndarray,
    codes: np.ndarray,
    chances: np.ndarray,
    weights: np.ndarray,
    is_even: np.ndarray,
    unevenness: np.ndarray,
    rates: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
    log_scales: np.ndarray,
) -> None:
    """Likelihoods of the chosen `rows`, each scaled to sum to 1.

    chances: (chosen rows, states), divided on entry by exp(log_scales), which is updated.
    weights: (regions, states, columns). unevenness: (regions, columns), the weight of the `rates` by slot.
    """
    mixed = scratch[0]
    own = scratch[1]
    for number in range(len(rows)):
        row = rows[number]
        region = regions[row]
        for column in range(len(mixed)):
            mixed[column] = 0.0
        for state in range(weights.shape[1]):
            weight = weights[region, state]
            chance = chances[number, state]
            for column in range(len(mixed)):
                mixed[column] += chance * weight[column]
        if not is_even[region]:
            own_scale = _multiply_own_rates(codes[offsets[row] : offsets[row + 1]], rates, own)
            common_scale = max(own_scale, log_scales[number])
            by_state = np.exp(log_scales[number] - common_scale)
            by_cpg = np.exp(own_scale - common_scale)
            share = unevenness[region]
            for column in range(len(mixed)):
                mixed[column] *= (1 - share[column]) * by_state
                mixed[column] += share[column] * by_cpg * own[column]
            log_scales[number] = common_scale
        log_scales[number] += np.log(store_scaled(mixed, out[number], LEAST_LIKELIHOOD))


@vector_kernel
def count_states(
    first_rows: np.ndarray,
    chances: np.ndarray,
    counts: np.ndarray,
    prior: np.ndarray,
    updates: int,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each region, how many of its fragments are in each state, by EM.

    prior: (regions, states), in fragments. weights: (states,) scratch.
    """
    for region in range(len(out)):
        found = out[region]
        for state in range(len(weights)):
            found[state] = 0.0
        for _ in range(updates):
            for state in range(len(weights)):
                weights[state] = found[state] + prior[region, state]
                found[state] = 0.0
            for row in range(first_rows[region], first_rows[region + 1]):
                evidence = 0.0
                for state in range(len(weights)):
                    evidence += weights[state] * chances[row, state]
                for state in range(len(weights)):
                    found[state] += counts[row] / evidence * weights[state] * chances[row, state]
