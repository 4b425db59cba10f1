"""Sums over the rows of each marker."""

import numpy as np

from streamfie.core.fragments import METHYLATED, MISSING, FragmentArrays
from streamfie.kernels import kernel, vector_kernel
from streamfie.kernels.text import first_above


@kernel
def count_methylated(offsets: np.ndarray, calls: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        methylated = 0
        for call in range(offsets[row], offsets[row + 1]):
            methylated += calls[call] == METHYLATED
        out[row] = methylated


@kernel
def add_calls_near(
    fragments: FragmentArrays, starts: np.ndarray, first_sites: np.ndarray, out: np.ndarray
) -> None:
    """Add calls to out[site, methylated]. Window i begins at the packed starts[i], and at row first_sites[i] of `out`."""
    contigs, offsets, sites, calls, counts, _ = fragments
    for row in range(len(counts)):
        if offsets[row] == offsets[row + 1]:
            continue
        contig = np.int64(contigs[row]) << 32
        window = first_above(starts, contig + sites[offsets[row + 1] - 1]) - 1
        for call in range(offsets[row], offsets[row + 1] if window >= 0 else 0):
            site = first_sites[window] + contig + sites[call] - starts[window]
            if first_sites[window] <= site < first_sites[window + 1] and calls[call] != MISSING:
                out[site, np.int64(calls[call] == METHYLATED)] += counts[row]


@kernel
def add_moments(
    markers: np.ndarray, counts: np.ndarray, calls: np.ndarray, methylated: np.ndarray, out: np.ndarray
) -> None:
    """out: (markers, 7), the fields of `MarkerSums` that follow the regions."""
    for row in range(len(counts)):
        sums = out[markers[row]]
        sums[0] += calls[row] * (counts[row] == 0)
        sums[1] += counts[row] * (calls[row] > 0)
        sums[2] += counts[row] * calls[row]
        sums[3] += counts[row] * methylated[row]
        sums[4] += counts[row] * calls[row] * calls[row]
        sums[5] += counts[row] * calls[row] * methylated[row]
        sums[6] += counts[row] * methylated[row] * methylated[row]


@vector_kernel
def add_influence(
    regions: np.ndarray, counts: np.ndarray, pulls: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> None:
    """pulls: (rows, estimates), how far one fragment of each row moves each estimate.

    out: (6, estimates), the fields of `Influence`. scratch: (2, estimates), filled with 0.
    """
    total = scratch[0]
    squares = scratch[1]
    raising = out[4]
    lowering = out[5]
    for row in range(len(counts)):
        pull = pulls[row]
        for column in range(len(total)):
            weighted = counts[row] * pull[column]
            total[column] += weighted
            squares[column] += weighted * pull[column]
            raising[column] += max(weighted, 0.0)
            lowering[column] += max(-weighted, 0.0)
        if row + 1 == len(counts) or regions[row + 1] != regions[row]:
            for column in range(len(total)):
                out[0, column] += squares[column]
                out[1, column] += total[column] ** 2
                out[2, column] += squares[column]
                out[3, column] += squares[column] ** 2
                total[column] = 0.0
                squares[column] = 0.0
