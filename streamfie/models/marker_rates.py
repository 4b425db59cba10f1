"""The default for counts: weighted least squares of the markers' methylation on the cell types'.

The atlas stays fixed, so a thinly sequenced reference cannot become the sample. A marker's weight levels
off with its depth, since its donors differ from the sample's at any depth. Two stand-ins take what the cell
types cannot: an unmethylated one, of either sign, which sets the library's scale; and the median cell type,
which is how a type that the atlas lacks looks at the other types' markers.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamfie.atlas import Atlas, Counts
from streamfie.atlas.rates import typical_of
from streamfie.core.fragments import Fragments
from streamfie.core.ragged import sum_runs
from streamfie.core.regions import Regions
from streamfie.models.base import Block, Influence, Model, Statistics, as_converted
from streamfie.models.counts import SiteCounts
from streamfie.models.loci import place_runs
from streamfie.models.profiles import Profiles, is_unlike_every_type
from streamfie.models.simplex import non_negative
from streamfie.models.solver import FLOOR
from streamfie.options import FitOptions

# At this many calls, a marker's sampling error is about as large as its misfit.
SATURATING_CALLS = 30
# Added to p(1 − p). Real markers near 0 or 1 are more exact than the others, but less so than a binomial.
VARIANCE_FLOOR = 0.05
# An even mixture of all the types looks like the two stand-ins together. A small cost of the median type, relative
# to the cell types' spread around it, settles that tie. A negative scale would then spread a missing type over the
# absent ones, so it costs twice what that saves.
COST_OF_TYPICAL = 0.0015
# The weight of Σα = 1, and the ridge that splits a share between identical types, against the curvature.
SUM_WEIGHT = 1e3
RIDGE = 1e-6
# So that a call has some variance wherever the atlas is all but certain.
LEAST_CALL_VARIANCE = 1e-3


@dataclass(frozen=True)
class _Rates(Block):
    """One sample's rates. A row is a marker, or one CpG of an uneven marker."""

    regions: np.ndarray
    calls: np.ndarray
    observed: np.ndarray
    columns: np.ndarray  # (rows, cell types and stand-ins)
    effective_calls: np.ndarray
    spreads: np.ndarray  # the mean squared distance of the cell types from their median
    costs: np.ndarray  # of each column, for a unit of spread
    fragments: np.ndarray
    covered: np.ndarray

    def _weights(self, proportions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's inverse variance, and the variance of one of its calls."""
        predicted = np.clip(self.columns @ proportions, 0, 1)
        call_variance = np.maximum(predicted * (1 - predicted), LEAST_CALL_VARIANCE)
        return self.effective_calls / (call_variance + VARIANCE_FLOOR), call_variance

    def statistics(self, proportions: np.ndarray, rates: np.ndarray | None, curvature: bool) -> Statistics:
        """The normal equations, with the weights that these proportions give.

        The scale's column is 0, so its place in the gradient is free to hold the cost of a negative one.
        """
        weights, _ = self._weights(proportions[0])
        weighted = self.columns * weights[:, None]
        return Statistics(
            fragments=self.fragments,
            covered=self.covered,
            weight=self.calls.sum(keepdims=True),
            log_likelihood=np.array([np.nan]),
            gradient=(self.observed @ weighted - weights @ self.spreads * self.costs)[None],
            curvature=(self.columns.T @ weighted)[None],
        )

    def influence(self, proportions: np.ndarray, directions: np.ndarray) -> Influence:
        weights, call_variance = self._weights(proportions)
        pulls = self.columns @ directions * weights[:, None]
        residuals = self.observed - self.columns @ proportions
        sampling = sum_runs(pulls**2 * (call_variance / self.calls)[:, None], self.regions)
        leverage = sum_runs(pulls**2 / weights[:, None], self.regions)
        by_marker = sum_runs(pulls * residuals[:, None], self.regions)
        either_way = call_variance @ abs(pulls)
        return Influence(
            sampling=sampling.sum(axis=0),
            scatter=(by_marker**2).sum(axis=0),
            leverage=leverage.sum(axis=0),
            squared_leverage=(leverage**2).sum(axis=0),
            raising=either_way,
            lowering=either_way,
        )


class MarkerRates(Model):
    name = "marker-rates"
    method = "is a weighted least-squares fit of the markers' methylation"
    needs = Counts
    needs_reads = False
    gives_intervals = True
    least_squares_rounds = 3
    by_locus = ("cpg_rates",)
    # Sorted blood cells hold a few percent of other types, which no misfit shows.
    unseen_misfit = 0.025**2

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        self.loci, runs = place_runs(atlas, regions, coordinates)
        self.used = np.diff(self.loci.offsets) > 0
        self.cpg_rates = np.empty((len(self.loci.sites), len(self.cell_types)))
        rates = np.empty((len(regions), len(self.cell_types)))
        is_uneven = np.empty(len(regions), bool)
        for run in runs:
            profiles = Profiles.of(run.methylated, run.depth, run.n_cpgs, options.atlas_prior)
            self.cpg_rates[run.loci] = profiles.cpg_rates
            rates[run.regions] = profiles.rates
            is_uneven[run.regions] = profiles.unevenness.mean(axis=1) > 0.5
        begins_row = is_uneven[self.loci.regions] | (np.diff(self.loci.regions, prepend=-1) > 0)
        self.row_of_locus = np.cumsum(begins_row)
        rates = rates[self.used]
        self.stand_ins = tuple(
            name for name, column in _stand_ins(rates).items() if is_unlike_every_type(column, rates)
        )
        if atlas.donors:
            self.donor_leaks = atlas.donors.counts

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Block:
        counts = SiteCounts.of(samples, self.loci, first_region, stop_region, self.min_cpgs)
        loci = self.loci.offsets[first_region] + np.flatnonzero(counts.is_seen)
        counts = counts.at(counts.is_seen)
        rows = self.row_of_locus[loci]
        depth = counts.methylated[0] + counts.unmethylated[0]
        calls = sum_runs(depth, rows)
        # The atlas is averaged over the CpGs as this sample covers them.
        rates = sum_runs(self.cpg_rates[loci] * depth[:, None], rows) / calls[:, None]
        regions = self.loci.regions[loci][np.diff(rows, prepend=-1) > 0]
        marker_calls = np.bincount(regions, calls)[regions]
        stand_ins = _stand_ins(rates)
        columns = np.column_stack([rates, *(stand_ins[name] for name in self.stand_ins)])
        return _Rates(
            regions=regions,
            calls=calls,
            observed=as_converted(sum_runs(counts.methylated[0], rows) / calls, self.conversion_failure),
            columns=columns,
            effective_calls=calls * SATURATING_CALLS / (marker_calls + SATURATING_CALLS),
            spreads=((rates - stand_ins["typical"][:, None]) ** 2).mean(axis=1),
            costs=COST_OF_TYPICAL
            * (self.is_stand_in("typical") + 2 * rates.shape[1] * self.is_stand_in("scale")),
            fragments=counts.fragments,
            covered=counts.covered,
        )

    def least_squares(self, statistics: Statistics) -> np.ndarray:
        assert statistics.curvature is not None
        size = statistics.curvature[0].diagonal().max() + FLOOR
        is_scale = self.is_stand_in("scale")
        # The scale's stand-in is tried as positive, and then as negative.
        for signs in (np.ones(len(is_scale)), np.where(is_scale, -1.0, 1.0)):
            constraint = SUM_WEIGHT * np.outer(signs, signs) + RIDGE * np.eye(len(signs))
            slope = np.where(is_scale & (signs > 0), 0, statistics.gradient) + size * SUM_WEIGHT * signs
            found = non_negative(statistics.curvature + size * constraint, slope)
            if found[0, is_scale].all():
                break
        return found * signs

    def block_bytes(self, samples: int, rows: int, sites: int, first_region: int, stop_region: int) -> int:
        own = self.row_of_locus[self.loci.offsets[first_region] : self.loci.offsets[stop_region]]
        return int(own[-1] - own[0] + 1) * 16 * (len(self.cell_types) + 4) if len(own) else 0


def _stand_ins(rates: np.ndarray) -> dict[str, np.ndarray]:
    return {"scale": np.zeros(len(rates)), "typical": typical_of(rates)}


MODELS = (MarkerRates,)
