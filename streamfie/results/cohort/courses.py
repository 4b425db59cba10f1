"""Each subject's course over time, and whether a change between visits exceeds sampling error."""

import re
from datetime import date

import numpy as np
import polars as pl
from scipy import stats

from streamfie.io.progress import log
from streamfie.quality.baseline.verdict import FALSE_DISCOVERY_RATE
from streamfie.results.cohort.columns import Column, UnusableError
from streamfie.results.tables import Results

TIMES = "a number, a date such as 2026-03-31, or one word with a number, such as week 0 and week 12"
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T]00:00:00)?")
_HYPHENATED = re.compile(r"[^\W\d_]+-")
_LABELLED = re.compile(r"([^\W\d_]*)[ _]?(-?\d+(?:[.,]\d+)?) ?([^\W\d_]*)")


def _moment(cell: str) -> tuple[str, float]:
    """Its unit, and how many. Raises ValueError if it does not say."""
    if found := _DATE.fullmatch(cell):
        return "date", date(*map(int, found.groups())).toordinal()
    if found := _LABELLED.fullmatch(cell):
        return (found[1] + found[3]).casefold().removesuffix("s"), float(found[2].replace(",", "."))
    raise ValueError(cell)


def _order(times: Column) -> np.ndarray:
    """Numbers that sort as the times do; NaN where one is unknown."""
    order = np.full(len(times.cells), np.nan)
    units = set()
    for row in np.flatnonzero(times.is_known).tolist():
        try:
            unit, order[row] = _moment(times.cells[row])
        except ValueError as error:
            raise UnusableError(times.fault(row, TIMES)) from error
        units.add(unit)
        if len(units) > 1:
            raise UnusableError(times.fault(row, "a time in the same unit as the others"))
    known = times.cells[times.is_known]
    if len(known) and all(
        _HYPHENATED.match(cell) for cell in known
    ):  # visit-2 follows visit-1, but D-2 precedes D-1
        raise UnusableError(
            times.fault(int(times.is_known.argmax()), "a space before the number or its minus sign")
        )
    return order


def of(results: Results, subjects: Column, times: Column) -> pl.DataFrame:
    """As in courses.tsv. A subject's samples of one time are averaged."""
    described = {
        "sample": subjects.samples,
        "subject": subjects.cells,
        "time": times.cells,
        "order": _order(times),
    }
    is_placed = subjects.is_known & times.is_known
    if not is_placed.all():
        log.warning(
            "%d samples have no %s or %s, and are in no course", (~is_placed).sum(), subjects.name, times.name
        )
    share = pl.col("proportion")
    variance = pl.col("variance")
    visits = (
        results.shares.fill_nan(None)
        .join(pl.DataFrame(described).filter(is_placed), on="sample", maintain_order="left")
        .group_by("subject", "order", "cell_type", maintain_order=True)
        .agg(
            pl.col("time").first(),
            pl.col("sample").str.join(", "),
            share.mean(),
            variance=(pl.col("sampling_error") ** 2).mean() / pl.len(),
        )
        .sort("subject", "order", maintain_order=True)
        .with_columns(
            change=share.diff().over("subject", "cell_type"),
            error=(variance + variance.shift()).sqrt().over("subject", "cell_type"),
        )
    )
    change = pl.col("change")
    reach = stats.norm.isf(0.025) * pl.col("error")
    tested = visits.with_columns(q_value=_q_values(visits))
    return tested.select(
        *("subject", "time", "sample", "cell_type", "proportion", "change"),
        change_low=change - reach,
        change_high=change + reach,
        q_value="q_value",
        changed=pl.col("q_value") < FALSE_DISCOVERY_RATE,
    )


def _q_values(visits: pl.DataFrame) -> pl.Series:
    """Corrected over the cell types of each visit, whose rows are together."""
    change, error = visits.select("change", "error").to_numpy().T
    n_types = max(visits["cell_type"].n_unique(), 1)
    z_scores = np.divide(abs(change), error, out=np.zeros(len(change)), where=error > 0)
    q_values = stats.false_discovery_control(2 * stats.norm.sf(z_scores).reshape(-1, n_types), axis=1)
    return pl.Series(np.where(np.isnan(error), np.nan, q_values.ravel())).fill_nan(None)
