"""The results in the shapes that other tools take. proportions.tsv and samples.tsv are the record."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamfie.io import files, tables
from streamfie.results.long_form import metadata_columns
from streamfie.results.tables import Results


def parquet_bytes(table: pa.Table) -> bytes:
    out = pa.BufferOutputStream()
    pq.write_table(table, out, compression="zstd")
    return out.getvalue().to_pybytes()


def wide_table(results: Results) -> bytes:
    fitted, cell_types = results.fitted, results.run.cell_types
    metadata = metadata_columns(
        results.run.metadata, [estimate.sample for estimate in fitted], ["sample", *cell_types]
    )
    rows = (
        [e.sample, *(values[row] for values in metadata.values()), *e.proportion]
        for row, e in enumerate(fitted)
    )
    return tables.for_spreadsheets(["sample", *metadata, *cell_types], rows)


def multiqc(results: Results) -> bytes:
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
