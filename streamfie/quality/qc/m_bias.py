"""M-bias: methylation that depends on the place in the read, as end repair and random priming cause."""

import numpy as np

from streamfie.core.qc import Qc

# A stretch is biased if it is this far from the middle of the reads, and by this many standard errors.
LEAST_BIAS = 0.05
LEAST_Z = 5
# The base after a biased stretch goes with it on much less evidence, since trimming one too many costs little.
Z_OF_NEXT_BASE = 2
# The innermost calls are taken to be sound.
MIDDLE_SHARE = 0.3
LEAST_CALLS = 200
LEAST_CALL_VARIANCE = 0.05
# In a marker. One read's calls are alike, so those in a stretch count as one.
BASES_PER_CPG = 20
ENDS = ("5'", "3'")


def needed_trims(qc: Qc) -> list[int]:
    """As --trim takes them, and never less than was trimmed."""
    table = np.array(qc.m_bias)
    return [_needed(table[end // 2], end % 2, trimmed) for end, trimmed in enumerate(qc.trims)]


def _needed(mate: np.ndarray, end: int, trimmed: int) -> int:
    """mate: (end, distance, the sums of `Qc.m_bias`)."""
    by_distance = mate.sum(axis=0)
    calls_further_in = np.cumsum(by_distance[::-1, 0])[::-1]
    if calls_further_in[0] < LEAST_CALLS:
        return trimmed
    middle = np.flatnonzero(calls_further_in >= MIDDLE_SHARE * calls_further_in[0])[-1]
    middle_calls, _, middle_excess, _ = by_distance[middle:].sum(axis=0)
    calls, _, excess, _ = mate[end, :middle].T
    excess = excess - calls * middle_excess / middle_calls
    call_variance = max(by_distance[:, 3].sum() / calls_further_in[0], LEAST_CALL_VARIANCE)
    needed = trimmed
    while needed < middle:
        # Of the stretches that begin at the first base still in use, the most clearly biased.
        n_calls = np.maximum(np.cumsum(calls[needed:]), 1)
        biases = np.cumsum(excess[needed:]) / n_calls
        calls_per_read = 1 + np.arange(len(n_calls)) / BASES_PER_CPG
        z = biases / np.sqrt(call_variance * calls_per_read * (1 / n_calls + 1 / middle_calls))
        last = int(np.argmax(abs(z) * (abs(biases) >= LEAST_BIAS)))
        is_next_base = needed > trimmed and abs(biases[0]) >= LEAST_BIAS and abs(z[0]) > Z_OF_NEXT_BASE
        if abs(biases[last]) >= LEAST_BIAS and abs(z[last]) > LEAST_Z:
            needed += last + 1
        elif is_next_base:
            needed += 1
        else:
            break
    return needed


def suggested_trim(qc: Qc) -> str | None:
    return ",".join(map(str, needed_trims(qc))) if qc.m_bias else None


def more_trims(qc: Qc | None) -> list[int]:
    """Empty if enough was trimmed."""
    return needed_trims(qc) if qc and flags(qc) else []


def common_trim(each: list[list[int]]) -> str | None:
    """One --trim that serves several samples. each: from `more_trims`."""
    needed = list(filter(None, each))
    return ",".join(map(str, np.max(needed, axis=0))) if needed and len(each) > 1 else None


def flags(qc: Qc) -> list[str]:
    needed = needed_trims(qc) if qc.m_bias else []
    ends = [
        f"{bases} bases at the {ENDS[end % 2]} end of read {end // 2 + 1}"
        for end, bases in enumerate(needed)
        if bases > qc.trims[end]
    ]
    if not ends:
        return []
    return [
        f"M-bias: methylation is off in {' and '.join(ends)}. Ingest again with --trim {suggested_trim(qc)}"
    ]
