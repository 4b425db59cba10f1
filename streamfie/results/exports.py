"""The results in the shapes that other tools take. proportions.tsv and samples.tsv are the record."""

import io
from collections.abc import Iterable
from typing import Any

import pyarrow.parquet as pq

from streamfie.io import files, tsv
from streamfie.results import excess
from streamfie.results.frames import arrow_table, metadata_columns
from streamfie.results.qc_tables import LENGTHS, M_BIAS, SAMPLES
from streamfie.results.tables import SAMPLE_COLUMNS, Results

WIDE = "proportions_wide.tsv"
MULTIQC_FILES = [f"streamfie{name}_mqc.json" for name in ("", "_qc", "_m_bias", "_lengths")]
QC_COLUMNS = (
    "dropped_share",
    "conversion_failure",
    "fragment_length",
    "long_fragment_share",
    "sex",
    "suggested_trim",
    "masked_cpgs",
)


def text_tables(results: Results) -> dict[str, bytes]:
    """By file name."""
    shares, columns = results.long_rows({})
    samples = ([getattr(estimate, name) for name in SAMPLE_COLUMNS] for estimate in results.estimates)
    contents = {
        "proportions.tsv": tsv.to_tsv(list(columns), shares),
        "samples.tsv": tsv.to_tsv(list(SAMPLE_COLUMNS), samples),
        WIDE: wide_table(results),
        **results.qc_tables.files(),
    }
    if results.excess is not None:
        contents[excess.FILE] = tsv.frame_to_tsv(results.excess)
    return contents


def long_parquet(results: Results) -> bytes:
    out = io.BytesIO()
    pq.write_table(arrow_table(*results.long_rows(results.run.metadata)), out, compression="zstd")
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


def _lines(points: Iterable[tuple[str, int, float]]) -> dict[str, dict[int, float]]:
    lines: dict[str, dict[int, float]] = {}
    for name, x, y in points:
        lines.setdefault(name, {})[x] = y
    return {name: dict(sorted(line.items())) for name, line in lines.items()}


def multiqc(results: Results) -> dict[str, bytes]:
    """By file name. MultiQC takes one plot a file, and shows them together under their parent."""
    fitted = results.fitted
    qc = results.qc_tables
    names = results.run.cell_types
    sections: dict[str, dict[str, Any]] = {
        "streamfie": {
            "section_name": "Cell type proportions",
            "description": f"Estimated from DNA methylation by streamfie, with the model {results.run.model}.",
            "plot_type": "bargraph",
            "pconfig": {
                "title": "streamfie: cell types",
                "ylab": "proportion",
                "cpswitch": False,
                "tt_decimals": 4,
            },
            "data": {
                e.sample: dict(zip(names, map(tsv.as_written, e.proportion), strict=True)) for e in fitted
            },
        },
        "streamfie_qc": {
            "section_name": "Sample QC",
            "description": "Measured from the reads on the marker regions. Shares are fractions.",
            "plot_type": "table",
            "pconfig": {"title": "streamfie: sample QC"},
            "headers": {name: {"format": "{:,.4g}"} for name in QC_COLUMNS},
            "data": {
                row["sample"]: known
                for row in qc.records(SAMPLES)
                if (known := {name: row[name] for name in QC_COLUMNS if row[name] is not None})
            },
        },
        "streamfie_m_bias": {
            "section_name": "M-bias",
            "description": "Methylation along each read, before trimming. Negative positions count from the 3' end.",
            "plot_type": "linegraph",
            "pconfig": {"title": "streamfie: M-bias", "xlab": "position", "ylab": "methylation"},
            "data": _lines(
                (f"{sample} read {mate}", position, methylation)
                for sample, mate, position, _, methylation in qc.rows[M_BIAS]
            ),
        },
        "streamfie_lengths": {
            "section_name": "Fragment lengths",
            "description": "In steps of ten bases. The last step holds all longer fragments.",
            "plot_type": "linegraph",
            "pconfig": {"title": "streamfie: fragment lengths", "xlab": "bases", "ylab": "share"},
            "data": _lines(qc.rows[LENGTHS]),
        },
    }
    contents = {}
    for name, section in sections.items():
        if section["data"] or name == "streamfie":
            section["pconfig"]["id"] = f"{name}_plot"
            parent = {"id": name, "parent_id": "streamfie_results", "parent_name": "streamfie"}
            contents[f"{name}_mqc.json"] = files.json_bytes(parent | section)
    return contents
