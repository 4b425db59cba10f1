"""What an atlas says at a glance: each marker's methylation, and which cell types look alike."""

import itertools
from dataclasses import dataclass

import numpy as np

from streamfie.atlas import Atlas, Methylation
from streamfie.atlas.rates import CLEAR_DIFFERENCE, pooled_where_missing, squared_distances

# Two cell types are all but equal if their squared distance is this share of the median pair's.
INSEPARABLE_DISTANCE = 1e-3
ROUNDING_PER_ROW = 1e-9


def inseparable(part: Methylation) -> list[tuple[int, int]]:
    """The pairs of cell types whose columns are all but equal."""
    values = np.nan_to_num(pooled_where_missing(part.signature()))
    pairs = list(itertools.combinations(range(values.shape[1]), 2))
    if not pairs:
        return []
    distances = squared_distances(values)
    usual = np.median([distances[pair] for pair in pairs])
    limit = INSEPARABLE_DISTANCE * usual + ROUNDING_PER_ROW * len(values)
    return [pair for pair in pairs if distances[pair] <= limit]


@dataclass(frozen=True)
class Overview:
    rates: np.ndarray  # (markers, cell types), for the markers that have any
    targets: np.ndarray  # the cell type that stands out most at each
    cell_types: list[tuple[str, int, int]]  # name, markers where it stands out, markers where it has no value
    hard_pairs: list[tuple[str, str, int]]  # two names and the markers that tell them apart, fewest first


def overview(atlas: Atlas) -> Overview:
    names = atlas.cell_types
    rates = atlas.methylation[0].marker_rates(atlas.markers, atlas.coordinates)
    rates = rates[~np.isnan(rates).all(axis=1)]
    filled = pooled_where_missing(rates)
    distances = abs(filled - np.median(filled, axis=1, keepdims=True))
    targets = distances.argmax(axis=1)
    if len(names) == 2:  # both are halfway from their median, so a marker goes to the less methylated
        distances *= 2
        targets = filled.argmin(axis=1)
    own_markers = np.bincount(targets[distances.max(axis=1) >= CLEAR_DIFFERENCE], minlength=len(names))
    without_value = np.isnan(rates).sum(axis=0)
    columns = filled.T.copy()
    pairs = [
        (names[a], names[b], int((abs(columns[a] - columns[b]) >= CLEAR_DIFFERENCE).sum()))
        for a, b in itertools.combinations(range(len(names)), 2)
    ]
    per_type = list(zip(names, own_markers.tolist(), without_value.tolist(), strict=True))
    return Overview(rates, targets, per_type, sorted(pairs, key=lambda pair: pair[2]))


@dataclass(frozen=True)
class Standing:
    """How one cell type stands among the others."""

    own_markers: int  # at which it differs clearly from every other type
    nearest: list[tuple[str, int]]  # each other type, with the markers that tell them apart; nearest first


def standing_of(atlas: Atlas, name: str) -> Standing:
    rates = atlas.methylation[0].marker_rates(atlas.markers, atlas.coordinates)
    column = atlas.cell_types.index(name)
    rates = pooled_where_missing(rates[~np.isnan(rates[:, column])])
    distances = abs(np.delete(rates, column, axis=1) - rates[:, [column]])
    others = [other for other in atlas.cell_types if other != name]
    is_apart = distances >= CLEAR_DIFFERENCE
    nearest = [
        (others[other], int(is_apart[:, other].sum())) for other in (distances**2).sum(axis=0).argsort()
    ]
    return Standing(int(is_apart.all(axis=1).sum()), nearest)
