"""Results as polars frames, with the sheet's metadata beside them."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from streamfie.engine.outcome import Estimate
from streamfie.io import tables, tsv

Metadata = Mapping[str, Mapping[str, str]]
# Not 007, and not so long that it would lose digits: those are identifiers.
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,14})")
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})?\.\d+([eE][-+]?\d+)?|-?[1-9][eE][-+]\d+")
_TYPES = {"sample": pl.String, "cell_type": pl.String, "detected": pl.Boolean}


def typed(name: str, cells: Sequence[str]) -> pl.Series:
    """A column of numbers if every value is one, and otherwise of text."""
    values = [None if cell in tables.MISSING else cell for cell in cells]
    known = [value for value in values if value]
    if known and all(map(_WHOLE.fullmatch, known)):
        return pl.Series(name, values).cast(pl.Int64)
    if known and all(_WHOLE.fullmatch(value) or _DECIMAL.fullmatch(value) for value in known):
        return pl.Series(name, values).cast(pl.Float64)
    return pl.Series(name, cells, pl.String)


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


def with_metadata(frame: pl.DataFrame, metadata: Metadata) -> pl.DataFrame:
    samples = frame["sample"].unique(maintain_order=True)
    columns = metadata_columns(metadata, samples.to_list(), frame.columns)
    described = pl.DataFrame([samples, *(typed(name, cells) for name, cells in columns.items())])
    return frame.join(described, on="sample", how="left", maintain_order="left")


def long_frame(fitted: Sequence[Estimate], cell_types: list[str], columns: Sequence[str]) -> pl.DataFrame:
    """A row for each sample and cell type, with numbers as proportions.tsv has them."""
    rows = [
        (estimate.sample, *map(tsv.as_written, row))
        for estimate in fitted
        for row in zip(cell_types, *(getattr(estimate, name) for name in columns), strict=True)
    ]
    schema = {name: _TYPES.get(name, pl.Float64) for name in ("sample", "cell_type", *columns)}
    return pl.DataFrame(rows, schema, orient="row")
