"""Write tab-separated text."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv

from streamfie.io.layout import NUMBER


def to_tsv(header: Sequence[str] | None, rows: Iterable[Sequence[Any]]) -> bytes:
    """Tab-separated text. Numbers get ten significant digits; None and NaN are empty."""
    out = io.StringIO()
    writer = csv.writer(out, delimiter="\t", lineterminator="\n")
    if header:
        writer.writerow(header)
    writer.writerows([_cell(value) for value in row] for row in rows)
    return out.getvalue().encode()


def frame_to_tsv(frame: Any) -> bytes:
    """The same for a polars frame."""
    return to_tsv(frame.columns, frame.iter_rows())


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return "" if value != value else f"{value + 0.0:.10g}"
    return value


def exact_rows(columns: Iterable[Any]) -> bytes:
    """Many tab-separated rows, with every digit of their numbers and no quoting."""
    out = pa.BufferOutputStream()
    table = pa.table({str(i): column for i, column in enumerate(columns)})
    pyarrow.csv.write_csv(
        table, out, pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    )
    return out.getvalue().to_pybytes()


def as_written(value: Any) -> Any:
    """What reading it back from `to_tsv` would give."""
    return float(f"{value:.10g}") if isinstance(value, float) else value


def for_spreadsheets(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Like `to_tsv`, with an apostrophe before any text that a spreadsheet would run as a formula."""

    def inert(cell: Any) -> Any:
        # Text that already looks escaped gets one more, so that two names never become one.
        is_formula = (
            isinstance(cell, str)
            and cell.lstrip("'").startswith(("=", "+", "-", "@"))
            and not NUMBER.fullmatch(cell)
        )
        return "'" + cell if is_formula else cell

    return to_tsv(list(map(inert, header)), (list(map(inert, row)) for row in rows))
