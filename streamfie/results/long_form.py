"""The results with the sheet's metadata beside them."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from streamfie.engine.outcome import Estimate
from streamfie.io import tables

Metadata = Mapping[str, Mapping[str, str]]


def metadata_columns(known: Metadata, samples: Sequence[str], taken: Sequence[str]) -> dict[str, list[str]]:
    """A column whose name is `taken` gets the prefix sheet_."""
    columns = dict.fromkeys(column for own in known.values() for column in own)
    used, found = {*taken, *columns}, {}
    for column in columns:
        heading = column
        if column in taken:
            while heading in used:
                heading = f"sheet_{heading}"
            used.add(heading)
        found[heading] = [known.get(name, {}).get(column, "") for name in samples]
    return found


def long_table(
    fitted: Sequence[Estimate], cell_types: list[str], metadata: Metadata, columns: Sequence[str]
) -> pa.Table:
    """A row for each sample and cell type, with the sheet's metadata."""
    samples = [estimate.sample for estimate in fitted for _ in cell_types]
    table = {
        "sample": pa.array(samples, pa.string()),
        "cell_type": pa.array(cell_types * len(fitted), pa.string()),
    }
    for name in columns:
        values = [value for estimate in fitted for value in getattr(estimate, name)]
        table[name] = (
            pa.array(values, pa.bool_())
            if name == "detected"
            else pa.array(list(map(tables.as_written, values)), pa.float64())
        )
    return pa.table(
        table
        | {
            name: pa.array(values, pa.string())
            for name, values in metadata_columns(metadata, samples, list(table)).items()
        }
    )
