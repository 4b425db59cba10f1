"""Arithmetic on tables of (markers, cell types) in which NaN means unknown."""

import numpy as np

# Two cell types differ at a marker if their methylation is this far apart.
CLEAR_DIFFERENCE = 0.3


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where the whole is 0."""
    return part / np.where(whole > 0, whole, np.nan)


def pooled_where_missing(values: np.ndarray) -> np.ndarray:
    """Each NaN replaced by the mean of its row. A row with no values stays NaN."""
    is_known = ~np.isnan(values)
    pooled = ratio(np.nansum(values, axis=1, keepdims=True), is_known.sum(axis=1, keepdims=True))
    return np.where(is_known, values, pooled)


def typical_of(values: np.ndarray) -> np.ndarray:
    """The median cell type's value in each row, without the NaNs. Many times quicker than `np.nanmedian`."""
    ordered = np.sort(values, axis=1)  # NaNs go last
    known = np.count_nonzero(~np.isnan(ordered), axis=1)
    rows = np.arange(len(values))
    return (ordered[rows, (known - 1) // 2] + ordered[rows, known // 2]) / 2


def squared_distances(values: np.ndarray) -> np.ndarray:
    """(cell types, cell types), between the columns of a table with no NaN."""
    products = values.T @ values
    return np.diag(products)[:, None] + np.diag(products) - 2 * products
