"""What every format's parsing kernel is given.

A parser fills one row of `out` for each record. It returns (0, 0), or the number of a fault and its record.
"""

from typing import NamedTuple

import numpy as np

from streamfie.kernels import kernel
from streamfie.kernels.text import DOT, hash_bytes


class Batch(NamedTuple):
    data: np.ndarray
    rows: np.ndarray  # (records, 4): where each begins and ends in `data`, its contig, and its line
    fields: np.ndarray  # scratch for `split_fields`
    drop_reasons: np.ndarray  # for the parser to set; 0 keeps the record


@kernel
def mate_key(text: np.ndarray, at: int, stop: int, is_second: bool) -> np.uint64:
    """What joins a mate to its partner; 0 if the name is only a placeholder."""
    if stop - at == 0 or (stop - at == 1 and text[at] in (DOT, ord("*"))):
        return np.uint64(0)
    return hash_bytes(text, at, stop) << np.uint64(2) | np.uint64(2 + is_second)
