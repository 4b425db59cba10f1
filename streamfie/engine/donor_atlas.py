"""From stored donors to their atlas, and to a verdict on each."""

from functools import partial

import numpy as np

from streamfie.atlas import Atlas
from streamfie.core.regions import Regions
from streamfie.engine.cluster import Workers
from streamfie.engine.donor_samples import DonorSamples, over_donors
from streamfie.models.tally import atlas_of, summarise, tally, with_published_parts
from streamfie.options import BuildOptions
from streamfie.quality.donors import Likeness, likenesses
from streamfie.quality.marker_sums import MarkerSums
from streamfie.store import Stored

# Donors are compared at this many markers, spread evenly, which bounds the memory.
MOST_MARKERS_COMPARED = 20_000


def pool_donors(
    donors: DonorSamples, markers: Regions, workers: Workers, published: BuildOptions | None = None
) -> Atlas:
    """For the default models; and with `published`, for Epistate and UXM too where there are reads."""
    shape = (tuple(donors.by_type), markers, donors.coordinates, donors.are_summed)
    if not (published and donors.have_reads):
        return atlas_of(over_donors(tally, donors, markers, workers), *shape)
    summary = over_donors(partial(summarise, options=published), donors, markers, workers)
    return with_published_parts(atlas_of(summary, *shape), summary, published)


def compare_donors(donors: DonorSamples, markers: Regions, workers: Workers) -> list[Likeness | None]:
    """In the order of `donors.each`."""
    sums = workers.all(_marker_sums, donors.each, len(markers), label="Comparing donors", unit="sample")
    methylated, calls = np.stack(sums, axis=2)
    return likenesses(methylated, calls, donors.types)


def _marker_sums(donor: Stored, n_markers: int) -> np.ndarray:
    found = np.zeros((2, n_markers), np.float32)
    for rows in donor.row_groups():
        sums = MarkerSums.of(rows, None)
        found[:, sums.regions] = sums.methylated, sums.calls
    return found[:, :: -(-n_markers // MOST_MARKERS_COMPARED)].copy()


def flags_of_suspects(donors: DonorSamples, found: list[Likeness | None]) -> dict[str, str]:
    return {
        stored.receipt.sample: likeness.flag(own, list(donors.by_type))
        for stored, own, likeness in zip(donors.each, donors.types.tolist(), found, strict=True)
        if likeness and likeness.is_suspect
    }
