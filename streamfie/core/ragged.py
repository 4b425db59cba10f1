"""Rows of different lengths in one flat array, and sorted keys that pack a group with a position."""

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
