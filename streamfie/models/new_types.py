"""New cell types as columns of an atlas that is already there, on that atlas's own terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamfie.atlas import Atlas, Classes, Counts, Epistates, States
from streamfie.atlas.rates import ratio
from streamfie.core.fragments import Fragments
from streamfie.core.ragged import find, pack, row_sums
from streamfie.core.regions import Regions
from streamfie.kernels.epistates import best_lambdas
from streamfie.models.epistate import Epistate
from streamfie.models.states import STATES, weights_from_rates
from streamfie.models.tally import Tally, atlas_of, tally
from streamfie.models.uxm import M, U, class_counts, classes_of
from streamfie.options import FitOptions
from streamfie.readers.pieces import collapse

# A fragment that UXM counts has about this many calls more than the least.
USUAL_EXTRA_CALLS = 2


@dataclass(frozen=True)
class NewTally(Tally):
    classes: np.ndarray  # (regions, 3, cell types): U, X, M
    lambdas: np.ndarray  # (regions, cell types); NaN where there are no reads to give one


def probe_of(atlas: Atlas, coordinates: str) -> Epistate | None:
    """A model whose first cell type is always in the atlas's high state, and whose second is in the low."""
    if not atlas.epistates:
        return None
    pure = replace(atlas.epistates, lambdas=np.tile([1.0, 0.0], (len(atlas.epistates.markers), 1)))
    probe = Atlas(("high", "low"), atlas.markers, epistates=pure, coordinates=atlas.coordinates)
    return Epistate(probe, atlas.markers, coordinates, FitOptions())


def tally_new(
    reads: Sequence[Fragments],
    counts: Sequence[Fragments],
    regions: Regions,
    first: int,
    stop: int,
    min_cpgs: int,
    probe: Epistate | None,
) -> NewTally:
    reads = [collapse(rows, regions) for rows in reads]
    return NewTally(
        **vars(tally(reads, counts, regions, first, stop)),
        classes=np.stack([class_counts(rows, first, stop, min_cpgs) for rows in reads], axis=2),
        lambdas=np.stack([_lambdas(rows, probe, first, stop) for rows in reads], axis=1),
    )


def _lambdas(rows: Fragments, probe: Epistate | None, first: int, stop: int) -> np.ndarray:
    found = np.full(stop - first, np.nan)
    if probe and len(rows):
        patterns = probe.block([rows], first, stop)
        highs = patterns.posteriors(np.array([0.5, 0.5]))[:, 0].copy()
        best_lambdas(
            np.searchsorted(patterns.regions, np.arange(first, stop + 1)), highs, patterns.counts, found
        )
    return found


def shaped_like(atlas: Atlas, tallied: NewTally, names: tuple[str, ...], coordinates: str) -> Atlas:
    """An atlas of only the new types, with the parts and the rows of `atlas`."""
    is_per_cpg = bool(atlas.counts and not atlas.counts.is_summed)
    new = atlas_of(tallied, names, atlas.markers, coordinates, is_summed=not is_per_cpg)
    calls = row_sums(tallied.calls, tallied.n_cpgs)
    rates = ratio(calls[:, 1], calls.sum(axis=1))
    return replace(
        new,
        counts=_at_the_same_cpgs(atlas.part(Counts), new.part(Counts)) if is_per_cpg else new.counts,
        classes=atlas.classes and _classes(atlas.classes, atlas.markers, tallied, rates),
        epistates=atlas.epistates and _epistates(atlas.epistates, atlas.markers, tallied, rates),
        coordinates=atlas.coordinates,
        states=States(atlas.markers, tallied.states) if tallied.states.any() else None,
    )


def _at_the_same_cpgs(ours: Counts, theirs: Counts) -> Counts:
    """Published tables make a CpG one base wide or two."""
    rows = find(theirs.loci.start_keys(), pack(theirs.loci.contigs_of(ours.loci), ours.loci.start))
    return replace(theirs.take(rows[rows >= 0]), loci=ours.loci.take(rows >= 0))


def _classes(classes: Classes, markers: Regions, tallied: NewTally, rates: np.ndarray) -> Classes:
    rows = classes.markers.rows_in(markers)
    counted = np.where(classes.is_m_class, M, U)
    is_known = (rows >= 0)[:, None]
    depth = tallied.classes.sum(axis=1)[rows] * is_known
    fractions = ratio(tallied.classes[rows, counted], depth)
    has_reads = tallied.classes.any(axis=(0, 1))
    derived = _fractions_from_rates(np.where(is_known, rates[rows], np.nan), classes)
    return replace(classes, fractions=np.where(has_reads, fractions, derived), depth=depth)


def _fractions_from_rates(rates: np.ndarray, classes: Classes) -> np.ndarray:
    """For donors that have only counts: the share in each marker's class that such a mean usually goes with."""
    from scipy.stats import binom

    calls = classes.min_cpgs + USUAL_EXTRA_CALLS
    methylated = np.arange(calls + 1)
    in_class_u = methylated[classes_of(methylated, np.full(calls + 1, calls), classes.min_cpgs) == U]
    chances = binom.cdf(in_class_u.max(), calls, 1 - STATES)
    # Class M is class U's mirror image. The constant columns tell the curve that most types are outside the class.
    outside = np.where(classes.is_m_class[:, None], 1 - rates, rates)
    usual = np.ones((len(rates), rates.shape[1] + 1))
    weights = weights_from_rates(np.column_stack([np.nan_to_num(outside), usual]))[:, : rates.shape[1]]
    return np.where(np.isnan(rates), np.nan, weights @ chances)


def _epistates(epistates: Epistates, markers: Regions, tallied: NewTally, rates: np.ndarray) -> Epistates:
    """Where reads give no λ, it is the one that gives the marker's mean."""
    rows = epistates.markers.rows_in(markers)
    low, high = replace(epistates, lambdas=np.tile([0.0, 1.0], (len(rows), 1))).row_rates().T
    derived = np.clip(ratio(rates[rows] - low[:, None], (high - low)[:, None]), 0, 1)
    lambdas = np.where(np.isnan(tallied.lambdas[rows]), derived, tallied.lambdas[rows])
    return replace(epistates, lambdas=np.where((rows >= 0)[:, None], lambdas, np.nan))
