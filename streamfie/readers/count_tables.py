"""What all tables of per-cytosine counts share: from their rows to counts at CpGs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamfie.core.fragments import SITE_COUNTS, Fragments
from streamfie.core.ragged import LOW_BITS, find, pack
from streamfie.errors import InputError
from streamfie.io import tables
from streamfie.io.layout import Layout
from streamfie.io.tables import Table
from streamfie.readers import cpgs
from streamfie.readers.contigs import require_common_contig
from streamfie.readers.count_columns import NO_CONTEXT
from streamfie.readers.source import Format, Head, Source

# Variants and other releases of a genome take a few rows off the list.
LEAST_SHARE_ON_LIST = 0.75
# Only if this many reads fall on CpGs already seen does a lack of neighbours show that strands were merged.
READS_TO_SHOW_ONE_STRAND = 200
# In a file of all contexts, covered rows are closer than this, nearly every CpG between them has one, and
# most rows are not CpGs.
COVERED_GAP = 20
LEAST_OF_SPANNED_CPGS = 0.9
MOST_CPGS_AMONG_ALL = 0.4
ROWS_PER_BATCH = 10_000
ROWS_TO_RECOGNISE = 9
# Rows are padded to this width before they are matched.
WIDEST_FORMAT = 18


@dataclass(frozen=True)
class Rows:
    """A table's rows in common terms."""

    position: np.ndarray  # 0-based: the C, unless `may_be_g`
    methylated: np.ndarray
    unmethylated: np.ndarray
    is_cpg: np.ndarray | bool = True
    may_be_g: bool = False  # reverse-strand rows point at the G, and nothing says which they are
    may_be_other: bool = False  # cytosines outside CpGs may be listed, and nothing says which
    context: np.ndarray | None = None  # outside CpGs, as in `core.qc`; elsewhere NO_CONTEXT


@dataclass(frozen=True)
class CountFormat:
    """matches: whether a row, in a table of this layout, is exactly as this writer has it."""

    name: str
    matches: Callable[[Sequence[str], Layout], object]
    decode: Callable[[Table], Rows]
    suffixes: tuple[str, ...] = ()
    contig_column: int = 0
    site_column: int = 1
    cpg_rows: str = "CpG"  # what the rows with `is_cpg` are, for the message if there are none

    def format(self) -> Format:
        return Format(self.name, self._recognises, self._read, self.suffixes, SITE_COUNTS)

    def _recognises(self, head: Head) -> bool:
        """By half of the first rows, so that one bad row gets an error of its own."""
        try:
            layout = _layout(head)
        except InputError:
            return False
        rows = [(*row, *[""] * WIDEST_FORMAT) for row in layout.rows[:ROWS_TO_RECOGNISE]]
        return 2 * sum(bool(self.matches(row, layout)) for row in rows) >= len(rows)

    def _tables(self, source: Source) -> Iterator[Table]:
        layout = replace(_layout(source.head), text_columns=tuple(range(self.contig_column + 1)))
        if self.contig_column:  # an index is followed only for a contig in the first column
            return tables.chunks(layout)
        return cpgs.near_regions(source, layout, source.regions, self.site_column)

    def _read(self, source: Source) -> Iterator[Fragments]:
        contigs: dict[str, None] = {}
        held: list[tuple[np.ndarray, ...]] = []
        near = source.regions.merged(1, 1)
        rows = None
        has_cpg_rows = False
        for table in self._tables(source):
            # The checks need enough rows to judge by, so the last few join those before them.
            if rows and sum(len(keys) for keys, _, _ in held[:-1]) > ROWS_PER_BATCH < len(held[-1][0]):
                yield _fragments(source, held[:-1], rows)
                held = held[-1:]
            rows = self.decode(table)
            has_cpg_rows |= bool(np.any(rows.is_cpg))
            names, codes = table.categories(self.contig_column)
            contigs |= dict.fromkeys(names)
            keys = pack(source.regions.contig_ids(names)[codes], rows.position)
            is_near = near.covers(keys)
            kept = is_near & rows.is_cpg & (rows.methylated + rows.unmethylated > 0)
            source.account.dropped["outside the regions"] += int((~is_near).sum())
            source.account.dropped["no CpG counts"] += int((is_near & ~kept).sum())
            held.append((keys[kept], rows.methylated[kept], rows.unmethylated[kept]))
            _measure_conversion(source, rows, is_near)
        require_common_contig(source.path, list(contigs), source.regions)
        if rows and not has_cpg_rows:
            raise InputError(f"{source.path}: it has no {self.cpg_rows} rows. Give the file that has them.")
        if rows:
            yield _fragments(source, held, rows)


def _layout(head: Head) -> Layout:
    layout = head.layout
    if layout.separator == "\t" and len(layout.rows[0]) == 10 and " " in layout.rows[0][9]:
        rows = tuple(tuple(" ".join(row).split()) for row in layout.rows)  # modkit's mixed delimiters
        layout = replace(layout, separator=" ", rows=rows, header=tuple(" ".join(layout.header).split()))
    return layout


def _measure_conversion(source: Source, rows: Rows, is_near: np.ndarray) -> None:
    if rows.context is None or source.options.taps:
        return
    counted = is_near & (rows.context != NO_CONTEXT)
    for column, counts in enumerate((rows.methylated, rows.methylated + rows.unmethylated)):
        by_context = np.bincount(rows.context[counted], counts[counted], minlength=3)
        source.measured.cytosines[0, :, column] += by_context.astype(np.int64)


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
    spanned = int(np.sum((stop - first) * (np.diff(distinct) < COVERED_GAP)))
    has_most_cpgs = len(np.unique(moved[kept])) > LEAST_OF_SPANNED_CPGS * spanned > 0
    lists_every_c = has_neighbours and (may_be_other or (has_most_cpgs and kept.mean() < MOST_CPGS_AMONG_ALL))
    if len(distinct) >= cpgs.LEAST_EVIDENCE and kept.mean() < LEAST_SHARE_ON_LIST and not lists_every_c:
        hint = cpgs.shift_hint(keys[~kept], np.union1d(listed.keys, listed.keys + may_be_g))
        raise cpgs.mismatch(
            source, f"only {kept.mean():.0%} of its {len(keys):,} rows in the regions are CpGs there{hint}"
        )
    return moved, kept
