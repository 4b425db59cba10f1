"""What the models that re-estimate the atlas share: the rates β, their prior and their update."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from streamfie.atlas import Atlas, Counts
from streamfie.core.regions import Regions
from streamfie.kernels.rates import binomial_logs, carry_on, update_rates
from streamfie.models.base import EDGE, Block, Model
from streamfie.models.loci import Loci, place_counts, with_prior
from streamfie.models.solver import Move
from streamfie.options import FitOptions


@dataclass(frozen=True)
class Rates:
    present: np.ndarray
    before: np.ndarray


@dataclass(frozen=True)
class Prior:
    """The atlas's counts at a block's sites, (sites, cell types), with the unknowns last."""

    methylated: np.ndarray
    unmethylated: np.ndarray
    rates: np.ndarray
    unknowns: int
    seed: tuple[int, ...]

    def log_likelihood(self, rates: np.ndarray) -> float:
        return binomial_logs(self.methylated.reshape(-1), self.unmethylated.reshape(-1), rates.reshape(-1))

    def first_rates(self, restart: int) -> np.ndarray:
        rates = self.rates.copy()
        known = self.rates.shape[1] - self.unknowns
        if self.unknowns:
            noise = np.random.default_rng([*self.seed, restart]).uniform(
                0.05, 0.95, (len(rates), self.unknowns)
            )
            rates[:, known:] = (rates[:, known:] + noise) / 2
        return rates


class LearningBlock(Block):
    prior: Prior

    @abstractmethod
    def expected_calls(self, proportions: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The samples' methylated and unmethylated calls, split by posterior, as two new C-ordered arrays."""

    def _m_step(self, proportions: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next rates, and the depth that the atlas and the samples give them together."""
        first, second = self.expected_calls(proportions, rates)
        arrays = (first, second, self.prior.methylated, self.prior.unmethylated, rates)
        update_rates(*(array.reshape(-1) for array in arrays), EDGE)
        return first, second

    def moved(self, rates: Rates | None, move: Move) -> Rates:
        if rates is None:
            first = self.prior.first_rates(move.restart)
            return Rates(first, first)
        assert move.rates_from is not None
        start = rates.present
        if move.momentum:
            start = np.empty(start.shape)
            carry_on(rates.present.reshape(-1), rates.before.reshape(-1), move.momentum, start.reshape(-1))
        return Rates(self._m_step(move.rates_from, start)[0], rates.present)

    def fitted_counts(self, proportions: np.ndarray, rates: np.ndarray) -> np.ndarray:
        _, depth = self._m_step(proportions, rates)
        return np.stack([rates * depth, depth])


class LearningModel(Model):
    needs = Counts
    learns_atlas = True
    by_locus = ("methylated", "unmethylated", "rates")

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        self.loci, counts = self.place(*place_counts(atlas, regions, coordinates), regions)
        self.intervals = counts.loci
        self.used = np.diff(self.loci.offsets) > 0
        free = (f"unknown{n}" for n in range(1, 1000) if f"unknown{n}" not in atlas.cell_types)
        self.cell_types = (*atlas.cell_types, *(next(free) for _ in range(options.unknowns)))
        self.unknowns = options.unknowns
        self.seed = options.seed
        self.is_joint = options.is_joint
        methylated = counts.methylated
        depth = counts.depth
        if options.unknowns:
            methylated = np.pad(methylated, ((0, 0), (0, options.unknowns)))
            depth = np.pad(depth, ((0, 0), (0, options.unknowns)))
        self.methylated, depth, self.rates = with_prior(methylated, depth, options.atlas_prior)
        self.unmethylated = np.subtract(depth, self.methylated, out=depth)

    def place(self, loci: Loci, counts: Counts, regions: Regions) -> tuple[Loci, Counts]:
        """The sites that have rates of their own."""
        return loci, counts

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        # The prior's three arrays, and the rates of the last round and of the one being tried.
        return 28 * rows + 4 * sites + 6 * self.rates[self.sites_of(first_region, stop_region)].nbytes

    def sites_of(self, first_region: int, stop_region: int) -> slice:
        return slice(int(self.loci.offsets[first_region]), int(self.loci.offsets[stop_region]))

    def prior(self, first_region: int, stop_region: int, is_seen: np.ndarray) -> tuple[Prior, np.ndarray]:
        """The prior of a block, and which of its sites that covers.

        A lone sample moves no rate where it has no calls. A joint fit keeps all, for the atlas that it writes.
        """
        own = self.sites_of(first_region, stop_region)
        kept = is_seen | self.is_joint
        prior = Prior(
            methylated=self.methylated[own][kept],
            unmethylated=self.unmethylated[own][kept],
            rates=self.rates[own][kept],
            unknowns=self.unknowns,
            seed=(self.seed, first_region),
        )
        return prior, kept
