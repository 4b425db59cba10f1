"""The bins of a tabix, BAI or CSI index."""

import numpy as np

from streamfie.kernels import kernel


@kernel
def _wide(words: np.ndarray, at: int) -> int:
    return np.int64(words[at]) | np.int64(words[at + 1]) << 32


@kernel
def walk_bins(
    words: np.ndarray, at: int, is_csi: bool, last_bin: int, anchors: np.ndarray
) -> tuple[int, int, int, int, int]:
    """Pass over one contig's bins, in an index read as 32-bit words.

    Returns the place after them (-1 if the index is cut short), how many (bin, first offset) rows
    went into `anchors` (CSI only), the virtual offsets where the contig's records begin and end, and their number.
    """
    n_anchors = 0
    begin = 2**63 - 1
    end = 0
    n_records = 0
    if at >= len(words):
        return -1, 0, 0, 0, 0
    n_bins = words[at]
    at += 1
    for _ in range(n_bins):
        head = 4 if is_csi else 2
        if at + head > len(words) or at + head + 4 * np.int64(words[at + head - 1]) > len(words):
            return -1, 0, 0, 0, 0
        n_chunks = np.int64(words[at + head - 1])
        if words[at] <= last_bin:
            if is_csi:
                anchors[n_anchors, 0] = words[at]
                anchors[n_anchors, 1] = _wide(words, at + 1)
                n_anchors += 1
            for chunk in range(at + head, at + head + 4 * n_chunks, 4):
                begin = min(begin, _wide(words, chunk))
                end = max(end, _wide(words, chunk + 2))
        elif n_chunks == 2:  # the bin after the last holds statistics
            n_records = _wide(words, at + head + 4) + _wide(words, at + head + 6)
        at += head + 4 * n_chunks
    return at, n_anchors, begin, end, n_records
