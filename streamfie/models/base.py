"""What a model is: it turns a run of regions into a block, and a block into additive statistics."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from streamfie.atlas import Atlas, Methylation
from streamfie.core.fragments import Fragments
from streamfie.core.regions import Regions
from streamfie.options import FitOptions

# Rates stay this far from 0 and 1.
EDGE = 1e-10


@dataclass(frozen=True)
class Statistics:
    """Sums over regions, with the samples on the first axis. L is a likelihood, and e = L·α its evidence."""

    fragments: np.ndarray
    covered: np.ndarray  # regions with a call that the model used
    weight: np.ndarray  # observations C: fragments, or calls for the count models
    log_likelihood: np.ndarray
    gradient: np.ndarray  # Σ L / e
    curvature: np.ndarray | None  # Σ (L / e − 1)(L / e − 1)ᵀ; centred, so that single precision will do
    log_prior: float = 0.0  # the atlas's own likelihood, where it is re-estimated

    @property
    def objective(self) -> float:
        return float(self.log_likelihood.sum()) + self.log_prior

    @property
    def gap(self) -> np.ndarray:
        """C·log(max g): a bound on the log-likelihood that other proportions could still gain."""
        return self.weight * np.log(self.gradient.max(axis=1) / self.weight)

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.fragments + other.fragments,
            self.covered + other.covered,
            self.weight + other.weight,
            self.log_likelihood + other.log_likelihood,
            self.gradient + other.gradient,
            None if self.curvature is None else self.curvature + other.curvature,
            self.log_prior + other.log_prior,
        )


def stacked(samples: Sequence[Statistics]) -> Statistics:
    """Several samples' statistics as one."""
    names = ("fragments", "covered", "weight", "log_likelihood", "gradient")
    columns = {name: np.concatenate([getattr(sample, name) for sample in samples]) for name in names}
    curvatures = [sample.curvature for sample in samples if sample.curvature is not None]
    return Statistics(**columns, curvature=np.concatenate(curvatures) if curvatures else None, log_prior=0.0)


@dataclass(frozen=True)
class Influence:
    """How one sample's observations pull on some estimates: sums over regions, with a value for each estimate."""

    sampling: np.ndarray  # Σ pull², the variance if observations were independent
    scatter: np.ndarray  # Σ (a region's total pull)², the variance if only regions are
    leverage: np.ndarray  # Σ of how far the estimate rests on each region
    squared_leverage: np.ndarray
    raising: np.ndarray  # Σ of the positive pulls
    lowering: np.ndarray  # −Σ of the negative ones

    def __add__(self, other: "Influence") -> "Influence":
        return Influence(*np.add(astuple(self), astuple(other)))


@dataclass(frozen=True)
class ClassRule:
    """A UXM table's rate is the share of fragments that are outside class U, or inside class M."""

    min_cpgs: int
    is_m_class: np.ndarray  # by region


class Block(ABC):
    """A run of regions for a batch of samples, ready for any number of E-steps."""

    @abstractmethod
    def statistics(self, proportions: np.ndarray, rates: np.ndarray | None, curvature: bool) -> Statistics:
        """proportions: (samples, cell types). rates: the present β, for models that re-estimate it."""

    def influence(self, proportions: np.ndarray, directions: np.ndarray) -> Influence:
        """For models with intervals. An observation's pull on estimate i is its score times directions[:, i]."""
        raise NotImplementedError


