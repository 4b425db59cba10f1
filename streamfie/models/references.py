"""What every model needs to know of a run of regions, from the reference samples' rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamfie.fragments import Fragments
from streamfie.kernels import epistates
from streamfie.kernels.likelihood import add_calls
from streamfie.models.patterns import Patterns
from streamfie.models.slots import Located, Slots
from streamfie.models.uxm import class_counts
from streamfie.options import BuildOptions
from streamfie.readers.pieces import collapse
from streamfie.regions import LOW_BITS, Regions, offsets_of, pack

PSEUDOCOUNT = 1.0


@dataclass(frozen=True)
class Summary:
    """Arrays that concatenate across runs of regions."""

    n_cpgs: np.ndarray  # (regions,)
    sites: np.ndarray  # (CpGs,)
    calls: np.ndarray  # (CpGs, 2, cell types): unmethylated, methylated
    thetas: np.ndarray  # (CpGs, 2): high, low
    lambdas: np.ndarray  # (regions, cell types)
    classes: np.ndarray  # (regions, 3, cell types): U, X, M


def summarise(
    reads: Sequence[Fragments],
    counts: Sequence[Fragments],
    regions: Regions,
    first: int,
    stop: int,
    options: BuildOptions,
) -> Summary:
    """`reads` and `counts` have one batch for each cell type, with its donors' rows in any order."""
    reads = [collapse(rows, regions) for rows in reads]
    known = Fragments.concat([rows.known_sites() for rows in (*reads, *counts)])
    keys = np.unique(pack(known.per_call(known.groups), known.sites))
    n_cpgs = np.bincount(keys >> 32, minlength=stop)
    slots = Slots(offsets_of(n_cpgs), (keys & LOW_BITS).astype(np.int32))
    located = [slots.locate(rows) for rows in reads]
    calls = np.zeros((len(reads), len(keys), 2))
    for totals, of_reads, of_counts in zip(calls, located, map(slots.locate, counts), strict=True):
        for rows in (of_reads, of_counts):
            add_calls(rows.offsets, rows.codes, rows.counts, 0, totals.reshape(-1))

    pooled, edges = slots.locate(collapse(Fragments.concat(reads), regions)), np.arange(first, stop + 1)
    thetas, shares = np.empty((len(keys), 2)), np.empty(stop - first)
    arrays = (
        pooled.offsets,
        pooled.codes,
        pooled.counts,
        PSEUDOCOUNT,
        thetas,
        shares,
        np.empty((2 * len(keys), 2)),
    )
    epistates.fit_states(np.searchsorted(pooled.regions, edges), slots.offsets[edges], *arrays)
    lambdas = [_lambdas(rows, thetas, shares, edges, options.lambdas == "paper") for rows in located]
    classes = [class_counts(rows, first, stop, options.min_cpgs) for rows in reads]
    return Summary(
        n_cpgs[first:],
        keys & LOW_BITS,
        calls.transpose(1, 2, 0),
        thetas,
        np.stack(lambdas, axis=1),
        np.stack(classes, axis=2),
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
    return np.bincount(region, rows.counts * posteriors, len(out)) / np.where(
        fragments > 0, fragments, np.nan
    )
