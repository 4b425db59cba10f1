"""Read and check the columns of a table of counts."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from streamfie.core import qc
from streamfie.io.layout import NUMBER
from streamfie.io.tables import Table

NO_CONTEXT = -1


def are_numbers(*cells: str) -> bool:
    return all(NUMBER.fullmatch(cell) or cell == "." for cell in cells)


def span_of(row: Sequence[str]) -> int | None:
    """End less start, of a BED-like row."""
    start, end = (re.sub(r"\D", "", re.sub(r"\.0$", "", cell)) for cell in row[1:3])
    return int(end) - int(start) if are_numbers(*row[1:3]) and start and end else None


def by_text(table: Table, column: int, value_of: Callable[[str], object]) -> np.ndarray:
    """For a column of few distinct texts, which it gets in upper case."""
    names, codes = table.categories(column)
    return np.array([value_of(name.upper()) for name in names])[codes]


def is_reverse(table: Table, column: int) -> np.ndarray:
    table.require(
        by_text(table, column, lambda strand: strand in ("+", "-", "F", "R", "*", ".", "")),
        lambda row: f"the strand is {table.text(column)[row]!r}, not +, - or a dot.",
    )
    return by_text(table, column, lambda strand: strand in ("-", "R"))


def context_of(bases: str) -> int:
    """bases: a cytosine and what follows it."""
    return {"CC": qc.CC, "CT": qc.CT, "CA": qc.CA}.get(bases[:2], NO_CONTEXT)


def count(table: Table, column: int, missing: int | None = None) -> np.ndarray:
    return table.integers(column, missing).astype(np.float64)


def part_and_rest(table: Table, column: int, total_column: int) -> tuple[np.ndarray, np.ndarray]:
    methylated = count(table, column)
    total = count(table, total_column)
    table.require(
        methylated <= total,
        lambda row: f"{methylated[row]:g} methylated reads exceed the depth of {total[row]:g}.",
    )
    return methylated, total - methylated


def fraction_of_depth(fraction: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    depth = depth * ~np.isnan(fraction)
    methylated = np.round(np.nan_to_num(fraction) * depth)
    return methylated, depth - methylated


def fit_percent(percent: np.ndarray, methylated: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Some writers cut a percentage to a whole number. A missing one fits anything."""
    return ~(abs(percent * depth - 100 * methylated) > 1.01 * depth)


def require_percent(
    table: Table, percent: np.ndarray, methylated: np.ndarray, depth: np.ndarray, hint: str
) -> None:
    table.require(
        fit_percent(percent, methylated, depth),
        lambda row: (
            f"{methylated[row]:g} methylated and {depth[row] - methylated[row]:g} unmethylated are not "
            f"{percent[row]:g}%. {hint}"
        ),
    )


def starts_and_spans(table: Table, allowed: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    start = table.integers(1)
    span = table.integers(2) - start
    table.require(
        np.isin(span, allowed), lambda row: f"the row is {span[row]} bases wide, so it is not one CpG."
    )
    return start, span
