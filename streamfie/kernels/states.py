"""Fragments as draws from a few states, each of which leaves calls unmethylated at its own rate."""

from typing import NamedTuple

import numpy as np

from streamfie.kernels import kernel, vector_kernel
from streamfie.kernels.likelihood import LEAST_LIKELIHOOD, Located, multiply_rates, store_scaled


class MergedRows(NamedTuple):
    places: np.ndarray  # for each located row, the merged row that stands for it
    rows: np.ndarray  # for each merged row, the first located row that it stands for
    unmethylated: np.ndarray
    counts: np.ndarray


class StateTables(NamedTuple):
    weights: np.ndarray  # (regions, states, columns)
    is_even: np.ndarray  # the regions where no column has any unevenness
    unevenness: np.ndarray  # (regions, columns): the weight of the rates by CpG, against the states
    cpg_rates: np.ndarray  # (loci, columns), of only the other regions
    loci_left_out: np.ndarray  # of `cpg_rates`, before each region


@kernel
def merge_alike(located: Located, is_even: np.ndarray, last_seen: np.ndarray, out: MergedRows) -> int:
    """Merge a region's rows that have as many calls, and as many unmethylated, if the region `is_even`.

    last_seen: (calls, unmethylated) scratch, filled with -1; longer rows stay apart. Returns how many are left.
    """
    _, regions, counts, offsets, codes = located
    merged = 0
    for row in range(len(counts)):
        calls = offsets[row + 1] - offsets[row]
        unmethylated = calls
        for call in range(offsets[row], offsets[row + 1]):
            unmethylated -= np.int64(codes[call] & 1)
        place = merged
        if is_even[regions[row]] and calls < len(last_seen):
            earlier = last_seen[calls, unmethylated]
            if earlier >= 0 and regions[out.rows[earlier]] == regions[row]:
                place = earlier
            last_seen[calls, unmethylated] = place
        if place == merged:
            out.rows[place] = row
            out.unmethylated[place] = unmethylated
            out.counts[place] = 0.0
            merged += 1
        out.counts[place] += counts[row]
        out.places[row] = place
    return merged


@vector_kernel
def state_likelihoods(
    located: Located,
    rows: np.ndarray,
    chances: np.ndarray,
    tables: StateTables,
    scratch: np.ndarray,
    out: np.ndarray,
    log_scales: np.ndarray,
) -> None:
    """Likelihoods of the chosen `rows`, each scaled to sum to 1.

    chances: (chosen rows, states), divided on entry by exp(log_scales), which is updated.
    """
    _, regions, _, offsets, codes = located
    weights, is_even, unevenness, rates, loci_left_out = tables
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
            own_scale = multiply_rates(
                codes[offsets[row] : offsets[row + 1]], rates, loci_left_out[region], own
            )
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
