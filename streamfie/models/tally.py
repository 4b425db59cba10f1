"""What every model needs to know of a run of regions, from the reference samples' rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamfie.atlas import Atlas, Classes, Counts, Epistates, States
from streamfie.atlas.rates import ratio
from streamfie.core.fragments import Fragments
from streamfie.core.ragged import LOW_BITS, distinct, offsets_of, pack, row_sums
from streamfie.core.regions import Regions
from streamfie.kernels import epistates
from streamfie.kernels.likelihood import add_calls
from streamfie.models import states
from streamfie.models.loci import Located, Loci
from streamfie.models.patterns import Patterns
from streamfie.models.profiles import Profiles
from streamfie.models.uxm import M, U, class_counts
from streamfie.options import BuildOptions, FitOptions
from streamfie.readers.pieces import collapse


@dataclass(frozen=True)
class ByRegion:
    """Its arrays concatenate across runs of regions."""


@dataclass(frozen=True)
class Tally(ByRegion):
    """What the default models need."""

    n_cpgs: np.ndarray  # (regions,)
    sites: np.ndarray  # (CpGs,)
    calls: np.ndarray  # (CpGs, 2, cell types): unmethylated, methylated
    states: np.ndarray  # (regions, cell types, states)


@dataclass(frozen=True)
class Summary(Tally):
    """What every model needs."""

    thetas: np.ndarray  # (CpGs, 2): high, low
    lambdas: np.ndarray  # (regions, cell types)
    classes: np.ndarray  # (regions, 3, cell types): U, X, M


def tally(
    reads: Sequence[Fragments], counts: Sequence[Fragments], regions: Regions, first: int, stop: int
) -> Tally:
    """`reads` and `counts` have one batch for each cell type, with its donors' rows in any order."""
    return _tally([collapse(rows, regions) for rows in reads], counts, first, stop)


def _tally(reads: Sequence[Fragments], counts: Sequence[Fragments], first: int, stop: int) -> Tally:
    known = Fragments.concat([rows.known_sites() for rows in (*reads, *counts)])
    keys = distinct(pack(known.per_call(known.groups), known.sites))
    n_cpgs = np.bincount(keys >> 32, minlength=stop)
    loci = Loci(offsets_of(n_cpgs), (keys & LOW_BITS).astype(np.int32))
    located = [loci.locate(rows) for rows in reads]
    by_type = np.zeros((len(reads), len(keys), 2))
    for totals, of_reads, of_counts in zip(by_type, located, map(loci.locate, counts), strict=True):
        for rows in (of_reads, of_counts):
            add_calls(rows, 0, totals.reshape(-1))
    calls = by_type.transpose(1, 2, 0)
    rates = Profiles.of(calls[:, 1], calls.sum(axis=1), n_cpgs[first:], FitOptions.atlas_prior).rates
    derived = states.weights_from_rates(rates)
    in_states = [
        states.count_states(rows._replace(regions=rows.regions - first), derived[:, column])
        for column, rows in enumerate(located)
    ]
    return Tally(n_cpgs[first:], keys & LOW_BITS, calls, np.stack(in_states, axis=1))


def summarise(
    reads: Sequence[Fragments],
    counts: Sequence[Fragments],
    regions: Regions,
    first: int,
    stop: int,
    options: BuildOptions,
) -> Summary:
    """As `tally`, with the parts that only the published models need."""
    reads = [collapse(rows, regions) for rows in reads]
    tallied = _tally(reads, counts, first, stop)
    loci = Loci(offsets_of(np.pad(tallied.n_cpgs, (first, 0))), tallied.sites.astype(np.int32))
    pooled = loci.locate(collapse(Fragments.concat(reads), regions))
    edges = np.arange(first, stop + 1)
    thetas = np.empty((len(loci.sites), 2))
    shares = np.empty(stop - first)
    first_rows = np.searchsorted(pooled.regions, edges)
    scratch = np.empty((2 * len(thetas), 2))
    epistates.fit_states(pooled, first_rows, loci.offsets[edges], scratch, thetas, shares)
    lambdas = [
        _lambdas(loci.locate(rows), thetas, shares, edges, options.lambdas == "paper") for rows in reads
    ]
    classes = [class_counts(rows, first, stop, options.min_cpgs) for rows in reads]
    return Summary(
        **vars(tallied), thetas=thetas, lambdas=np.stack(lambdas, axis=1), classes=np.stack(classes, axis=2)
    )


def _lambdas(
    rows: Located, thetas: np.ndarray, shares: np.ndarray, edges: np.ndarray, as_in_paper: bool
) -> np.ndarray:
    highs = Patterns.independent(rows, thetas, np.float64).likelihoods[:, 0].copy()
    out = np.empty(len(shares))
    if not as_in_paper:
        epistates.best_lambdas(np.searchsorted(rows.regions, edges), highs, rows.counts, out)
        return out
    region = rows.regions - edges[0]
    posteriors = shares[region] * highs / (shares[region] * highs + (1 - shares[region]) * (1 - highs))
    fragments = np.bincount(region, rows.counts, len(out))
    return ratio(np.bincount(region, rows.counts * posteriors, len(out)), fragments)


def atlas_of(
    tallied: Tally, cell_types: tuple[str, ...], markers: Regions, coordinates: str, is_summed: bool
) -> Atlas:
    """An atlas for the default models."""
    if is_summed:
        sums = row_sums(tallied.calls, tallied.n_cpgs)
        return Atlas(cell_types, markers, Counts(markers, sums[:, 1].copy(), sums.sum(axis=1), is_summed))
    contigs = np.repeat(markers.contig, tallied.n_cpgs)
    loci, places = Regions.of(markers.contigs, contigs, tallied.sites, tallied.sites + 1)
    calls = np.empty((len(loci), *tallied.calls.shape[1:]))
    calls[places] = tallied.calls  # overlapping markers give a shared CpG the same counts
    counts = Counts(loci, calls[:, 1].copy(), calls.sum(axis=1))
    in_states = States(markers, tallied.states) if tallied.states.any() else None
    return Atlas(cell_types, markers, counts, coordinates=coordinates, states=in_states)


def with_published_parts(atlas: Atlas, summary: Summary, options: BuildOptions) -> Atlas:
    """With what Epistate and UXM need."""
    has_cpgs = summary.n_cpgs > 0
    epistates = Epistates(
        markers=atlas.markers.take(has_cpgs),
        lambdas=summary.lambdas[has_cpgs],
        offsets=offsets_of(summary.n_cpgs[has_cpgs]),
        high=summary.thetas[:, 0].copy(),
        low=summary.thetas[:, 1].copy(),
        sites=summary.sites,
    )
    depth = summary.classes.sum(axis=1)
    shares = ratio(summary.classes, depth[:, None])
    # A marker's class is the one that most cell types are not in.
    is_m_class = np.nansum(shares[:, U], axis=1) > np.nansum(shares[:, M], axis=1)
    fractions = np.where(is_m_class[:, None], shares[:, M], shares[:, U])
    highest = np.array(atlas.cell_types)[np.nan_to_num(fractions).argmax(axis=1)]
    targets = np.where(np.nansum(fractions, axis=1) > 0, highest, "")
    classes = Classes(atlas.markers, fractions, is_m_class, targets, options.min_cpgs, depth)
    return replace(atlas, epistates=epistates, classes=classes)
