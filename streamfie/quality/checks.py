"""Where store meets atlas: refuse a sample that would give a plausible result from the wrong atlas."""

from dataclasses import dataclass

import numpy as np

from streamfie.core.fragments import METHYLATED, READS, Fragments
from streamfie.core.ragged import distinct, find, pack
from streamfie.core.regions import POSITIONS
from streamfie.errors import InputError
from streamfie.models.simplex import best_mixture
from streamfie.quality.expectations import Expectations
from streamfie.quality.markers import LEAST_MARKERS
from streamfie.readers.cpgs import shift_hint
from streamfie.store import Stored
from streamfie.store.schema import Receipt

REMEDY = "Use an atlas and regions made for the reads' genome build."

# A subsample of this size shows a wrong atlas, and costs little however deep the sample is.
SUBSAMPLE_REGIONS = 2500
MOST_SUBSAMPLE_GROUPS = 8
ROWS_CHECKED = 10_000

# A shallow sample also misses most markers. One of another build is deep on the few that it hits by chance,
# and has nearly all of its reads elsewhere.
LEAST_REGIONS_TO_MISS = 100
FEW_COVERED = 0.05
MOST_OUTSIDE_PER_KEPT = 20
DEEP_WHERE_COVERED = 5

# Of the atlas's CpGs that reads cross, variants and filters hide a few. Another build shares a few percent.
LEAST_SITES_CROSSED = 10
LEAST_MATCHED_OF_CROSSED = 0.6
# Counts cross nothing, and both sides may be sparse, so they need more sites and far fewer matches.
LEAST_SITES_LISTED = 50
LEAST_MATCHED_OF_LISTED = 0.05

# A region with this many fragments shows nearly all of its CpGs.
DEEP_FRAGMENTS = 8
# By chance, a few percent of regions begin on a CpG, and about a tenth hold the right number.
LEAST_ON_CPGS = 0.2
LEAST_WITH_RIGHT_COUNT = 0.3
# Distances are scattered if no value has this share.
MOST_COMMON_DISTANCE = 0.3

# No real mixture is this far from its atlas, and then much nearer with its calls swapped.
INVERTED_ERROR = 0.25
MOST_ERROR_WHEN_SWAPPED = 0.6
# Past this many calls, a marker says no more about the chemistry.
SATURATING_CALLS = 20


