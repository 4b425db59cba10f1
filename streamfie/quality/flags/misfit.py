"""Does the atlas explain the sample? Only the gravest finding is given."""

import numpy as np

from streamfie.atlas.rates import typical_of
from streamfie.core.fragments import READS
from streamfie.errors import InputError
from streamfie.quality.checks import REMEDY, begins_on_cpgs, seldom_begins_on_cpgs
from streamfie.quality.evidence import Evidence
from streamfie.quality.flags.depth import FEW_INFORMATIVE_FRAGMENTS

# Methylation at markers may be this far off, beyond sampling and two standard errors, before a fit is called poor.
MOST_ERROR = 0.15
Z_OF_LARGE_ERROR = 2
# A fit is also poor if it leaves this much of the error that equal shares would have. That ratio means
# something only where the error is far beyond both chance and rounding.
MOST_ERROR_OF_EQUAL_SHARES = 0.8
Z_OF_ANY_ERROR = 4
NEGLIGIBLE_ERROR = 0.02
# Plasma from another laboratory than its atlas leaves up to about a tenth unexplained.
MOST_UNEXPLAINED = 0.12
# Markers show few unmethylated fragments, so a small share of stray ones can be most of the evidence.
MOST_STRAY_EVIDENCE = 0.25


def flags(evidence: Evidence) -> list[str]:
    if evidence.has_unknowns:
        return []
    return (
        _poor_fit(evidence) or _other_build(evidence) or _missing_type(evidence) or _stray_fragments(evidence)
    )


def _poor_fit(evidence: Evidence) -> list[str]:
    markers = evidence.markers
    if not markers.are_enough:
        return []
    error, error_sd = markers.excess_error(markers.rates @ markers.best_mixture(markers.rates).shares)
    # A mixture of all the types in equal parts knows nothing about this sample.
    error_of_equal_shares, _ = markers.excess_error(markers.rates.mean(axis=1))
    is_far = error > MOST_ERROR**2 + Z_OF_LARGE_ERROR * error_sd
    is_real = error > max(Z_OF_ANY_ERROR * error_sd, NEGLIGIBLE_ERROR**2)
    expected = evidence.expected
    if is_far and expected.has_edges_on_cpgs and not begins_on_cpgs(evidence.subsample, expected):
        raise InputError(
            f"the markers do not begin on its CpGs, and no mixture comes within {np.sqrt(error):.2f} of their "
            f"methylation. The likely cause is another genome build. {REMEDY}"
        )
    if is_far or (is_real and error > MOST_ERROR_OF_EQUAL_SHARES * error_of_equal_shares):
        return [
            f"poor fit: the markers' methylation is off by {np.sqrt(error):.2f}, and the atlas explains little of it"
        ]
    return []


def _other_build(evidence: Evidence) -> list[str]:
    """For a sample too shallow for the checks that refuse one. A table with loose edges would still fit."""
    markers = evidence.markers
    if not (evidence.expected.has_edges_on_cpgs and evidence.receipt.kind == READS):
        return []
    if not seldom_begins_on_cpgs(evidence.subsample, evidence.expected) or markers.follow_the_atlas():
        return []
    return [
        "likely another genome build: the markers do not begin on its CpGs, and their methylation does not follow "
        "the atlas. Use an atlas and regions made for the reads' build"
    ]


def _missing_type(evidence: Evidence) -> list[str]:
    share = evidence.unexplained
    if share <= MOST_UNEXPLAINED:
        return []
    return [f"likely a missing cell type: about {share:.0%} of the sample looks like none in the atlas"]


def _stray_fragments(evidence: Evidence) -> list[str]:
    """Fragments that are wholly unmethylated, beyond what the cell types give."""
    markers = evidence.markers
    share = evidence.stand_ins.get("unmethylated", 0.0)
    if share * markers.fragments.sum() < FEW_INFORMATIVE_FRAGMENTS:
        return []
    # The markers' means must have fallen too. Otherwise the states merely have other weights than was derived.
    fall = np.average(markers.rates @ evidence.shares - markers.observed, weights=markers.fragments)
    stray = min(share, fall)
    spread = abs(markers.rates - typical_of(markers.rates)[:, None]).mean(axis=1)
    if stray < MOST_STRAY_EVIDENCE * (stray + np.average(spread, weights=markers.fragments)):
        return []
    return [
        f"likely a missing cell type, such as a tumour: {share:.1%} of the fragments are unmethylated where no "
        "mixture of the atlas's types is"
    ]
