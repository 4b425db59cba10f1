"""The results in the shapes that other tools take. proportions.tsv and samples.tsv are the record."""

import io
from typing import Any

from streamfie.io import files, tsv
from streamfie.results.frames import metadata_columns
from streamfie.results.tables import Results


def long_parquet(results: Results) -> bytes:
    out = io.BytesIO()
    results.proportions.write_parquet(out)
    return out.getvalue()


def wide_table(results: Results) -> bytes:
    fitted = results.fitted
    cell_types = results.run.cell_types
    metadata = metadata_columns(
        results.run.metadata, [estimate.sample for estimate in fitted], ["sample", *cell_types]
    )
    rows = (
        [e.sample, *(values[row] for values in metadata.values()), *e.proportion]
        for row, e in enumerate(fitted)
    )
    return tsv.for_spreadsheets(["sample", *metadata, *cell_types], rows)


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
            e.sample: dict(zip(results.run.cell_types, map(tsv.as_written, e.proportion), strict=True))
            for e in results.fitted
        },
    }
    return files.json_bytes(section)
