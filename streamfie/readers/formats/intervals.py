"""Counts whose rows begin with a start and an end, and do not say their strand."""

import re
from collections.abc import Sequence

import numpy as np

from streamfie.io import files
from streamfie.io.layout import Layout
from streamfie.io.tables import Table
from streamfie.readers.count_columns import (
    are_numbers,
    by_text,
    count,
    fraction_of_depth,
    require_percent,
    span_of,
    starts_and_spans,
)
from streamfie.readers.count_tables import CountFormat, Rows

GEMBS_WIDTH = 11
COLUMNS_PER_GEMBS_SAMPLE = 7


def _percent_and_counts(table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    methylated = count(table, column + 1)
    unmethylated = count(table, column + 2)
    hint = "The columns should be percent, methylated, unmethylated."
    require_percent(table, table.numbers(column, most=100), methylated, methylated + unmethylated, hint)
    return methylated, unmethylated


def _is_coverage(row: Sequence[str], layout: Layout) -> bool:
    """Merged rows run from the C to the G, both counted from 1. Only the name tells them from a bedGraph's."""
    name = files.split(layout.path)[1].lower()
    is_merged = "merged_cpg_evidence" in name and span_of(row) == 1
    return _is_bedgraph(row, layout) and (span_of(row) == 0 or is_merged)


def _coverage(table: Table) -> Rows:
    start, span = starts_and_spans(table, (0, 1))
    return Rows(start - 1, *_percent_and_counts(table, 3), may_be_g=not span.any())


def _is_bedgraph(row: Sequence[str], layout: Layout) -> bool:
    return layout.width == 6 and are_numbers(*row[1:6])


def _bedgraph(table: Table) -> Rows:
    start, span = starts_and_spans(table, (1, 2))
    return Rows(start, *_percent_and_counts(table, 3), may_be_g=bool((span == 1).all()))


def _is_pacbio(row: Sequence[str], layout: Layout) -> object:
    return re.fullmatch(r"total|hap\d", row[4].lower()) and are_numbers(*row[1:4], *row[5:8])


def _pacbio(table: Table) -> Rows:
    """pb-CpG-tools: score, haplotype, depth, modified, unmodified. The strands are merged."""
    methylated = count(table, 6)
    unmethylated = count(table, 7)
    table.require(
        methylated + unmethylated == count(table, 5),
        lambda row: (
            f"{methylated[row]:g} modified and {unmethylated[row]:g} unmodified do not add up to the depth."
        ),
    )
    has_totals = any(row[4].lower() == "total" for row in table.layout.rows if len(row) > 4)
    start, _ = starts_and_spans(table, (1, 2))
    return Rows(
        start, methylated, unmethylated, by_text(table, 4, lambda kind: kind == "TOTAL" or not has_totals)
    )


def _is_gembs(row: Sequence[str], layout: Layout) -> bool:
    has_flags = row[5].startswith("GQ=") or row[5] == "."
    is_whole = layout.width >= GEMBS_WIDTH and (layout.width - GEMBS_WIDTH) % COLUMNS_PER_GEMBS_SAMPLE == 0
    return (
        is_whole
        and row[3].upper() in ("C", "G", "CG")
        and has_flags
        and are_numbers(row[1], row[2], *row[6:9])
    )


def _gembs(table: Table) -> Rows:
    """Reference bases, called genotype, flags, estimate, unconverted, converted. Another genotype is a variant."""
    if table.layout.width > GEMBS_WIDTH:
        raise table.error(0, "the file has columns for several samples. Write one file for each.")
    start, _ = starts_and_spans(table, (1, 2))
    is_intact = by_text(table, 3, str) == by_text(table, 4, str)
    position = start - by_text(table, 3, "G".__eq__)
    return Rows(
        position, count(table, 7, missing=0), count(table, 8, missing=0), is_intact, may_be_other=True
    )


def _has_context(row: Sequence[str]) -> bool:
    return row[3].upper() in ("C", "G") and row[4].upper().startswith(("C", "HC", "GC"))


def _is_biscuit(row: Sequence[str], layout: Layout) -> bool:
    column = 7 if _has_context(row) else 3
    return span_of(row) in (1, 2) and are_numbers(row[column], row[column + 1])


def _biscuit(table: Table) -> Rows:
    """`vcf2bed` and `mergecg`: perhaps four columns of context, then fraction and depth, or percent and both counts."""
    layout = table.layout
    start, span = starts_and_spans(table, (1, 2))
    has_context = _has_context(layout.rows[0])
    column = 7 if has_context else 3
    spare = [cell for cell in layout.rows[0][column + 2 :] if cell and ":" not in cell]
    if len(spare) > 1:
        raise table.error(
            0,
            "the file has columns for several samples, or is in a format that streamfie does not read. "
            "Write one file for each sample.",
        )
    is_named_as_count = layout.header and re.search("meth|count|num", layout.header[column].lower())
    if not spare and is_named_as_count and not any(re.search("[.,]", row[column]) for row in layout.rows):
        raise table.error(
            0,
            f"column {column + 1} seems to hold counts, where BISCUIT has a fraction. "
            "Save percent, methylated, unmethylated.",
        )
    if spare:
        counts = _percent_and_counts(table, column)
    else:
        counts = fraction_of_depth(table.numbers(column, most=1), count(table, column + 1))
    if has_context:
        return Rows(start - by_text(table, 3, "G".__eq__), *counts, is_cpg=by_text(table, 5, "CG".__eq__))
    return Rows(start, *counts, may_be_g=bool((span == 1).all()))


FORMATS = (
    CountFormat("bismark_cov", _is_coverage, _coverage, (".cov", ".bismark.cov")).format(),
    CountFormat(
        "bedgraph", _is_bedgraph, _bedgraph, (".bedgraph", ".zero.cov", ".bismark.zero.cov")
    ).format(),
    CountFormat("pb_cpg", _is_pacbio, _pacbio).format(),
    CountFormat("gembs", _is_gembs, _gembs).format(),
    CountFormat("biscuit_bed", _is_biscuit, _biscuit).format(),
)
