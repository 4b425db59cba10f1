"""Does the fit explain the sample? Compare what each marker shows with what the proportions predict."""

from dataclasses import dataclass

import numpy as np

from streamfie.atlas.summary import CLEAR_DIFFERENCE
from streamfie.errors import InputError, some
from streamfie.fragments import METHYLATED, READS, Fragments
from streamfie.models.solver import bounded_maximum
from streamfie.models.uxm import M, U, classes_of
from streamfie.store import Stored
from streamfie.workflows.checks import LEAST_REGIONS, REMEDY, Expectations

# Methylation at markers may be this far off, beyond sampling, before a fit is called poor.
MOST_ERROR = 0.15
MOST_UNEXPLAINED = 0.8
LEAST_MISSING_SHARE = 0.12
# With fewer fragments on its markers than this, a type's share is uncertain by several points.
FEW_TELLING_FRAGMENTS = 30
LEAST_COVERED = 0.5


@dataclass(frozen=True)
class Markers:
    """What a sample shows at the markers that it covers."""

    regions: np.ndarray
    fragments: np.ndarray
    observed: np.ndarray  # on the scale of the atlas's rates
    noise: np.ndarray  # its sampling variance; NaN with one fragment
    rates: np.ndarray  # (markers, cell types)

    @staticmethod
    def of(rows: Fragments, expected: Expectations, are_reads: bool) -> "Markers":
        calls, methylated = rows.lengths, rows.per_row(rows.calls == METHYLATED)
        if expected.class_rule:  # a UXM table's rate is the share of fragments outside class U, or inside M
            min_cpgs, is_m_class = expected.class_rule
            classes, calls = classes_of(methylated, calls, min_cpgs), calls >= min_cpgs
            methylated = calls * np.where(is_m_class[rows.groups], classes == M, classes != U)
        size = len(expected.used)
        fragments, total, above = np.array(
            [np.bincount(rows.groups, rows.counts * v, size) for v in (calls > 0, calls, methylated)], float
        )
        observed = above / np.maximum(total, 1e-9)
        if are_reads:
            scatter = np.bincount(
                rows.groups, rows.counts * (methylated - calls * observed[rows.groups]) ** 2, size
            )
            noise = (
                scatter
                / np.maximum(total, 1e-9) ** 2
                * fragments
                / np.where(fragments > 1, fragments - 1, np.nan)
            )
        else:  # counts hide their fragments: allow for all of a marker's CpGs sharing them
            fragments = fragments / np.maximum(np.bincount(rows.groups, calls * (rows.counts == 0), size), 1)
            noise = observed * (1 - observed) / np.where(fragments > 1, fragments - 1, np.nan)
        seen = np.flatnonzero(expected.used & (total > 0) & ~np.isnan(expected.rates[:, 0]))
        return Markers(seen, fragments[seen], observed[seen], noise[seen], expected.rates[seen])

    def excess_error(self, predicted: np.ndarray) -> tuple[float, float]:
        """The mean squared error beyond sampling, and its standard error."""
        known = ~np.isnan(self.noise)
        if known.sum() < LEAST_REGIONS:
            return 0.0, np.inf
        weights = np.minimum(self.fragments[known] - 1, 30)
        weights, excess = weights / weights.sum(), ((self.observed - predicted) ** 2 - self.noise)[known]
        return float(weights @ excess), float(np.linalg.norm(weights * (excess - weights @ excess)))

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


def telling_fragments(
    sample: Stored, survey: Fragments, expected: Expectations, markers: Markers
) -> np.ndarray:
    """For each cell type, about how many of the sample's fragments would tell it from the others."""
    fragments = np.bincount(survey.groups, survey.counts, len(expected.used)) * expected.used
    if sample.receipt.kind != READS:
        fragments[markers.regions] = markers.fragments
    return fragments @ expected.distinctness * sample.receipt.fragments / survey.counts.sum()


def diagnose(
    sample: Stored,
    survey: Fragments,
    expected: Expectations,
    cell_types: tuple[str, ...],
    covered: int,
    has_unknowns: bool,
) -> tuple[list[str], np.ndarray]:
    """Flags in plain words, and each cell type's telling fragments."""
    markers = Markers.of(survey, expected, sample.receipt.kind == READS)
    telling, flags = telling_fragments(sample, survey, expected, markers), []
    if len(markers.regions) >= max(LEAST_REGIONS, 2 * len(cell_types)) and not has_unknowns:
        flags += _misfit(markers, survey, expected)
    usable = int(expected.used.sum())
    if np.median(telling) < FEW_TELLING_FRAGMENTS:
        flags.append(
            f"low depth: a cell type's markers have only about {np.median(telling):.0f} telling fragments"
        )
    elif blind := [
        name for name, n in zip(cell_types, telling, strict=False) if n < 0.1 * np.median(telling)
    ]:
        flags.append(f"uncovered markers: few fragments could show {some(blind)}")
    depth, reached = (
        sample.receipt.fragments / sample.receipt.regions_covered,
        min(sample.receipt.regions_covered, usable),
    )
    if expected.needs_every_cpg and covered < 0.8 * reached:
        flags.append(
            f"uncovered markers: thetas could be laid on only {covered:,} of {reached:,}; ingest with --cpgs to use all"
        )
    elif covered < LEAST_COVERED * usable and (depth > 3 or sample.receipt.absent_contigs):
        flags.append(f"uncovered markers: only {covered:,} of {usable:,} could be used")
    return flags, telling


def _misfit(markers: Markers, survey: Fragments, expected: Expectations) -> list[str]:
    n_types = markers.rates.shape[1]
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
    if is_far or (error > max(4 * error_sd, 0.02**2) and error > MOST_UNEXPLAINED * ignorant):
        return [
            f"poor fit: the markers' methylation is off by {np.sqrt(error):.2f}, and the atlas explains little of it"
        ]
    # A type that the atlas lacks looks, at each marker, like the types that the marker is not for.
    typical = np.median(markers.rates, axis=1) if n_types > 2 else markers.rates.max(axis=1)
    # Its own markers, where no known type stands out, would hide that.
    is_for_known = abs(markers.rates - typical[:, None]).max(axis=1) >= CLEAR_DIFFERENCE
    if is_for_known.sum() < max(LEAST_REGIONS, 2 * n_types):
        return []
    shares, variances = markers.regress(np.column_stack([markers.rates, typical]), is_for_known)
    if shares[-1] > max(LEAST_MISSING_SHARE, 2.5 * np.sqrt(variances[-1])):
        return [
            f"likely a missing cell type: about {shares[-1]:.0%} of the sample looks like none in the atlas"
        ]
    return []
