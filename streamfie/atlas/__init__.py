"""The reference: what each cell type looks like at the markers, in up to three forms."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np

from streamfie import files
from streamfie.regions import POSITIONS, Regions

MAX_CELL_TYPES = 500
PARTS = ("counts", "epistates", "classes")


@dataclass(frozen=True)
class Counts:
    """Methylated and total reads, (loci, cell types), for single CpGs or summed over windows."""

    loci: Regions
    methylated: np.ndarray
    depth: np.ndarray

    @property
    def is_summed(self) -> bool:
        return bool(2 * np.count_nonzero(self.loci.end - self.loci.start > 2) >= len(self.loci))


@dataclass(frozen=True)
class Epistates:
    """Two methylation states for each marker, and each cell type's probability of the high one."""

    markers: Regions
    lambdas: np.ndarray  # (markers, cell types), NaN where unknown
    offsets: np.ndarray  # marker i has the CpGs from offsets[i] to offsets[i + 1]
    high: np.ndarray
    low: np.ndarray
    sites: np.ndarray | None = None  # published tables give no positions


@dataclass(frozen=True)
class Classes:
    """UXM's table: the share of each cell type's fragments that are in the marker's class, U or M."""

    markers: Regions
    fractions: np.ndarray  # (markers, cell types), NaN where unknown
    is_m_class: np.ndarray
    targets: np.ndarray  # the cell type that each marker is for, or ''
    min_cpgs: int = 4
    depth: np.ndarray | None = None  # fragments behind each fraction; published tables omit it

    def take(self, rows: np.ndarray) -> "Classes":
        depth = None if self.depth is None else self.depth[rows]
        return Classes(
            self.markers.take(rows),
            self.fractions[rows],
            self.is_m_class[rows],
            self.targets[rows],
            self.min_cpgs,
            depth,
        )


@dataclass(frozen=True)
class Atlas:
    cell_types: tuple[str, ...]
    markers: Regions
    counts: Counts | None = None
    epistates: Epistates | None = None
    classes: Classes | None = None
    coordinates: str = POSITIONS  # of its CpGs
    provenance: dict[str, Any] = field(default_factory=dict)

    def digest(self) -> str:
        return files.digest(
            *_leaves((self.cell_types, self.coordinates, self.counts, self.epistates, self.classes))
        )


def _leaves(value: Any) -> list[Any]:
    if is_dataclass(value):
        value = tuple(getattr(value, declared.name) for declared in fields(value))
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple) else [value]
