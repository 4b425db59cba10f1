"""How far a new donor is misread: fit the atlas's own donors, each under an atlas that lacks it."""

from dataclasses import dataclass, replace

import numpy as np

from streamfie import models
from streamfie.atlas import Donors
from streamfie.cluster import Workers
from streamfie.fragments import READS
from streamfie.models.references import atlas_of, tally
from streamfie.options import FitOptions
from streamfie.progress import track
from streamfie.regions import Regions
from streamfie.results import Estimate
from streamfie.workflows.estimate import Fitting, estimate_each
from streamfie.workflows.references import References, over_references

# Each fold costs another pass over the references.
FOLDS = 3


@dataclass(frozen=True)
class _LeftOut:
    cell_type: int
    estimate: Estimate
    likeness: np.ndarray  # of the fold's atlas


def measure_donors(references: References, markers: Regions, workers: Workers) -> Donors | None:
    """None if no cell type has two donors."""
    cell_types = tuple(references.donors)
    found: dict[bool, list[_LeftOut]] = {True: [], False: []}  # fitted as reads, and as counts
    for fold in range(FOLDS):
        left_out = {
            stored.receipt.sample: (column, stored)
            for column, donors in enumerate(references.donors.values())
            if len(donors) > 1
            for stored in donors[fold::FOLDS]
        }
        if not left_out:
            break
        kept = {
            name: [stored for stored in donors if stored.receipt.sample not in left_out]
            for name, donors in references.donors.items()
        }
        tallied = over_references(tally, replace(references, donors=kept), markers, workers)
        atlas = atlas_of(tallied, cell_types, markers, references.coordinates)
        for as_reads, outcomes in found.items():
            samples = [
                stored for _, stored in left_out.values() if stored.receipt.kind == READS or not as_reads
            ]
            if not samples:
                continue
            setting = (atlas, markers, references.coordinates, FitOptions())
            fitting = Fitting.of(models.choose(None, atlas, as_reads, joint=False)(*setting), *setting)
            estimates = track(estimate_each(samples, fitting, workers), len(samples), "Leaving donors out")
            outcomes += [
                _LeftOut(left_out[estimate.sample][0], estimate, fitting.expected.likeness)
                for estimate in sorted(estimates, key=lambda estimate: estimate.sample)
                if estimate.converged
            ]
    if not any(found.values()):
        return None
    return Donors(reads=_leaks(found[True], len(cell_types)), counts=_leaks(found[False], len(cell_types)))


def _leaks(donors: list[_LeftOut], n_types: int) -> np.ndarray:
    """The mean squared share, beyond sampling, that each type's donors gave to each other type."""
    if not donors:
        return np.full((n_types, n_types), np.nan)
    squares = np.zeros((n_types, n_types))
    for donor in donors:
        squares[donor.cell_type] += np.square(donor.estimate.proportion) - np.square(
            donor.estimate.sampling_error
        )
    squares = np.maximum(squares, 0) * (1 - np.eye(n_types))
    n_donors = np.bincount([donor.cell_type for donor in donors], minlength=n_types)[:, None]
    # A few donors can agree by chance, so each type gets one more, who is as odd as the atlas's mean donor.
    likeness = np.mean([donor.likeness for donor in donors], axis=0)
    usual = likeness * squares.sum() / (n_donors * likeness).sum()
    return (squares + usual) / (n_donors + 1)