def subsample(sample: Stored) -> Fragments:
    """A few row groups from across the genome."""
    n_groups = len(sample.receipt.row_groups)
    enough = int(np.ceil(SUBSAMPLE_REGIONS * n_groups / sample.receipt.regions_covered))
    wanted = min(enough, MOST_SUBSAMPLE_GROUPS, n_groups)
    return Fragments.concat(list(sample.row_groups([n_groups * i // wanted for i in range(wanted)])))


def checked_subsample(sample: Stored, expected: Expectations, has_unknowns: bool) -> Fragments:
    """Raises unless it matches the atlas."""
    receipt = sample.receipt
    rows = subsample(sample)
    called = rows.take(np.flatnonzero((rows.counts > 0) & expected.used[rows.groups])[:ROWS_CHECKED])
    if expected.site_keys is not None:
        _check_sites(called, expected.site_keys)
    else:
        _check_coverage(receipt, len(expected.regions))
    if expected.has_edges_on_cpgs and receipt.kind == READS:
        _check_edges(rows, expected)
    if not has_unknowns:  # an unknown cell type may well be the opposite of the known ones
        _check_chemistry(called, expected, bool(receipt.options.get("taps")))
    return rows


def _check_coverage(receipt: Receipt, n_regions: int) -> None:
    outside = receipt.dropped.get("outside the regions", 0)
    covered = receipt.regions_covered
    on_absent_contigs = sum(receipt.absent_contigs.values()) if receipt.coordinates == POSITIONS else 0
    possible = n_regions - on_absent_contigs
    misses_most = possible >= LEAST_REGIONS_TO_MISS and covered < FEW_COVERED * possible
    is_elsewhere = outside > MOST_OUTSIDE_PER_KEPT * receipt.kept
    if misses_most and is_elsewhere and receipt.fragments > DEEP_WHERE_COVERED * covered:
        raise InputError(
            f"its reads miss the markers: they lie deep on {covered:,} of {n_regions:,}, and {outside:,} "
            f"lie elsewhere. The likely cause is another genome build or CpG numbering. {REMEDY}"
        )


def _count_crossed(called: Fragments, site_keys: np.ndarray) -> int:
    """How many of the sites lie between some row's first and last call, give or take a base."""
    first = np.searchsorted(site_keys, pack(called.groups, called.sites[called.offsets[:-1]] - 1))
    stop = np.searchsorted(site_keys, pack(called.groups, called.sites[called.offsets[1:] - 1] + 2))
    size = len(site_keys) + 1
    depth = np.cumsum(np.bincount(first, minlength=size) - np.bincount(stop, minlength=size))
    return int(np.count_nonzero(depth))


def _check_sites(called: Fragments, site_keys: np.ndarray) -> None:
    keys = distinct(pack(called.per_call(called.groups), called.sites))
    matched = int((find(site_keys, keys) >= 0).sum())
    crossed = _count_crossed(called, site_keys)
    listed = min(len(keys), int(np.isin(site_keys >> 32, called.groups).sum()))
    misses_crossed = crossed >= LEAST_SITES_CROSSED and matched < LEAST_MATCHED_OF_CROSSED * min(
        crossed, len(keys)
    )
    misses_listed = listed >= LEAST_SITES_LISTED and matched < LEAST_MATCHED_OF_LISTED * listed
    if misses_crossed or misses_listed:
        raise InputError(
            f"its CpGs are not the atlas's: only {matched:,} of {len(keys):,} sites checked are in the atlas"
            f"{shift_hint(keys, site_keys)}. {REMEDY}"
        )


@dataclass(frozen=True)
class _Edges:
    """The well-covered regions, and the CpGs that a sample knows in each."""

    regions: np.ndarray
    n_cpgs: np.ndarray
    before: np.ndarray  # bases from the region's start to the first
    after: np.ndarray  # from the last to the region's end

    @staticmethod
    def of(rows: Fragments, expected: Expectations, least_fragments: int = DEEP_FRAGMENTS) -> "_Edges":
        depth = np.bincount(rows.groups, rows.counts, len(expected.used))
        known = rows.known_sites()
        known = known.take(expected.used[known.groups] & (depth[known.groups] >= least_fragments))
        return _Edges(
            regions=known.groups,
            n_cpgs=known.lengths,
            before=known.sites[known.offsets[:-1]] - expected.regions.start[known.groups],
            after=expected.regions.end[known.groups] - known.sites[known.offsets[1:] - 1],
        )

    @property
    def look_shifted(self) -> bool:
        """A shift pushes the CpG at one end out of the marker, and leaves the other end one base off."""
        to_the_right = np.mean(self.before == 1) > 0.5 and _is_scattered(self.after)
        to_the_left = np.mean(np.isin(self.after, (2, 3))) > 0.5 and _is_scattered(self.before)
        return bool(to_the_right or to_the_left)


def _is_scattered(distances: np.ndarray) -> bool:
    _, counts = np.unique(distances, return_counts=True)
    return bool(counts.max() < MOST_COMMON_DISTANCE * len(distances))


def seldom_begins_on_cpgs(rows: Fragments, expected: Expectations) -> bool:
    """At any depth. Even a lone fragment on a short marker mostly covers its first CpG."""
    edges = _Edges.of(rows, expected, least_fragments=1)
    return len(edges.regions) >= LEAST_MARKERS and bool(np.mean(edges.before == 0) < LEAST_ON_CPGS)


def begins_on_cpgs(rows: Fragments, expected: Expectations) -> bool:
    """True also if the sample is too shallow to tell."""
    edges = _Edges.of(rows, expected)
    return len(edges.regions) < LEAST_MARKERS or bool(np.mean(edges.before <= 1) > LEAST_ON_CPGS)


def _check_edges(rows: Fragments, expected: Expectations) -> None:
    edges = _Edges.of(rows, expected)
    if len(edges.regions) < LEAST_MARKERS:
        return
    on_cpgs = np.mean(edges.before == 0)
    if on_cpgs > LEAST_ON_CPGS:
        return
    agreeing = None if expected.n_cpgs is None else np.mean(edges.n_cpgs == expected.n_cpgs[edges.regions])
    if agreeing is not None and agreeing >= LEAST_WITH_RIGHT_COUNT:
        return  # the markers hold the right CpGs, whatever their edges
    evidence = f"only {on_cpgs:.0%} of {len(edges.regions):,} well-covered markers begin on one of its CpGs"
    if edges.look_shifted:
        raise InputError(
            f"its sites are shifted by one base from the markers': {evidence}. Check that both count from 0."
        )
    if agreeing is not None:
        raise InputError(
            f"{evidence}, and {agreeing:.0%} have the atlas's number of CpGs. "
            f"The likely cause is another genome build. {REMEDY}"
        )


def _check_chemistry(called: Fragments, expected: Expectations, was_inverted: bool) -> None:
    n_regions = len(expected.used)
    calls = np.bincount(called.groups, called.counts * called.lengths, n_regions)
    methylated = np.bincount(
        called.groups, called.counts * called.per_row(called.calls == METHYLATED), n_regions
    )
    seen = (calls > 0) & ~np.isnan(expected.rates[:, 0])
    if seen.sum() < LEAST_MARKERS:
        return
    rates = expected.rates[seen]
    observed = methylated[seen] / calls[seen]
    weights = np.minimum(calls[seen], SATURATING_CALLS)
    as_stored = best_mixture(rates, observed, weights).error
    if as_stored <= INVERTED_ERROR:
        return
    if best_mixture(rates, 1 - observed, weights).error < MOST_ERROR_WHEN_SWAPPED * as_stored:
        raise InputError(
            f"its calls look inverted: they are {np.average(observed, weights=weights):.0%} methylated at the "
            f"markers, where the atlas has {rates.mean():.0%}. "
            + (
                "Ingest it without --taps."
                if was_inverted
                else "If this is TAPS data, ingest it with --taps."
            )
        )
