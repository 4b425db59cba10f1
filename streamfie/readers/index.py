"""tabix, BAI and CSI indexes, reduced to what a forward scan needs: where to start reading."""

import struct
from dataclasses import dataclass

import numpy as np

from streamfie.errors import InputError
from streamfie.io import bgzf, files
from streamfie.kernels.index import walk_bins

SUFFIXES = (".tbi", ".csi", ".bai", ".crai")
WINDOW_SHIFT = 14
LEVELS = 5
MAX_INDEX_BYTES = 256 << 20


@dataclass(frozen=True)
class ContigIndex:
    """No record that reaches positions[i] or beyond lies before the virtual offset offsets[i]."""

    positions: np.ndarray
    offsets: np.ndarray
    begin: int
    end: int
    window_shift: int
    records: int  # 0 if the index does not say

    @property
    def length(self) -> int:
        """To the end of the last window that has a record."""
        return int(self.positions[-1]) + (1 << self.window_shift)

    def first_offsets(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Where to start reading for each interval."""
        # Epireads end on their last site, so a row that the index ends at `start` still counts.
        before = np.maximum(start - 1, 0)
        offsets = self.offsets[np.searchsorted(self.positions, before, side="right") - 1]
        # A row with start = end on a window's edge belongs to no window: back up over empty ones.
        has_edge = before >> self.window_shift != end >> self.window_shift
        earlier = self.offsets[np.maximum(np.searchsorted(self.offsets, offsets) - 1, 0)]
        return np.where(has_edge, earlier, offsets)


@dataclass(frozen=True)
class Index:
    path: str
    names: list[str]  # empty for BAM, whose header has them
    contigs: dict[int, ContigIndex]  # only those with records
    end_column: int  # 1-based, as given to tabix; 0 for BAM

    @property
    def end(self) -> int:
        return max((contig.end for contig in self.contigs.values()), default=0)

    @property
    def middle(self) -> int:
        """The virtual offset of some record well within the file."""
        offsets = max((contig.offsets for contig in self.contigs.values()), key=len, default=np.zeros(1))
        return int(offsets[len(offsets) // 2])


def find_indexes(path: str) -> list[str]:
    stem = path.rpartition(".")[0]
    candidates = [files.with_suffix(path, suffix) for suffix in SUFFIXES]
    candidates += [stem + own for kind, own in ((".bam", ".bai"), (".cram", ".crai")) if path.endswith(kind)]
    return list(filter(files.may_be_read, candidates))


def read_index(path: str) -> Index:
    try:
        return _parse(path, _inflated(path))
    except (struct.error, ValueError) as error:
        raise InputError(f"{path}: the index is damaged. Index the file again.") from error


def _inflated(path: str) -> bytes:
    data = bytearray()
    for piece in bgzf.stream(path):
        data += piece
        if data[:3] not in (b"TBI", b"BAI", b"CSI"):
            raise ValueError("not an index")
        if len(data) > MAX_INDEX_BYTES:
            raise InputError(
                f"{path}: the index inflates to over {MAX_INDEX_BYTES >> 20} MiB, many times what a genome needs. "
                "Index the file again, or delete the index."
            )
    return bytes(data)


def _parse(path: str, data: bytes) -> Index:
    shift = WINDOW_SHIFT
    levels = LEVELS
    is_csi = data[:4] == b"CSI\1"
    if is_csi:
        shift, levels, size = struct.unpack_from("<3I", data, 4)
        settings = data[16 : 16 + size]
        at = 20 + size
        (n_contigs,) = struct.unpack_from("<I", data, at - 4)
    elif data[:4] in (b"TBI\1", b"BAI\1"):
        (n_contigs,) = struct.unpack_from("<I", data, 4)
        at = 36 + struct.unpack_from("<I", data, 32)[0] if data[:1] == b"T" else 8
        settings = data[8:at]
    else:
        raise ValueError("not an index")
    if shift > 40 or levels > 10:
        raise ValueError("impossible bins")
    words = np.frombuffer(data, np.uint32, (len(data) - at) // 4, at).copy()
    level_starts = (8 ** np.arange(levels + 2) - 1) // 7
    anchors = np.empty((len(words) // 4 + 1 if is_csi else 0, 2), np.int64)
    contigs = {}
    at = 0
    for number in range(n_contigs):
        at, n_anchors, begin, end, records = walk_bins(words, at, is_csi, level_starts[-1], anchors)
        if at < 0 or (not is_csi and (at >= len(words) or at + 1 + 2 * int(words[at]) > len(words))):
            raise ValueError("cut short")
        if is_csi:
            bins, offsets = anchors[:n_anchors].T
            level = np.searchsorted(level_starts, bins, side="right") - 1
            positions = (bins - level_starts[level]) << (shift + 3 * (levels - level))
        else:
            windows = int(words[at])
            offsets = words[at + 1 : at + 1 + 2 * windows].copy().view(np.int64)
            positions = np.arange(windows) << shift
            at += 1 + 2 * windows
        if end:
            order = np.argsort(positions, kind="stable")
            rising = np.maximum.accumulate(np.append(begin, offsets[order]))
            contigs[number] = ContigIndex(np.append(-1, positions[order]), rising, begin, end, shift, records)
    names = [name.decode() for name in settings[28:].split(b"\0")[:-1]]
    if settings and len(names) != n_contigs:
        raise ValueError("names missing")
    return Index(path, names, contigs, struct.unpack_from("<i", settings, 12)[0] if settings else 0)
