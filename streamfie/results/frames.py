"""Results as Arrow tables and polars frames, with the sheet's metadata beside them.

polars takes 40 MB and a tenth of a second to load, so it is imported only when a frame is asked for.
"""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.csv

from streamfie.engine.outcome import Estimate
from streamfie.io import tables, tsv

if TYPE_CHECKING:
    import polars as pl

Metadata = Mapping[str, Mapping[str, str]]
Schema = Mapping[str, type]
Row = tuple[Any, ...]
# Not 007, and not so long that it would lose digits: those are identifiers.
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,14})")
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})?\.\d+([eE][-+]?\d+)?|-?[1-9][eE][-+]\d+")
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def frame_of(rows: Sequence[Row], schema: Schema) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(rows, dict(schema), orient="row")


def parse_rows(content: bytes, schema: Schema) -> list[Row]:
    """The way back from `tsv.to_tsv`. An empty cell is None."""
    parsers = ["true".__eq__ if kind is bool else kind for kind in schema.values()]
    _, *rows = csv.reader(io.StringIO(content.decode()), delimiter="\t")
    return [
        tuple(parse(cell) if cell else None for parse, cell in zip(parsers, row, strict=True)) for row in rows
    ]


def arrow_table(rows: Iterable[Row], schema: Schema) -> pa.Table:
    """By way of text, since `pa.table` imports pandas wherever that is installed."""
    text = io.StringIO()
    csv.writer(text).writerows([tuple(schema), *rows])
    types = {name: _ARROW_TYPES[kind] for name, kind in schema.items()}
    content = text.getvalue().encode()
    return pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=min(len(content) + 1, 1 << 26)),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
    )


def typed(cells: Sequence[str]) -> tuple[type, Sequence[object]]:
    """As numbers if every value is one, and otherwise as text."""
    known = [cell for cell in cells if cell not in tables.MISSING]
    if not known or not all(_WHOLE.fullmatch(cell) or _DECIMAL.fullmatch(cell) for cell in known):
        return str, cells
    kind = int if all(map(_WHOLE.fullmatch, known)) else float
    return kind, [None if cell in tables.MISSING else kind(cell) for cell in cells]


def metadata_columns(known: Metadata, samples: Sequence[str], taken: Sequence[str]) -> dict[str, list[str]]:
    """A column whose name is `taken` gets the prefix sheet_."""
    columns = dict.fromkeys(column for own in known.values() for column in own)
    used = {*taken, *columns}
    found = {}
    for column in columns:
        heading = column
        if column in taken:
            while heading in used:
                heading = f"sheet_{heading}"
            used.add(heading)
        found[heading] = [known.get(name, {}).get(column, "") for name in samples]
    return found


def long_rows(
    fitted: Sequence[Estimate], cell_types: list[str], columns: Sequence[str], metadata: Metadata
) -> tuple[list[Row], Schema]:
    """A row for each sample and cell type, with numbers as proportions.tsv has them."""
    schema = {"sample": str, "cell_type": str} | {
        name: bool if name == "detected" else float for name in columns
    }
    described = metadata_columns(metadata, [estimate.sample for estimate in fitted], list(schema))
    typed_columns = {name: typed(cells) for name, cells in described.items()}
    rows = [
        (
            estimate.sample,
            *map(tsv.as_written, row),
            *(values[number] for _, values in typed_columns.values()),
        )
        for number, estimate in enumerate(fitted)
        for row in zip(cell_types, *(getattr(estimate, name) for name in columns), strict=True)
    ]
    return rows, schema | {name: kind for name, (kind, _) in typed_columns.items()}
