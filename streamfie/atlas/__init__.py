"""The reference: what each cell type looks like at the markers, in up to three forms."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np

from streamfie.core import hashing
from streamfie.core.regions import POSITIONS, Regions

MAX_CELL_TYPES = 500
N_STATES = 7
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
class States:
    """How many of each cell type's reference fragments are in each state of `fragment-states`."""

    markers: Regions
    fragments: np.ndarray  # (markers, cell types, states)


@dataclass(frozen=True)
class Donors:
    """What leaving donors out showed, for samples of reads and for samples of counts.

    Entry [j, t] is the variance of the share of a new donor's pure type j that is taken for type t.
    It is NaN where it was not measured.
    """

    reads: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class Atlas:
    cell_types: tuple[str, ...]
    markers: Regions
    counts: Counts | None = None
    epistates: Epistates | None = None
    classes: Classes | None = None
    coordinates: str = POSITIONS  # of its CpGs
    provenance: dict[str, Any] = field(default_factory=dict)
    # Only an atlas that was built from reference samples has these.
    states: States | None = None
    donors: Donors | None = None

    def digest(self) -> str:
        parts = (self.counts, self.epistates, self.classes, *filter(None, (self.states, self.donors)))
        return hashing.digest(*_leaves((self.cell_types, self.coordinates, *parts)))


def _leaves(value: Any) -> list[Any]:
    if is_dataclass(value):
        value = tuple(getattr(value, declared.name) for declared in fields(value))
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple) else [value]
