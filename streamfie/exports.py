"""The results in the shapes that other tools take. proportions.tsv and samples.tsv are the record."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamfie import files, tables

if TYPE_CHECKING:
    from streamfie.results import Results


def _metadata(results: "Results", samples: Sequence[str], taken: Sequence[str]) -> dict[str, list[str]]:
    known = results.run.metadata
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


def long_table(results: "Results", columns: Sequence[str]) -> pa.Table:
    """A row for each sample and cell type, with the sheet's metadata."""
    fitted, cell_types = results.fitted, results.run.cell_types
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
            for name, values in _metadata(results, samples, list(table)).items()
        }
    )


def parquet_bytes(table: pa.Table) -> bytes:
    out = pa.BufferOutputStream()
    pq.write_table(table, out, compression="zstd")
    return out.getvalue().to_pybytes()


def wide_table(results: "Results") -> bytes:
    fitted, cell_types = results.fitted, results.run.cell_types
    metadata = _metadata(results, [estimate.sample for estimate in fitted], ["sample", *cell_types])
    rows = (
        [e.sample, *(values[row] for values in metadata.values()), *e.proportion]
        for row, e in enumerate(fitted)
    )
    return tables.for_spreadsheets(["sample", *metadata, *cell_types], rows)


def multiqc(results: "Results") -> bytes:
    section: dict[str, Any] = {
        "id": "streamfie",
        "section_name": "Cell type proportions",
        "description": f"Estimated from DNA methylation by streamfie, with the model {results.run.model}.",
        "plot_type": "bargraph",
        "pconfig": {
            "id": "streamfie_proportions",
            "title": "streamfie: cell types",
            "ylab": "proportion",
            "cpswitch": False,
            "tt_decimals": 4,
        },
        "data": {
            e.sample: dict(zip(results.run.cell_types, map(tables.as_written, e.proportion), strict=True))
            for e in results.fitted
        },
    }
    return files.json_bytes(section)
