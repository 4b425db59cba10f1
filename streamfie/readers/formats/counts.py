"""Per-CpG count tables: Bismark, MethylDackel, BISCUIT and bedMethyl."""

import os
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamfie.core.fragments import SITE_COUNTS, Fragments
from streamfie.core.ragged import LOW_BITS, find, pack
from streamfie.errors import InputError
from streamfie.io.layout import Layout
from streamfie.io.tables import Table
from streamfie.readers import cpgs
from streamfie.readers.scan import require_common_contig
from streamfie.readers.source import Format, Head, Source

LEAST_SHARE_ON_LIST = 0.75
# Only if this many reads fall on CpGs already seen does a lack of neighbours show that strands were merged.
READS_TO_SHOW_ONE_STRAND = 200
ROWS_PER_BATCH = 10_000


@dataclass(frozen=True)
class Rows:
    """A table's rows in common terms."""

    position: np.ndarray  # 0-based: the C, unless `may_be_g`
    methylated: np.ndarray
    unmethylated: np.ndarray
    is_cpg: np.ndarray | bool = True
    may_be_g: bool = False  # reverse-strand rows point at the G, and nothing says which they are
    may_be_other: bool = False  # cytosines outside CpGs may be listed, and nothing says which


def _among(table: Table, column: int, matches: Callable[[str], bool]) -> np.ndarray:
    names, codes = table.categories(column)
    return np.array([matches(name.upper()) for name in names])[codes]


def _is_reverse(table: Table, column: int) -> np.ndarray:
    table.require(
        _among(table, column, ("+", "-", ".", "").__contains__),
        lambda row: f"the strand is {table.text(column)[row]!r}, not +, - or a dot.",
    )
    return _among(table, column, "-".__eq__)


def _count(table: Table, column: int) -> np.ndarray:
    return table.integers(column).astype(np.float64)


def _cytosine_report(table: Table) -> Rows:
    is_cpg = _among(table, 5, ("CG", "CPG").__contains__)
    return Rows(table.integers(1) - 1 - _is_reverse(table, 2), _count(table, 3), _count(table, 4), is_cpg)


