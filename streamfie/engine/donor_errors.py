"""How far a new donor is misread: fit the atlas's own donors, each under an atlas that lacks it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamfie import models
from streamfie.atlas import Atlas, Counts, Donors
from streamfie.core.fragments import READS
from streamfie.core.regions import Regions
from streamfie.engine.cluster import Workers
from streamfie.engine.donor_atlas import pool_donors
from streamfie.engine.donor_samples import DonorSamples
from streamfie.engine.estimate import estimate_each
from streamfie.engine.fitting import Fitting
from streamfie.engine.outcome import Estimate
from streamfie.io.progress import track
from streamfie.options import FitOptions
from streamfie.store import Stored

# Each fold costs another pass over the donors.
FOLDS = 3
# The error that a donor's markers share shows in a part of them, so a large atlas uses only its first.
MARKERS_PER_TYPE = 50
LEAST_MARKERS = 2500


@dataclass(frozen=True)
class _Fold:
    atlas: Atlas  # of the other donors
    left_out: list[Stored]


@dataclass(frozen=True)
class _Fits:
    """Of the left-out donors, under the default model for one kind of sample."""

    estimates: list[Estimate]
    confusability: np.ndarray


@dataclass(frozen=True)
class DonorErrors:
    reads: _Fits
    counts: _Fits
    type_of: dict[str, int]

    @staticmethod
    def measure(donors: DonorSamples, markers: Regions, workers: Workers) -> "DonorErrors | None":
        """None if no cell type has two donors."""
        folds = list(_folds(donors, markers, workers))
        if not folds:
            return None
        names = (stored.receipt.sample for stored in donors.each)
        return DonorErrors(
            reads=_fit(folds, True, markers, workers),
            counts=_fit(folds, False, markers, workers),
            type_of=dict(zip(names, donors.types.tolist(), strict=True)),
        )

    def leaks(self, without: Collection[str] = ()) -> Donors:
        """As the donors show them, less those that are named."""

        def of(fits: _Fits) -> np.ndarray:
            kept = [own for own in fits.estimates if own.sample not in without]
            if not kept:
                return np.full(fits.confusability.shape, np.nan)
            return _leaks(kept, [self.type_of[own.sample] for own in kept], fits.confusability)

        return Donors(reads=of(self.reads), counts=of(self.counts))


def _fit(folds: list[_Fold], as_reads: bool, markers: Regions, workers: Workers) -> _Fits:
    estimates: list[Estimate] = []
    confusabilities = []
    for fold in folds:
        samples = [stored for stored in fold.left_out if stored.receipt.kind == READS or not as_reads]
        setting = (fold.atlas, markers, fold.atlas.coordinates, FitOptions())
        model = models.choose(None, fold.atlas, as_reads, joint=False)(*setting)
        if samples and model.used.any():
            fitting = Fitting.of(model, *setting)
            estimates += track(estimate_each(samples, fitting, workers), len(samples), "Leaving donors out")
            confusabilities.append(fitting.expected.confusability)
    fitted = sorted((own for own in estimates if own.converged), key=lambda own: own.sample)
    n_types = len(folds[0].atlas.cell_types)
    return _Fits(fitted, np.mean(confusabilities or [np.zeros((n_types, n_types))], axis=0))


def _folds(donors: DonorSamples, markers: Regions, workers: Workers) -> Iterator[_Fold]:
    n_used = min(max(MARKERS_PER_TYPE * len(donors.by_type), LEAST_MARKERS), len(markers))
    used = markers.take(np.arange(n_used))
    for fold in range(FOLDS):
        left_out = [stored for own in donors.by_type.values() if len(own) > 1 for stored in own[fold::FOLDS]]
        if not left_out:
            return
        atlas = pool_donors(donors.without(left_out), used, workers)
        if atlas.part(Counts).depth.any():
            yield _Fold(atlas, [_before(stored, n_used) for stored in left_out])


def _before(stored: Stored, stop_region: int) -> Stored:
    """The sample without the row groups that begin at or after a region."""
    row_groups = [group for group in stored.receipt.row_groups if group[0] < stop_region]
    return replace(
        stored, receipt=replace(stored.receipt, row_groups=row_groups or stored.receipt.row_groups)
    )


def _leaks(estimates: list[Estimate], cell_types: list[int], confusability: np.ndarray) -> np.ndarray:
    """The mean squared share, beyond sampling, that each type's donors gave to each other type."""
    squares = np.zeros(confusability.shape)
    for estimate, cell_type in zip(estimates, cell_types, strict=True):
        squares[cell_type] += np.square(estimate.proportion) - np.square(estimate.sampling_error)
    squares = np.maximum(squares, 0) * (1 - np.eye(len(squares)))
    n_donors = np.bincount(cell_types, minlength=len(squares))[:, None]
    # A few donors can agree by chance, so each type gets one more, who is as odd as the atlas's mean donor.
    usual = confusability * squares.sum() / (n_donors * confusability).sum()
    return (squares + usual) / (n_donors + 1)
