"""A file's contigs, beside those of the regions."""

import numpy as np

from streamfie.core.regions import Regions
from streamfie.errors import InputError, some
from streamfie.kernels.text import hash_bytes

LAST_POSITION = 2**31


class Contigs:
    """Numbers for a file's contig names: those of the regions keep theirs, and others follow."""

    def __init__(self, regions: Regions) -> None:
        self.regions = regions
        self.numbers: dict[str, int] = {}
        self.lookup = np.empty((2, 0), np.int64)  # sorted hashes of the names, over their numbers
        self.extents = np.empty((0, 3), np.int64)  # as in `select.Selection`, by number

    def add(self, names: list[str]) -> list[int]:
        new = [name for name in dict.fromkeys(names) if name not in self.numbers]
        for name, number in zip(new, self.regions.contig_ids(new).tolist(), strict=True):
            self.numbers[name] = number if number >= 0 else len(self.regions.contigs) + len(self.numbers)
        encoded = [np.frombuffer(bytearray(name.encode(errors="surrogateescape")), np.uint8) for name in new]
        hashes = np.array([hash_bytes(name, 0, len(name)) for name in encoded], np.uint64).view(np.int64)
        numbers = np.array([self.numbers[name] for name in new], np.int64)
        added = np.stack([hashes, numbers])[:, np.argsort(hashes)]
        places = np.searchsorted(self.lookup[0], added[0])
        self.lookup = np.ascontiguousarray(np.insert(self.lookup, places, added, axis=1))
        needed = len(self.regions.contigs) + len(self.numbers)
        if needed > len(self.extents):
            self.extents = np.concatenate([self.extents, np.tile([LAST_POSITION, -1, 0], (needed, 1))])
        return [self.numbers[name] for name in names]


def require_common_contig(path: str, found: list[str], regions: Regions) -> None:
    if found and (regions.contig_ids(found) < 0).all():
        raise InputError(
            f"{path}: no contig in common with the regions (the file has {some(found)}; the regions have "
            f"{some(regions.contigs)}). Use regions made for the same genome and contig names."
        )
