"""Counts with a row for each cytosine, which gives one position and says its strand."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfie.core import qc
from streamfie.io.layout import Layout
from streamfie.io.tables import Table
from streamfie.readers.count_columns import (
    NO_CONTEXT,
    are_numbers,
    by_text,
    context_of,
    count,
    fraction_of_depth,
    is_reverse,
    part_and_rest,
    require_percent,
)
from streamfie.readers.count_tables import CountFormat, Rows

_STRANDS = ("+", "-")
_CONTEXTS = ("CG", "CPG", "CHG", "CHH")
# A base before a cytosine is C about one time in four, and the cytosine itself always.
MOST_C_AMONG_LEADS = 0.75


def _is_report(row: Sequence[str], layout: Layout) -> bool:
    return row[2] in _STRANDS and are_numbers(row[1], row[3], row[4]) and row[5].upper() in _CONTEXTS


def _report(table: Table) -> Rows:
    """Bismark, DRAGEN and MethylDackel: position from 1, strand, methylated, unmethylated, context, three bases."""
    is_cpg = by_text(table, 5, lambda context: context in ("CG", "CPG"))
    context = by_text(table, 6, context_of) if table.layout.width > 6 else np.where(is_cpg, NO_CONTEXT, qc.CT)
    position = table.integers(1) - 1 - is_reverse(table, 2)
    return Rows(position, count(table, 3), count(table, 4), is_cpg, context=context)


def _is_allc(row: Sequence[str], layout: Layout) -> object:
    is_context = re.fullmatch(r"[ACGTN]?C[ACGTN]+", row[3].upper())
    return layout.width in (7, 8, 9) and row[2] in _STRANDS and is_context and are_numbers(row[1], *row[4:7])


def _allc(table: Table) -> Rows:
    """methylpy and ALLCools: position from 1, strand, context, methylated, depth. For NOMe, a base leads the context."""
    first_bases = [row[3][:1].upper() for row in table.layout.rows if len(row) > 3]
    lead = int(first_bases.count("C") < MOST_C_AMONG_LEADS * len(first_bases))
    return Rows(
        table.integers(1) - 1 - is_reverse(table, 2),
        *part_and_rest(table, 4, 5),
        is_cpg=by_text(table, 3, lambda bases: bases[lead:].startswith("CG")),
        context=by_text(
            table, 3, lambda bases: NO_CONTEXT if bases[:lead] == "G" else context_of(bases[lead:])
        ),
    )


def _is_dnmtools(row: Sequence[str], layout: Layout) -> object:
    is_context = re.fullmatch(r"(CPG|CHH|CXG|CCG)X?", row[3].upper())
    return layout.width == 6 and row[2] in _STRANDS and is_context and are_numbers(row[1], row[4], row[5])


def _dnmtools(table: Table) -> Rows:
    """Also MethPipe: position from 0, strand, context, fraction, depth. An x after the context marks a variant."""
    contexts = {"CCG": qc.CC, "CHH": qc.CT, "CXG": qc.CA}
    return Rows(
        table.integers(1) - is_reverse(table, 2),
        *fraction_of_depth(table.numbers(4, most=1), count(table, 5)),
        is_cpg=by_text(table, 3, lambda context: context == "CPG"),
        context=by_text(table, 3, lambda context: contexts.get(context, NO_CONTEXT)),
    )


def _is_methylkit(row: Sequence[str], layout: Layout) -> bool:
    has_strand = row[3].upper() in ("F", "R", "+", "-", "*")
    return row[0].startswith(f"{row[1]}.") and has_strand and are_numbers(row[2], *row[4:7])


def _methylkit(table: Table) -> Rows:
    """chrBase, chr, base from 1, strand, coverage, freqC, freqT. The coverage also counts other bases."""
    depth = count(table, 4)
    methylated = np.round(np.nan_to_num(table.numbers(5, most=100)) * depth / 100)
    unmethylated = np.round(np.nan_to_num(table.numbers(6, most=100)) * depth / 100)
    table.require(
        (2 * (methylated + unmethylated) >= depth) & (methylated + unmethylated <= 1.01 * depth + 1),
        lambda row: "freqC and freqT do not add up to about 100. They should be percentages.",
    )
    return _methylkit_rows(table, 2, methylated, unmethylated)


def _is_methylkit_table(row: Sequence[str], layout: Layout) -> bool:
    return (
        layout.width == 7
        and row[1] == row[2]
        and row[3] in ("+", "-", "*")
        and are_numbers(row[1], *row[4:7])
    )


def _methylkit_table(table: Table) -> Rows:
    """As its objects are saved: chr, start and end from 1, strand, coverage, numCs, numTs."""
    methylated, rest = part_and_rest(table, 5, 4)
    unmethylated = count(table, 6)
    table.require(unmethylated <= rest, lambda row: "numCs and numTs exceed the coverage.")
    return _methylkit_rows(table, 1, methylated, unmethylated)


def _methylkit_rows(table: Table, site_column: int, methylated: np.ndarray, unmethylated: np.ndarray) -> Rows:
    position = table.integers(site_column) - 1 - is_reverse(table, 3)
    return Rows(position, methylated, unmethylated, may_be_g=bool(by_text(table, 3, "*".__eq__).any()))


def _is_cgmap(row: Sequence[str], layout: Layout) -> bool:
    is_cytosine = row[1].upper() in ("C", "G") and row[3].upper() in (*_CONTEXTS, "--")
    return layout.width == 8 and is_cytosine and are_numbers(row[2], row[6], row[7])


def _cgmap(table: Table) -> Rows:
    """BS-Seeker2 and CGmapTools: base, position from 1, context, two bases, fraction, methylated, depth."""
    methylated, unmethylated = part_and_rest(table, 6, 7)
    hint = "The last columns should be fraction, methylated, depth."
    require_percent(table, 100 * table.numbers(5, most=1), methylated, methylated + unmethylated, hint)
    return _cgmap_rows(table, methylated, unmethylated)


def _is_atcgmap(row: Sequence[str], layout: Layout) -> bool:
    return layout.width == 16 and row[3].upper() in (*_CONTEXTS, "--") and are_numbers(row[2], *row[5:15])


def _atcgmap(table: Table) -> Rows:
    """The same five columns, then the reads with A, T, C, G and N on the forward strand, and on the reverse."""
    is_g = by_text(table, 1, "G".__eq__)
    methylated = np.where(is_g, count(table, 13), count(table, 7))
    unmethylated = np.where(is_g, count(table, 10), count(table, 6))
    return _cgmap_rows(table, methylated, unmethylated)


def _cgmap_rows(table: Table, methylated: np.ndarray, unmethylated: np.ndarray) -> Rows:
    position = table.integers(2) - 1 - by_text(table, 1, "G".__eq__)
    is_cpg = by_text(table, 4, "CG".__eq__)
    return Rows(position, methylated, unmethylated, is_cpg, context=by_text(table, 4, context_of))


FORMATS = (
    CountFormat("bismark_report", _is_report, _report, (".CpG_report", ".CX_report")).format(),
    CountFormat("allc", _is_allc, _allc, (".allc",)).format(),
    replace(
        CountFormat("dnmtools", _is_dnmtools, _dnmtools, (".counts", ".meth", ".sym")).format(),
        has_common_suffixes=True,
    ),
    CountFormat("methylkit", _is_methylkit, _methylkit, (".methylKit",), contig_column=1).format(),
    CountFormat("methylkit_table", _is_methylkit_table, _methylkit_table).format(),
    CountFormat("cgmap", _is_cgmap, _cgmap, (".CGmap",), site_column=2).format(),
    CountFormat("atcgmap", _is_atcgmap, _atcgmap, (".ATCGmap",), site_column=2).format(),
)
