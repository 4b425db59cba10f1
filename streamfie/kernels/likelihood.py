"""Pattern likelihoods and the E-step. Matrices are (rows, cell types), and may be padded."""

from typing import NamedTuple

import numpy as np

from streamfie.core.fragments import METHYLATED, MISSING, FragmentArrays
from streamfie.kernels import kernel, vector_kernel

# No likelihood is ever 0, so no proportions make a fragment impossible.
LEAST_LIKELIHOOD = 1e-30
# So many calls at the least rate, times this least value, still fit a double.
CALLS_BETWEEN_RESCALINGS = 16
LEAST_RESCALED = 1e-140


class Located(NamedTuple):
    """The rows that have enough calls on an atlas's loci. A call's code is 2 × locus + methylated."""

    rows: np.ndarray  # their numbers in the batch
    regions: np.ndarray
    counts: np.ndarray
    offsets: np.ndarray
    codes: np.ndarray


@kernel
def locate_calls(
    fragments: FragmentArrays,
    locus_offsets: np.ndarray,
    locus_sites: np.ndarray,
    is_summed: bool,
    min_cpgs: int,
    out: Located,
) -> int:
    """Returns the number of rows kept.

    Region r has the sorted loci from locus_offsets[r] to locus_offsets[r + 1]; if summed, one takes every call.
    Unsigned indices and sums of flags keep branches out of the inner loop.
    """
    regions, offsets, sites, calls, counts, _ = fragments
    kept = 0
    filled = 0
    for row in range(len(regions)):
        locus = locus_offsets[regions[row]]
        stop = locus_offsets[regions[row] + 1]
        if counts[row] == 0 or locus == stop:
            continue
        first_site = sites[offsets[row]]
        size = stop - locus
        while size > 1:
            half = size >> 1
            locus += half * (locus_sites[np.uint64(locus + half)] <= first_site)
            size -= half
        for call in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            while not is_summed and locus < stop - 1 and locus_sites[np.uint64(locus)] < sites[call]:
                locus += 1
            is_on_locus = locus_sites[np.uint64(locus)] == sites[call]
            out.codes[np.uint64(filled)] = 2 * locus + (calls[call] == METHYLATED)
            filled += (calls[call] != MISSING) & (is_summed | is_on_locus)
            locus += (not is_summed) & (locus < stop - 1) & is_on_locus
        if filled - out.offsets[kept] < min_cpgs:
            filled = out.offsets[kept]
            continue
        out.rows[kept] = row
        out.regions[kept] = regions[row]
        out.counts[kept] = counts[row]
        kept += 1
        out.offsets[kept] = filled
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
def multiply_rates(codes: np.ndarray, rates: np.ndarray, first_locus: int, product: np.ndarray) -> float:
    """The chance of one row's calls at each column's rates, which begin at a locus.

    Returns the log of what it was divided by.
    """
    log_scale = 0.0
    for column in range(len(product)):
        product[column] = 1.0
    for number in range(len(codes)):
        rate = rates[np.uint64((codes[number] >> 1) - first_locus)]
        is_methylated = np.int64(codes[number] & 1)
        offset = np.float64(1 - is_methylated)
        sign = np.float64(2 * is_methylated - 1)
        for column in range(len(product)):
            product[column] *= offset + sign * rate[column]
        if (number + 1) % CALLS_BETWEEN_RESCALINGS == 0:
            log_scale += np.log(store_scaled(product, product, LEAST_RESCALED))
    return log_scale


@vector_kernel
def multiply_calls(
    located: Located, rates: np.ndarray, product: np.ndarray, out: np.ndarray, scales: np.ndarray
) -> float:
    """Multiply the chances of each row's calls, at `rates` by locus, and scale the result to sum to 1.

    The divisors go to `scales`. Long rows are also rescaled on the way, and the count-weighted log of
    those further divisors is returned.
    """
    log_scale = 0.0
    for row in range(len(out)):
        codes = located.codes[located.offsets[row] : located.offsets[row + 1]]
        log_scale += located.counts[row] * multiply_rates(codes, rates, 0, product)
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
            weight = weights[regions[row], state]
            chance = states[row, state]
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
        likelihood = likelihoods[row]
        weight = counts[row] / evidence[row]
        for column in range(len(gradient)):
            gradient[column] += weight * likelihood[column]
    for row in range(len(scores)):
        root = np.sqrt(np.float32(counts[row]))
        likelihood = likelihoods[row]
        score = scores[row]
        scale = root / np.float32(evidence[row])
        for column in range(len(score)):
            score[column] = scale * np.float32(likelihood[column]) - root


@vector_kernel
def e_step_at_rates(
    located: Located,
    rates: np.ndarray,
    proportions: np.ndarray,
    product: np.ndarray,
    evidence: np.ndarray,
    gradient: np.ndarray,
    scores: np.ndarray,
) -> float:
    """`multiply_calls` and `e_step` in one pass, for rates that change every round. Returns the first's log."""
    _, _, counts, offsets, codes = located
    log_scale = 0.0
    for row in range(len(counts)):
        log_scale += counts[row] * multiply_rates(codes[offsets[row] : offsets[row + 1]], rates, 0, product)
        evidence[row] = _evidence(product, proportions)
        inverse = 1.0 / evidence[row]
        weight = counts[row] * inverse
        for column in range(len(gradient)):
            gradient[column] += weight * product[column]
        if len(scores):
            root = np.sqrt(counts[row])
            score = scores[row]
            for column in range(len(score)):
                score[column] = root * inverse * product[column] - root
    return log_scale


@vector_kernel
def add_expected_calls(
    located: Located, rates: np.ndarray, proportions: np.ndarray, product: np.ndarray, out: np.ndarray
) -> None:
    """Add each row's fragments, split by posterior, to out[methylated, locus] for each of its calls.

    The posteriors still lack their factor of `proportions`.
    """
    _, _, counts, offsets, codes = located
    for row in range(len(counts)):
        own = codes[offsets[row] : offsets[row + 1]]
        multiply_rates(own, rates, 0, product)
        weight = counts[row] / _evidence(product, proportions)
        for code in own:
            total = out[code & 1, code >> 1]
            for column in range(len(product)):
                total[column] += weight * product[column]


@kernel
def add_calls(located: Located, first_code: int, totals: np.ndarray) -> None:
    _, _, counts, offsets, codes = located
    for row in range(len(counts)):
        for call in range(offsets[row], offsets[row + 1]):
            totals[codes[call] - first_code] += counts[row]
