"""Rows of different lengths in one flat array, and sorted keys that pack a group with a position."""

import itertools

import numpy as np

LOW_BITS = 0xFFFFFFFF


def pack(group: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Keys that sort by contig (or region), then by position."""
    return (group.astype(np.int64) << 32) + position


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted key in sorted `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All of range(start, start + length), one span after another."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def row_sums(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The sums of consecutive runs of rows, of these lengths."""
    sums = np.zeros((len(lengths), *values.shape[1:]))
    starts = np.cumsum(lengths) - lengths
    sums[lengths > 0] = np.add.reduceat(values, starts[lengths > 0])
    return sums


def run_edges(labels: np.ndarray) -> list[tuple[int, int]]:
    """(first, stop) of each run of equal labels."""
    changes = np.flatnonzero(np.diff(labels)) + 1
    return list(itertools.pairwise([0, *changes.tolist(), len(labels)]))


def count_runs(regions: np.ndarray) -> int:
    """How many regions these rows, in region order, come from."""
    return int(np.count_nonzero(regions[1:] != regions[:-1])) + (len(regions) > 0)


def sum_runs(values: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The sum of the rows of each region."""
    if not len(regions):
        return values
    return np.add.reduceat(values, np.flatnonzero(np.diff(regions, prepend=-1)))


def distinct(keys: np.ndarray) -> np.ndarray:
    """Several times quicker than `np.unique`, which hashes, on keys that are nearly in order."""
    ordered = np.sort(keys)
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) != 0]
