"""Where store meets atlas: refuse a sample that would give a plausible result from the wrong reference."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfie.atlas import Atlas
from streamfie.atlas.summary import distinctness_of, marker_rates, pooled_where_missing
from streamfie.core.fragments import METHYLATED, READS, Fragments
from streamfie.core.ragged import find, pack, spans
from streamfie.core.regions import NO_INDEX, POSITIONS, Regions
from streamfie.errors import InputError
from streamfie.models.base import Model
from streamfie.models.slots import place_counts
from streamfie.models.solver import bounded_maximum
from streamfie.quality.intervals import likeness_of
from streamfie.readers.cpgs import shift_hint
from streamfie.store import Stored

SURVEY_REGIONS, MOST_SURVEY_GROUPS = 2500, 8
LEAST_SITES, LEAST_REGIONS = 10, 20
ROWS_CHECKED = 10_000
# A region with this many fragments shows nearly all of its CpGs.
DEEP = 8
REMEDY = "Use an atlas and regions made for the reads' genome build."


def survey(sample: Stored) -> Fragments:
    """A few row groups from across the genome: enough to see a wrong reference, whatever the sample's size."""
    n_groups = len(sample.receipt.row_groups)
    wanted = int(
        np.clip(
            np.ceil(SURVEY_REGIONS * n_groups / sample.receipt.regions_covered),
            1,
            min(MOST_SURVEY_GROUPS, n_groups),
        )
    )
    return Fragments.concat(list(sample.row_groups([n_groups * i // wanted for i in range(wanted)])))


@dataclass(frozen=True)
class Expectations:
    """What the atlas says of the store's regions, whatever the model."""

    cell_types: tuple[str, ...]
    regions: Regions
    used: np.ndarray
    rates: np.ndarray  # (regions, cell types): about the mean methylation
    site_keys: np.ndarray | None  # packed by region, if the atlas has positions
    n_cpgs: np.ndarray | None  # by region, if the atlas says that and no more
    are_markers: bool  # whether regions should begin and end on CpGs, as published markers do
    needs_every_cpg: bool  # published thetas have no positions
    distinctness: np.ndarray  # (regions, cell types): squared distance from the usual rate

    @staticmethod
    def of(atlas: Atlas, model: Model, regions: Regions, coordinates: str) -> "Expectations":
        keys = n_cpgs = None
        if model.part == "epistates" and (states := atlas.epistates):
            rows = regions.rows_in(states.markers)
            n_cpgs = np.diff(states.offsets)[rows] * (rows >= 0)
            if states.sites is not None:
                keys = pack(
                    np.repeat(np.arange(len(rows)), n_cpgs), states.sites[spans(states.offsets[rows], n_cpgs)]
                )
        elif regions.has_cpg_indices:
            n_cpgs = np.where(regions.start_cpg == NO_INDEX, 0, regions.end_cpg - regions.start_cpg)
        if keys is None and atlas.counts and not atlas.counts.is_summed and atlas.coordinates == coordinates:
            slots, _ = place_counts(atlas, regions, coordinates)
            keys = pack(slots.regions, slots.sites)
        rates = marker_rates(atlas, model.part, regions)
        are_markers = model.part != "counts" and coordinates == POSITIONS and keys is None
        rates = pooled_where_missing(rates)
        is_unplaced = (
            model.part == "epistates" and atlas.epistates is not None and atlas.epistates.sites is None
        )
        distinctness = distinctness_of(atlas, model.part, regions, rates)
        return Expectations(
            atlas.cell_types, regions, model.used, rates, keys, n_cpgs, are_markers, is_unplaced, distinctness
        )

    @cached_property
    def known_rates(self) -> np.ndarray:
        return self.rates[self.used & ~np.isnan(self.rates[:, 0])]

    @cached_property
    def likeness(self) -> np.ndarray:
        return likeness_of(self.known_rates)

    def require_match(self, sample: Stored, rows: Fragments, has_unknowns: bool) -> None:
        """`rows` is the sample's survey."""
        called = rows.take(np.flatnonzero((rows.counts > 0) & self.used[rows.groups])[:ROWS_CHECKED])
        if self.site_keys is not None:
            self._check_sites(called, self.site_keys)
        else:
            self._check_coverage(sample)
            if self.are_markers and sample.receipt.kind == READS:
                self._check_edges(rows)
        if not has_unknowns:  # an unknown cell type may well be the opposite of the known ones
            self._check_chemistry(called)

    def _check_coverage(self, sample: Stored) -> None:
        receipt = sample.receipt
        outside, covered = receipt.dropped.get("outside the regions", 0), receipt.regions_covered
        reachable = (
            len(self.regions) - sum(receipt.absent_contigs.values())
            if receipt.coordinates == POSITIONS
            else len(self.regions)
        )
        if (
            reachable >= 100
            and covered < 0.05 * reachable
            and outside > 20 * receipt.kept
            and receipt.fragments > 5 * covered
        ):
            raise InputError(
                f"its reads miss the markers: they lie deep on {covered:,} of {len(self.regions):,}, and {outside:,} "
                f"lie elsewhere. The likely cause is another genome build or CpG numbering. {REMEDY}"
            )

    def _check_sites(self, called: Fragments, site_keys: np.ndarray) -> None:
        keys = np.unique(pack(called.per_call(called.groups), called.sites))
        matched = int((find(site_keys, keys) >= 0).sum())
        # Both sides may be sparse, but an atlas CpG that a read crosses must be one of the read's.
        first = np.searchsorted(site_keys, pack(called.groups, called.sites[called.offsets[:-1]] - 1))
        stop = np.searchsorted(site_keys, pack(called.groups, called.sites[called.offsets[1:] - 1] + 2))
        depth = np.bincount(first, minlength=len(site_keys) + 1) - np.bincount(
            stop, minlength=len(site_keys) + 1
        )
        crossed = int(np.count_nonzero(np.cumsum(depth)))
        fewer = min(len(keys), int(np.isin(site_keys >> 32, called.groups).sum()))
        if (crossed >= LEAST_SITES and matched < 0.6 * min(crossed, len(keys))) or (
            fewer >= 5 * LEAST_SITES and matched < 0.05 * fewer
        ):
            raise InputError(
                f"its CpGs are not the atlas's: only {matched:,} of {len(keys):,} sites checked are in the atlas"
                f"{shift_hint(keys, site_keys)}. {REMEDY}"
            )

    def _edges(self, rows: Fragments) -> tuple[Fragments, np.ndarray, np.ndarray]:
        """The known CpGs of the deep regions, and how far the first and last lie from the region's ends."""
        known = rows.known_sites()
        depth = np.bincount(rows.groups, rows.counts, len(self.used))
        known = known.take(self.used[known.groups] & (depth[known.groups] >= DEEP))
        first, last = known.sites[known.offsets[:-1]], known.sites[known.offsets[1:] - 1]
        return known, first - self.regions.start[known.groups], self.regions.end[known.groups] - last

    def begins_on_cpgs(self, rows: Fragments) -> bool:
        known, before, _ = self._edges(rows)
        return len(known) < LEAST_REGIONS or bool(np.mean(before <= 1) > 0.2)

    def _check_edges(self, rows: Fragments) -> None:
        known, before, after = self._edges(rows)
        if len(known) < LEAST_REGIONS or np.mean(before == 0) > 0.2:
            return
        agreeing = np.mean(known.lengths == self.n_cpgs[known.groups]) if self.n_cpgs is not None else None
        if agreeing is not None and agreeing >= 0.3:
            return  # the markers hold the right CpGs, whatever their edges
        evidence = (
            f"only {np.mean(before == 0):.0%} of {len(known):,} well-covered markers begin on one of its CpGs"
        )
        # A shift pushes the CpG at one end out of the marker, and leaves the other end one base off.
        if (np.mean(before == 1) > 0.5 and _is_scattered(after)) or (
            np.mean(np.isin(after, (2, 3))) > 0.5 and _is_scattered(before)
        ):
            raise InputError(
                f"its sites are shifted by one base from the markers': {evidence}. Check that both count from 0."
            )
        if agreeing is not None:
            raise InputError(
                f"{evidence}, and {agreeing:.0%} have the atlas's number of CpGs. "
                f"The likely cause is another genome build. {REMEDY}"
            )

    def _check_chemistry(self, called: Fragments) -> None:
        calls, methylated = (
            np.bincount(called.groups, called.counts * n, len(self.used))
            for n in (called.lengths, called.per_row(called.calls == METHYLATED))
        )
        seen = (calls > 0) & ~np.isnan(self.rates[:, 0])
        if seen.sum() < LEAST_REGIONS:
            return
        observed, weights = methylated[seen] / calls[seen], np.minimum(calls[seen], 20)
        straight, inverted = (
            _least_error(self.rates[seen], rates, weights) for rates in (observed, 1 - observed)
        )
        if straight > 0.25 and inverted < 0.6 * straight:
            raise InputError(
                f"its calls look inverted: they are {np.average(observed, weights=weights):.0%} methylated at the "
                f"markers, where the atlas has {self.rates[seen].mean():.0%}. "
                "If this is TAPS data, ingest it with --taps; if not, without."
            )


def _is_scattered(distances: np.ndarray) -> bool:
    return bool(np.unique(distances, return_counts=True)[1].max() < 0.3 * len(distances))


def _least_error(rates: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> float:
    """The root mean squared error of the best mixture of the columns."""
    errors = (rates - observed[:, None]) * np.sqrt(weights / weights.sum())[:, None]
    # Over x ≥ 0, x·(EᵀE + 1)·x / 2 − Σx is least in the direction of the best mixture.
    zeros = np.zeros((1, rates.shape[1]))
    (shares,) = bounded_maximum((errors.T @ errors + 1)[None], zeros + 1, zeros, zeros)
    return float(np.linalg.norm(errors @ shares) / shares.sum())
