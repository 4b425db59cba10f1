"""A detection limit as it is measured: from how often each of some known shares was found."""

import numpy as np


def limit_of(shares: np.ndarray, found: np.ndarray, power: float) -> float:
    """The share from which on `power` of the samples are found, on a log scale between the rising `shares`.

    It is the least share if even that is found so often, and infinite if the greatest is not.
    """
    missed = np.flatnonzero(found < power)
    if not len(missed):
        return float(shares[0])
    last = missed[-1]
    if last == len(shares) - 1:
        return np.inf
    return float(np.exp(np.interp(power, found[last : last + 2], np.log(shares[last : last + 2]))))
