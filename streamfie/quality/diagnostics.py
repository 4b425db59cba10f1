"""Does the atlas explain the sample? Compare what each marker shows with what mixtures of the cell types do."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamfie.atlas.summary import CLEAR_DIFFERENCE, typical_of
from streamfie.core.fragments import READS, Fragments
from streamfie.errors import InputError, some
from streamfie.models.profiles import is_unlike_every_type
from streamfie.models.solver import bounded_maximum
from streamfie.quality.checks import LEAST_REGIONS, REMEDY, Expectations
from streamfie.quality.marker_sums import MarkerSums
from streamfie.store import Stored

# Methylation at markers may be this far off, beyond sampling, before a fit is called poor.
MOST_ERROR = 0.15
# A fit is also poor if it leaves this much of the error that equal shares would have.
MOST_ERROR_OF_EQUAL_SHARES = 0.8
# Plasma from another laboratory than its atlas leaves up to about a tenth unexplained.
MOST_UNEXPLAINED = 0.12
# Markers show few unmethylated fragments, so a small share of stray ones can be most of the evidence.
MOST_STRAY_EVIDENCE = 0.25
# With fewer fragments on its markers than this, a type's share is uncertain by several points.
FEW_TELLING_FRAGMENTS = 30
LEAST_COVERED = 0.5
# Past this depth, a marker says no more about misfit.
SATURATING_FRAGMENTS = 30


@dataclass(frozen=True)
class Markers:
    """What a sample shows at the markers that it covers."""

    regions: np.ndarray
    fragments: np.ndarray
    observed: np.ndarray  # on the scale of the atlas's rates
    # Its sampling variance; NaN with one fragment. Counts hide their fragments, so they have only bounds.
    least_noise: np.ndarray
    noise: np.ndarray
    rates: np.ndarray  # (markers, cell types)

    @staticmethod
    def of(sums: MarkerSums, expected: Expectations, are_reads: bool) -> "Markers":
        calls = np.maximum(sums.calls, 1e-9)
        observed = sums.methylated / calls
        if are_reads:
            fragments = sums.fragments
            scatter = (
                sums.methylated_squared - 2 * observed * sums.products + observed**2 * sums.calls_squared
            )
            least_noise = noise = np.maximum(scatter, 0) / calls**2 * fragments / _less_one(fragments)
        else:
            fragments = sums.fragments / np.maximum(sums.cpgs, 1)  # if all of a marker's CpGs share them
            least_noise = observed * (1 - observed) / _less_one(calls)
            noise = observed * (1 - observed) / _less_one(fragments)
        rates = expected.rates[sums.regions]
        seen = expected.used[sums.regions] & (sums.calls > 0) & ~np.isnan(rates[:, 0])
        return Markers(
            *(values[seen] for values in (sums.regions, fragments, observed, least_noise, noise, rates))
        )

    def excess_error(self, predicted: np.ndarray) -> tuple[float, float]:
        """The mean squared error beyond sampling, and its standard error."""
        known = ~np.isnan(self.noise)
        if known.sum() < LEAST_REGIONS:
            return 0.0, np.inf
        weights = np.minimum(self.fragments[known] - 1, SATURATING_FRAGMENTS)
        weights, excess = weights / weights.sum(), ((self.observed - predicted) ** 2 - self.noise)[known]
        return float(weights @ excess), float(np.linalg.norm(weights * (excess - weights @ excess)))

    def relative_misfit(self, shares: np.ndarray) -> float:
        """The squared error that neither sampling nor the stand-ins explain, over the markers' squared contrast."""
        typical = typical_of(self.rates)
        weights = np.minimum(self.fragments, SATURATING_FRAGMENTS) * ~np.isnan(self.least_noise)
        design = np.column_stack([self.rates @ shares, typical, np.ones(len(typical))])
        weighted = design.T * weights
        residuals = self.observed - design @ np.linalg.lstsq(weighted @ design, weighted @ self.observed)[0]
        contrast = weights @ ((self.rates - typical[:, None]) ** 2).sum(axis=1)
        excess = weights * (residuals**2 - np.nan_to_num(self.least_noise))
        # Less its standard error, so that the noise of a shallow sample does not pass for misfit.
        return max(float(excess.sum() - np.linalg.norm(excess)), 0) / (contrast + 1e-12)

    def regress(
        self, columns: np.ndarray, is_used: np.ndarray | bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The least-squares mixture of the columns, and the variance of each coefficient."""
        weights = np.minimum(self.fragments, 100) * is_used
        errors = (columns - self.observed[:, None]) * np.sqrt(weights / weights.sum())[:, None]
        gram, zeros = errors.T @ errors + 1 + 1e-9 * np.eye(columns.shape[1]), np.zeros((1, columns.shape[1]))
        (shares,) = bounded_maximum(gram[None], zeros + 1, zeros, zeros)
        shares, free = shares / shares.sum(), shares > 0
        influence = np.zeros(errors.shape)
        influence[:, free] = (errors[:, free] * (errors @ shares)[:, None]) @ np.linalg.inv(
            gram[np.ix_(free, free)]
        )
        return shares, (influence**2).sum(axis=0)


def _less_one(counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 1, counts - 1, np.nan)


@dataclass(frozen=True)
class Diagnosis:
    flags: list[str]  # in plain words
    unexplained: float  # NaN where unknown cell types are there to take it
    markers: Markers


@dataclass(frozen=True)
class Outcome:
    """What a fit made of a sample."""

    covered: int  # regions that it used
    shares: np.ndarray  # of the cell types
    stand_ins: Mapping[str, float]
    has_unknowns: bool = False


def diagnose(
    sample: Stored, survey: Fragments, sums: MarkerSums, expected: Expectations, outcome: Outcome
) -> Diagnosis:
    are_reads = sample.receipt.kind == READS
    markers = Markers.of(sums, expected, are_reads)
    fragments = np.zeros(len(expected.used))
    if are_reads:
        fragments[sums.regions] = sums.stored * expected.used[sums.regions]
    else:
        fragments[markers.regions] = markers.fragments
    flags = _depth_flags(fragments, expected) + _coverage_flags(sample, expected, outcome.covered)
    if outcome.has_unknowns:
        return Diagnosis(flags, np.nan, markers)
    unexplained, misfit = float(sum(outcome.stand_ins.values())), []
    if len(markers.regions) >= max(LEAST_REGIONS, 2 * len(expected.cell_types)):
        unexplained = max(unexplained, _missing_share(markers))
        misfit = _poor_fit(markers, survey, expected)
    if not misfit and unexplained > MOST_UNEXPLAINED:
        misfit = [
            f"likely a missing cell type: about {unexplained:.0%} of the sample looks like none in the atlas"
        ]
    if not misfit and "unmethylated" in outcome.stand_ins:
        misfit = _stray_fragments(outcome.stand_ins["unmethylated"], markers, outcome.shares)
    return Diagnosis([*misfit, *flags], min(unexplained, 1.0), markers)


def _stray_fragments(share: float, markers: Markers, shares: np.ndarray) -> list[str]:
    """share: of the fragments, that are wholly unmethylated beyond what the cell types give."""
    if share * markers.fragments.sum() < FEW_TELLING_FRAGMENTS:
        return []
    # The markers' means must have fallen too. Otherwise the states merely have other weights than was derived.
    typical = typical_of(markers.rates)
    spread = abs(markers.rates - typical[:, None]).mean(axis=1)
    fall = np.average(markers.rates @ shares - markers.observed, weights=markers.fragments)
    stray = min(share, fall)
    if stray < MOST_STRAY_EVIDENCE * (stray + np.average(spread, weights=markers.fragments)):
        return []
    return [
        f"likely a missing cell type, such as a tumour: {share:.1%} of the fragments are unmethylated where no "
        "mixture of the atlas's types is"
    ]


def _depth_flags(fragments: np.ndarray, expected: Expectations) -> list[str]:
    telling = fragments @ expected.distinctness  # the fragments that would tell each type from the others
    # Depth cannot help a type that has no marker.
    has_markers = (expected.distinctness[expected.used] >= CLEAR_DIFFERENCE**2).any(axis=0)
    usual = np.median(telling[has_markers] if has_markers.any() else telling)
    if usual < FEW_TELLING_FRAGMENTS:
        return [f"low depth: a cell type's markers have only about {usual:.0f} telling fragments"]
    if blind := [name for name, own in zip(expected.cell_types, telling, strict=True) if own < 0.1 * usual]:
        return [f"uncovered markers: few fragments could show {some(blind)}"]
    return []


def _coverage_flags(sample: Stored, expected: Expectations, covered: int) -> list[str]:
    usable = int(expected.used.sum())
    depth = sample.receipt.fragments / sample.receipt.regions_covered
    reached = min(sample.receipt.regions_covered, usable)
    if expected.needs_every_cpg and covered < 0.8 * reached:
        return [
            f"uncovered markers: thetas could be laid on only {covered:,} of {reached:,}; ingest with --cpgs to use all"
        ]
    if covered < LEAST_COVERED * usable and (depth > 3 or sample.receipt.absent_contigs):
        return [f"uncovered markers: only {covered:,} of {usable:,} could be used"]
    return []


def _poor_fit(markers: Markers, survey: Fragments, expected: Expectations) -> list[str]:
    shares, _ = markers.regress(markers.rates)
    error, error_sd = markers.excess_error(markers.rates @ shares)
    # A mixture of all the types in equal parts knows nothing about this sample.
    ignorant, _ = markers.excess_error(markers.rates.mean(axis=1))
    is_far = error > MOST_ERROR**2 + 2 * error_sd
    if is_far and expected.are_markers and not expected.begins_on_cpgs(survey):
        raise InputError(
            f"the markers do not begin on its CpGs, and no mixture comes within {np.sqrt(error):.2f} of their "
            f"methylation. The likely cause is another genome build. {REMEDY}"
        )
    if is_far or (error > max(4 * error_sd, 0.02**2) and error > MOST_ERROR_OF_EQUAL_SHARES * ignorant):
        return [
            f"poor fit: the markers' methylation is off by {np.sqrt(error):.2f}, and the atlas explains little of it"
        ]
    return []


def _missing_share(markers: Markers) -> float:
    """The share of a cell type that the atlas lacks, or 0 if the markers do not clearly show one."""
    n_types = markers.rates.shape[1]
    # Such a type looks, at each marker, like the types that the marker is not for.
    typical = typical_of(markers.rates) if n_types > 2 else markers.rates.max(axis=1)
    # Its own markers, where no known type stands out, would hide that.
    is_for_known = abs(markers.rates - typical[:, None]).max(axis=1) >= CLEAR_DIFFERENCE
    if is_for_known.sum() < max(LEAST_REGIONS, 2 * n_types) or not is_unlike_every_type(
        typical, markers.rates
    ):
        return 0.0
    shares, variances = markers.regress(np.column_stack([markers.rates, typical]), is_for_known)
    return float(shares[-1]) if shares[-1] > 2.5 * np.sqrt(variances[-1]) else 0.0
