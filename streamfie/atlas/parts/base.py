"""What every part of an atlas can do, and what those that a model rests on can do besides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np

from streamfie.atlas.rates import ratio
from streamfie.core.regions import NO_INDEX, Regions
from streamfie.errors import InputError


@dataclass(frozen=True)
class Pooling:
    """New cell types, each made of one or more of the old. An old one that is in none is dropped."""

    old_names: Sequence[str]
    members: dict[str, list[int]]  # the old columns behind each new name

    def total(self, values: np.ndarray) -> np.ndarray:
        """values: with the old cell types on the second axis."""
        totals = np.empty((len(values), len(self.members), *values.shape[2:]))
        for number, columns in enumerate(self.members.values()):
            totals[:, number] = values[:, columns].sum(axis=1, dtype=np.float64)
        return totals

    def mean(self, values: np.ndarray, depth: np.ndarray | None) -> np.ndarray:
        if all(len(columns) == 1 for columns in self.members.values()):
            return self.total(values)
        weights = ~np.isnan(values) * (1.0 if depth is None else depth)
        return ratio(self.total(np.nan_to_num(values) * weights), self.total(weights))


class Mover(Protocol):
    """Takes coordinates from positions to CpG indices, or back."""

    def regions(self, regions: Regions) -> Regions: ...

    def sites(self, regions: Regions, repeats: np.ndarray | int, sites: np.ndarray) -> np.ndarray:
        """Each of the regions has `repeats` of the sites."""


class Part(ABC):
    name: ClassVar[str]  # of its field in `Atlas`

    @abstractmethod
    def pooled(self, pooling: Pooling) -> Self: ...

    @abstractmethod
    def extended(self, other: Self | None, columns: list[int]) -> Self | None:
        """With these cell types of another atlas after its own. None if this part cannot be kept."""

    @abstractmethod
    def moved(self, mover: Mover) -> Self: ...


class Methylation(Part):
    """A description of the cell types' methylation that is enough for a model.

    `regions` are always a store's, and `coordinates` are those of the atlas's CpGs.
    """

    # Published marker tables begin and end on CpGs, which shows a sample of another genome build.
    has_edges_on_cpgs: ClassVar[bool] = True

    @property
    @abstractmethod
    def rows(self) -> Regions:
        """What its rows describe."""

    @abstractmethod
    def row_rates(self) -> np.ndarray:
        """(rows, cell types): about the mean methylation."""

    @abstractmethod
    def signature(self) -> np.ndarray:
        """(some rows, cell types): values that are equal for two types only if no model could separate them."""

    @property
    def serves_reads(self) -> bool:
        return True

    @property
    def needs_every_cpg(self) -> bool:
        """Whether a marker is usable only in a sample that knows all of its CpGs."""
        return False

    def marker_rates(self, regions: Regions, coordinates: str) -> np.ndarray:
        """(regions, cell types): about the mean methylation. NaN where it says nothing."""
        rows = regions.rows_in(self.rows)
        return np.where(rows[:, None] < 0, np.nan, self.row_rates()[rows])

    def distinctness(self, regions: Regions, coordinates: str, rates: np.ndarray) -> np.ndarray:
        """(regions, cell types): the mean squared distance of a type's methylation from the usual one."""
        filled = np.nan_to_num(rates)
        usual = np.median(filled, axis=1, keepdims=True) if rates.shape[1] > 2 else filled[:, ::-1]
        return (filled - usual) ** 2

    def site_keys(self, regions: Regions, coordinates: str) -> np.ndarray | None:
        """Its CpGs, packed with their region's number, if it knows where they are."""
        return None

    def cpgs_per_region(self, regions: Regions) -> np.ndarray | None:
        if not regions.has_cpg_indices:
            return None
        return np.where(regions.start_cpg == NO_INDEX, 0, regions.end_cpg - regions.start_cpg)

    def is_within(self, regions: Regions, coordinates: str) -> np.ndarray:
        """For each of its rows, whether the regions hold it."""
        return self.rows.rows_in(regions) >= 0


def beside(ours: np.ndarray, theirs: np.ndarray, rows: np.ndarray, absent: float) -> np.ndarray:
    """Their columns after ours. rows: their row for each of ours, or -1 where they have none."""
    if (rows < 0).all():
        raise InputError(
            "The two atlases have no marker or CpG in common. Build the second over the first's regions."
        )
    return np.column_stack([ours, np.where(rows[:, None] < 0, absent, theirs[rows])])
