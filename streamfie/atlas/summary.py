"""What an atlas says at a glance: each marker's methylation, and which cell types look alike."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfie.atlas import PARTS, Atlas
from streamfie.core.ragged import pack, spans
from streamfie.core.regions import Regions

# Two cell types differ at a marker if their methylation is this far apart.
CLEAR_DIFFERENCE = 0.3
ROWS_TO_COMPARE = 20_000


def pooled_where_missing(values: np.ndarray) -> np.ndarray:
    """Each NaN replaced by the mean of its row. A row with no values stays NaN."""
    is_known = ~np.isnan(values)
    known = is_known.sum(axis=1, keepdims=True)
    pooled = np.nansum(values, axis=1, keepdims=True) / np.where(known, known, np.nan)
    return np.where(is_known, values, pooled)


def typical_of(values: np.ndarray) -> np.ndarray:
    """The median cell type's value in each row, without the NaNs. Many times quicker than `np.nanmedian`."""
    ordered = np.sort(values, axis=1)  # NaNs go last
    known = np.count_nonzero(ordered == ordered, axis=1)
    rows = np.arange(len(values))
    return (ordered[rows, (known - 1) // 2] + ordered[rows, known // 2]) / 2


def row_sums(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The sums of consecutive runs of rows, of these lengths."""
    out = np.zeros((len(lengths), *values.shape[1:]))
    out[lengths > 0] = np.add.reduceat(values, (np.cumsum(lengths) - lengths)[lengths > 0])
    return out


def marker_rates(atlas: Atlas, part: str, regions: Regions) -> np.ndarray:
    """(regions, cell types): about the mean methylation, by one part of the atlas. NaN where it is silent."""
    with np.errstate(invalid="ignore"):
        if part == "counts" and (counts := atlas.counts):
            if not counts.is_summed:
                rows, lengths = cpgs_in(counts.loci, regions.measured_in(atlas.coordinates))
                return row_sums(counts.methylated[rows], lengths) / row_sums(counts.depth[rows], lengths)
            markers, rates = counts.loci, counts.methylated / counts.depth
        elif part == "epistates" and (states := atlas.epistates):
            sizes = np.diff(states.offsets)
            high, low = (
                row_sums(np.nan_to_num(values), sizes) / sizes for values in (states.high, states.low)
            )
            markers, rates = states.markers, low[:, None] + (high - low)[:, None] * states.lambdas
        elif classes := atlas.classes:
            markers, rates = (
                classes.markers,
                np.where(classes.is_m_class[:, None], classes.fractions, 1 - classes.fractions),
            )
    return np.concatenate([rates, np.full((1, rates.shape[1]), np.nan)])[regions.rows_in(markers)]


def distinctness_of(atlas: Atlas, part: str, regions: Regions, rates: np.ndarray) -> np.ndarray:
    """(regions, cell types): the mean squared distance of a type's methylation from the usual one."""

    filled = np.nan_to_num(rates)
    by_region = (
        filled - (np.median(filled, axis=1, keepdims=True) if rates.shape[1] > 2 else filled[:, ::-1])
    ) ** 2
    if part != "counts" or not (counts := atlas.counts) or counts.is_summed:
        return by_region
    # Types may differ CpG by CpG and agree on average. Sampling noise must not pass for that.
    rows, lengths = cpgs_in(counts.loci, regions.measured_in(atlas.coordinates))
    methylated, depth = counts.methylated[rows].astype(np.float32), counts.depth[rows].astype(np.float32)
    pooled = methylated.sum(axis=1, keepdims=True) / np.maximum(depth.sum(axis=1, keepdims=True), 1e-9)
    own = methylated / np.maximum(depth, 1e-9)
    squares = ((own - pooled) ** 2 - own * (1 - own) / np.maximum(depth - 1, 1)) * (depth > 1)
    by_cpg = row_sums(squares, lengths) / np.maximum(lengths, 1)[:, None]
    return np.where(by_cpg > 2 * by_region + 0.02, by_cpg, by_region)


def cpgs_in(loci: Regions, regions: Regions, starts: np.ndarray | None = None) -> tuple[Any, np.ndarray]:
    """The rows of `loci` that lie in each region, from its start or from `starts`, and how many each has."""
    keys = pack(regions.contig_ids(loci.contigs)[loci.contig], loci.start)
    order = np.argsort(keys, kind="stable")
    edges = (regions.start if starts is None else starts, regions.end)
    first, stop = (np.searchsorted(keys[order], pack(regions.contig, edge)) for edge in edges)
    lengths = np.maximum(stop - first, 0)
    rows = order[spans(first, lengths)]
    # Usually the regions take every row, and a slice saves copying the atlas.
    return slice(None) if np.array_equal(rows, np.arange(len(loci))) else rows, lengths


def inseparable(atlas: Atlas, part: str) -> list[tuple[int, int]]:
    """The pairs of cell types whose columns are all but equal."""
    if part == "counts" and (counts := atlas.counts):
        rows = slice(None, None, len(counts.depth) // ROWS_TO_COMPARE + 1)
        values = counts.methylated[rows] / np.where(counts.depth[rows] > 0, counts.depth[rows], np.nan)
    else:
        values = getattr(getattr(atlas, part), "lambdas" if part == "epistates" else "fractions")
    values = np.nan_to_num(pooled_where_missing(values))
    products = values.T @ values
    distances = np.diag(products)[:, None] + np.diag(products) - 2 * products
    pairs = np.triu_indices(len(products), 1)
    limit = 1e-3 * np.median(distances[pairs]) + 1e-9 * len(values) if len(products) > 1 else 0
    return [(int(a), int(b)) for a, b in zip(*pairs, strict=True) if distances[a, b] <= limit]


@dataclass(frozen=True)
class Overview:
    rates: np.ndarray  # (markers, cell types), for the markers that have any
    targets: np.ndarray  # the cell type that stands out most at each
    cell_types: list[tuple[str, int, int]]  # name, markers where it stands out, markers where it has no value
    hard_pairs: list[tuple[str, str, int]]  # two names and the markers that tell them apart, fewest first


def overview(atlas: Atlas) -> Overview:
    rates = marker_rates(atlas, next(part for part in PARTS if getattr(atlas, part)), atlas.markers)
    rates, names = rates[~np.isnan(rates).all(axis=1)], atlas.cell_types
    filled = pooled_where_missing(rates)
    distances = abs(filled - np.median(filled, axis=1, keepdims=True)) * (1 + (len(names) == 2))
    targets = distances.argmax(axis=1) if len(names) > 2 else filled.argmin(axis=1)
    own = np.bincount(targets[distances.max(axis=1) >= CLEAR_DIFFERENCE], minlength=len(names))
    columns = filled.T.copy()
    pairs = [
        (names[a], names[b], int((abs(columns[a] - columns[b]) >= CLEAR_DIFFERENCE).sum()))
        for a, b in itertools.combinations(range(len(names)), 2)
    ]
    per_type = list(zip(names, own.tolist(), np.isnan(rates).sum(axis=0).tolist(), strict=True))
    return Overview(rates, targets, per_type, sorted(pairs, key=lambda pair: pair[2]))