def _percent_and_counts(table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    percent = table.numbers(column, most=100)
    methylated = _count(table, column + 1)
    unmethylated = _count(table, column + 2)
    depth = methylated + unmethylated
    table.require(
        ~(abs(percent * depth - 100 * methylated) > 1.01 * depth),
        lambda row: (
            f"{methylated[row]:g} methylated and {unmethylated[row]:g} unmethylated are not {percent[row]:g}%. "
            "The columns should be percent, methylated, unmethylated."
        ),
    )
    return methylated, unmethylated


def _fraction_and_depth(
    table: Table, column: int, depth_column: int, most: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    fraction = table.numbers(column, most) / most
    depth = _count(table, depth_column) * ~np.isnan(fraction)
    methylated = np.round(np.nan_to_num(fraction) * depth)
    return methylated, depth - methylated


def _widths(table: Table, allowed: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    start = table.integers(1)
    width = table.integers(2) - start
    table.require(
        np.isin(width, allowed), lambda row: f"the row is {width[row]} bases wide, so it is not one CpG."
    )
    return start, width


def _bismark_coverage(table: Table) -> Rows:
    start, width = _widths(table, (0, 1))  # a merged row runs from the C to the G
    return Rows(start - 1, *_percent_and_counts(table, 3), may_be_g=not width.any())


def _bedgraph(table: Table) -> Rows:
    start, width = _widths(table, (1, 2))
    return Rows(start, *_percent_and_counts(table, 3), may_be_g=bool((width == 1).all()))


def _biscuit(table: Table) -> Rows:
    start, width = _widths(table, (1, 2))
    has_context = table.layout.rows[0][3].upper() in ("C", "G")
    column = 7 if has_context else 3
    spare = [cell for cell in table.layout.rows[0][column + 2 :] if cell and ":" not in cell]
    if len(spare) > 1:
        raise table.error(0, "the file has columns for several samples. Write one file for each.")
    if (
        not spare
        and table.layout.header
        and re.search("meth|count|num", table.layout.header[column].lower())
        and not any("." in r[column] or "," in r[column] for r in table.layout.rows)
    ):
        raise table.error(
            0,
            f"column {column + 1} seems to hold counts, where BISCUIT has a fraction. "
            "Save percent, methylated, unmethylated.",
        )
    counts = _percent_and_counts(table, column) if spare else _fraction_and_depth(table, column, column + 1)
    if has_context:
        return Rows(start - _among(table, 3, "G".__eq__), *counts, is_cpg=_among(table, 5, "CG".__eq__))
    return Rows(start, *counts, may_be_g=bool((width == 1).all()))


def _bedmethyl(table: Table) -> Rows:
    position = _widths(table, (1, 2))[0] - _is_reverse(table, 5)
    if table.layout.width < 13:  # ENCODE's form ends with depth and percent
        return Rows(position, *_fraction_and_depth(table, 10, 9, most=100), may_be_other=True)
    depth = _count(table, 9)
    modified = _count(table, 11)
    canonical = _count(table, 12)
    table.require(
        modified + canonical <= depth,
        lambda row: (
            f"{modified[row]:g} modified and {canonical[row]:g} canonical exceed the depth of {depth[row]:g}."
        ),
    )
    # Each code has a row, with the same depth. The 5mC row alone gives 5mC and 5hmC together.
    is_5mc = _among(table, 3, lambda code: code.partition(",")[0] in ("M", "C", "27551", "5MC"))
    return Rows(position, depth - canonical, canonical, is_5mc, may_be_other=True)


def _layout(head: Head) -> Layout:
    layout = head.layout
    if layout.separator == "\t" and len(layout.rows[0]) == 10 and " " in layout.rows[0][9]:
        rows = tuple(tuple(" ".join(row).split()) for row in layout.rows)  # modkit's mixed delimiters
        layout = replace(layout, separator=" ", rows=rows, header=tuple(" ".join(layout.header).split()))
    return layout


def _kind(head: Head) -> str:
    """By most of the first rows, so that one bad row gets an error of its own."""
    layout = _layout(head)
    return statistics.mode(
        _row_kind([*row, "", ""][: max(layout.width, 5)], head.path) for row in layout.rows[:9]
    )


def _row_kind(row: list[str], path: str) -> str:
    def is_number(text: str) -> bool:
        return text[:1].isdigit() or text == "."

    if len(row) >= 6 and row[2] in ("+", "-"):
        return "bismark_report"
    if len(row) >= 11 and row[5] in ("+", "-", ".") and row[6] == row[1]:
        return "bedmethyl"
    if len(row) == 6 and all(map(is_number, row[1:])):
        is_merged = "merged_cpg_evidence" in os.path.basename(
            path
        ).lower() and "zero" not in os.path.basename(path)
        return "bismark_cov" if row[1] == row[2] or is_merged else "bedgraph"
    has_context = len(row) >= 9 and row[3].upper() in ("C", "G")
    return "biscuit_bed" if has_context or all(map(is_number, row[1:5])) else ""


def _read(source: Source, decode: Callable[[Table], Rows]) -> Iterator[Fragments]:
    contigs: dict[str, None] = {}
    held: list[tuple[np.ndarray, ...]] = []
    near = source.regions.merged(1, 1)
    rows = None
    for table in cpgs.near_regions(source, _layout(source.head), source.regions):
        # The checks need enough rows to judge by, so the last few join those before them.
        if rows and sum(len(keys) for keys, _, _ in held[:-1]) > ROWS_PER_BATCH < len(held[-1][0]):
            yield _fragments(source, held[:-1], rows)
            held = held[-1:]
        rows = decode(table)
        names, codes = table.categories(0)
        contigs |= dict.fromkeys(names)
        keys = pack(source.regions.contig_ids(names)[codes], rows.position)
        is_near = near.covers(keys)
        kept = is_near & rows.is_cpg & (rows.methylated + rows.unmethylated > 0)
        source.account.dropped["outside the regions"] += int((~is_near).sum())
        source.account.dropped["no CpG counts"] += int((is_near & ~kept).sum())
        held.append((keys[kept], rows.methylated[kept], rows.unmethylated[kept]))
    require_common_contig(source.path, list(contigs), source.regions)
    if rows:
        yield _fragments(source, held, rows)


def _fragments(source: Source, held: list[tuple[np.ndarray, ...]], like: Rows) -> Fragments:
    keys, methylated, unmethylated = map(np.concatenate, zip(*held, strict=True))
    keys, kept = _on_cpgs(
        source, keys, methylated.sum() + unmethylated.sum(), like.may_be_g, like.may_be_other
    )
    source.account.dropped["not on the CpG list"] += int((~kept).sum())
    return Fragments.of_counts(keys[kept] >> 32, keys[kept] & LOW_BITS, methylated[kept], unmethylated[kept])


def _on_cpgs(
    source: Source, keys: np.ndarray, reads: float, may_be_g: bool, may_be_other: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The keys moved to their CpG's C, and which of them are CpGs at all."""
    distinct = np.unique(keys)
    listed = cpgs.given(source)
    has_neighbours = cpgs.are_adjacent(distinct)
    if listed is None:
        shows_one_strand = reads >= READS_TO_SHOW_ONE_STRAND + len(distinct) and (np.diff(distinct) > 1).all()
        if has_neighbours or (may_be_g and len(distinct) and not shows_one_strand):
            cpgs.required(source, "its rows do not say which strand or context they are")
        return keys, np.ones(len(keys), bool)
    moved = keys - (may_be_g & (find(listed.keys, keys - 1) >= 0))
    kept = find(listed.keys, moved) >= 0
    # A file of all contexts has far more rows than there are CpGs, and yet has most of the CpGs that it spans.
    first, stop = np.searchsorted(listed.keys, [distinct[:-1], distinct[1:]]) if len(distinct) else (0, 0)
    spanned = int(np.sum((stop - first) * (np.diff(distinct) < 20)))
    has_most_cpgs = len(np.unique(moved[kept])) > 0.9 * spanned > 0
    lists_every_c = has_neighbours and (may_be_other or (has_most_cpgs and kept.mean() < 0.4))
    if len(distinct) >= cpgs.LEAST_EVIDENCE and kept.mean() < LEAST_SHARE_ON_LIST and not lists_every_c:
        hint = cpgs.shift_hint(keys[~kept], np.union1d(listed.keys, listed.keys + may_be_g))
        raise cpgs.mismatch(
            source, f"only {kept.mean():.0%} of its {len(keys):,} rows in the regions are CpGs there{hint}"
        )
    return moved, kept


def _recognises(head: Head, name: str) -> bool:
    try:
        return _kind(head) == name
    except InputError:
        return False


def _format(name: str, decode: Callable[[Table], Rows], *suffixes: str) -> Format:
    return Format(name, partial(_recognises, name=name), partial(_read, decode=decode), suffixes, SITE_COUNTS)


FORMATS = (
    _format("bismark_cov", _bismark_coverage, ".cov", ".bismark.cov"),
    _format("bismark_report", _cytosine_report, ".CpG_report", ".CX_report"),
    _format("bedgraph", _bedgraph, ".bedgraph", ".zero.cov", ".bismark.zero.cov"),
    _format("biscuit_bed", _biscuit),
    _format("bedmethyl", _bedmethyl, ".bedmethyl"),
)