class Model(ABC):
    """A model bound to an atlas and to a store's regions.

    A subclass gives `name`, `method` and `needs`, sets `used` as it is made, and implements `block`.
    """

    name: ClassVar[str]
    method: ClassVar[str]  # the rest of a sentence that begins with its name, for the report
    citation: ClassVar[str] = ""
    needs: ClassVar[type[Methylation]]  # the part of an atlas that it rests on
    needs_reads: ClassVar[bool] = True
    learns_atlas: ClassVar[bool] = False
    least_squares_rounds: ClassVar[int] = 0  # 0 for a likelihood; above 1 where the weights follow the fit
    gives_origins: ClassVar[bool] = False
    gives_intervals: ClassVar[bool] = False
    stand_ins: tuple[str, ...] = ()  # columns after the cell types, for what those cannot explain
    donor_leaks: np.ndarray | float = np.nan  # as in `Donors`, where the atlas has measured them
    unseen_misfit: ClassVar[float] = 0.0  # added to that which the sample shows
    takes_prior: ClassVar[bool] = True  # whether --atlas-prior acts
    # Its large tables that have a row for each region, or for each of its `loci`. A tile gets only its own rows.
    by_region: ClassVar[tuple[str, ...]] = ()
    by_locus: ClassVar[tuple[str, ...]] = ()
    class_rule: ClassRule | None = None
    # The chance that an unmethylated CpG reads as methylated. The published models take no account of it.
    conversion_failure = 0.0
    loci: Any  # if it has tables by locus
    used: np.ndarray  # which of the store's regions the atlas covers

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        self.cell_types = atlas.cell_types
        self.min_cpgs = options.min_cpgs or 1

    @classmethod
    def serves(cls, atlas: Atlas) -> bool:
        part = atlas.find(cls.needs)
        return part is not None and (part.serves_reads or not cls.needs_reads)

    @classmethod
    def why_unused(cls, option: str, options: FitOptions) -> str:
        """Why an option cannot act on this model, or ''."""
        if option in ("solver", "max_rounds", "tolerance") and cls.least_squares_rounds:
            return f"{cls.name} is solved by least squares"
        if option == "atlas_prior" and not cls.takes_prior:
            return f"{cls.name} takes the atlas as it is"
        if option in ("restarts", "seed") and not options.unknowns:
            return "there are no --unknowns to start at random"
        return ""

    def allowing_for(self, conversion_failure: float) -> Self:
        """For one sample. It shares this model's arrays."""
        own = copy.copy(self)
        own.conversion_failure = conversion_failure
        return own

    def uniform(self, samples: int) -> np.ndarray:
        width = len(self.cell_types) + len(self.stand_ins)
        return np.full((samples, width), 1 / width)

    def is_stand_in(self, name: str) -> np.ndarray:
        """A flag for each column."""
        return np.array([False] * len(self.cell_types) + [own == name for own in self.stand_ins])

    def origins(self, rows: Fragments, proportions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that it uses, and their chances of coming from each cell type."""
        patterns: Any = self.block([rows], 0, len(self.used))  # they are `Patterns`, if it gives origins
        return patterns.rows, patterns.posteriors(proportions)

    def least_squares(self, statistics: Statistics) -> np.ndarray:
        """For a least-squares model, the coefficients that its summed normal equations give."""
        raise NotImplementedError

    @abstractmethod
    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Block:
        """Each sample's stored rows for a run of regions, made ready."""

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        """About how much memory a block of so many stored rows and sites keeps."""
        return rows * (4 * padded_width(len(self.cell_types) + len(self.stand_ins)) + 16)


def as_read(rates: np.ndarray, conversion_failure: float) -> np.ndarray:
    """Methylation rates as a library with failed conversion shows them."""
    return rates + conversion_failure * (1 - rates) if conversion_failure else rates


def as_converted(rates: np.ndarray, conversion_failure: float) -> np.ndarray:
    """The reverse. Sampling can take a rate below 0, and clipping that would bias it."""
    return (rates - conversion_failure) / (1 - conversion_failure)


def padded_width(columns: int) -> int:
    """Whole vectors are quicker than a remainder."""
    return -(-columns // 8) * 8


def padded(values: np.ndarray) -> np.ndarray:
    """With the last column repeated. The copies get a proportion of 0."""
    columns = values.shape[-1]
    wide = np.empty((*values.shape[:-1], padded_width(columns)), values.dtype)
    wide[..., :columns] = values
    wide[..., columns:] = values[..., -1:]
    return wide
