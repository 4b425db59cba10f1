"""Loops over methylation rates and their counts. Arrays are flat unless a docstring says otherwise."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from streamfie.kernels import vector_kernel

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@intrinsic
def _reinterpret(_context: Any, value: Any) -> Any:
    """A float's bits as an integer, or the reverse."""
    result = types.int64 if value == types.float64 else types.float64

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), generate


@vector_kernel
def _log(x: float) -> float:
    """log x for a normal, positive x, in steps that vectorise, as a call to the C library's does not.

    With np.log, a cohort's `celfie` or joint fit takes about 1.5 times as long.
    """
    bits: int = _reinterpret(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = _reinterpret(bits - (exponent << 52))
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    tail = 1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19))))
    return np.int32(exponent) * 0.6931471805599453 + 2 * s * (
        1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * tail))))
    )


@vector_kernel
def weighted_logs(weights: np.ndarray, values: np.ndarray) -> float:
    total = 0.0
    for i in range(len(values)):
        total += weights[i] * _log(values[i])
    return total


@vector_kernel
def binomial_logs(methylated: np.ndarray, unmethylated: np.ndarray, rates: np.ndarray) -> float:
    total = 0.0
    for i in range(len(rates)):
        total += methylated[i] * _log(rates[i]) + unmethylated[i] * _log(1 - rates[i])
    return total


@vector_kernel
def carry_on(present: np.ndarray, before: np.ndarray, momentum: float, out: np.ndarray) -> None:
    """Extend the last change, but at most halfway to 0 or 1."""
    for i in range(len(out)):
        rate = present[i]
        ahead = rate + momentum * (rate - before[i])
        ahead = ahead if ahead > rate / 2 else rate / 2
        out[i] = ahead if ahead < (1 + rate) / 2 else (1 + rate) / 2


@vector_kernel
def update_rates(
    methylated: np.ndarray,
    unmethylated: np.ndarray,
    atlas_methylated: np.ndarray,
    atlas_unmethylated: np.ndarray,
    rates: np.ndarray,
    edge: float,
) -> None:
    """The M-step, in place: expected counts become the new rates and their depths."""
    for i in range(len(rates)):
        above = methylated[i] + atlas_methylated[i]
        depth = above + unmethylated[i] + atlas_unmethylated[i]
        rate = above / depth if depth > 0 else rates[i]
        rate = rate if rate > edge else edge
        methylated[i] = rate if rate < 1 - edge else 1 - edge
        unmethylated[i] = depth


@vector_kernel
def count_ratios(
    methylated: np.ndarray, unmethylated: np.ndarray, rate: np.ndarray, high: np.ndarray, low: np.ndarray
) -> None:
    """The E-step of the count models: each count over its evidence, given the mixture's rates."""
    for i in range(len(rate)):
        high[i] = methylated[i] / rate[i]
        low[i] = unmethylated[i] / (1 - rate[i])


@vector_kernel
def count_scores(
    high: np.ndarray, low: np.ndarray, rate: np.ndarray, rates: np.ndarray, scores: np.ndarray
) -> None:
    """One sample's centred scores from the (sites, cell types) rates: their cross product is the curvature."""
    for site in range(len(rate)):
        root = np.sqrt(high[site] / rate[site] + low[site] / (1 - rate[site]))
        own = rates[site]
        score = scores[site]
        for column in range(len(own)):
            score[column] = root * (own[column] - rate[site])
