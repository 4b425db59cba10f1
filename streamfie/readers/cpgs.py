"""The reference's CpGs near the regions, from a CpG list, a wgbstools dictionary or a FASTA file."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamfie.core import hashing
from streamfie.core.caching import Shared
from streamfie.core.ragged import LOW_BITS, find, pack
from streamfie.core.regions import NO_INDEX, Regions, are_cpg_indices, contig_order
from streamfie.errors import InputError, some
from streamfie.io import files, tables
from streamfie.io.layout import Layout, sniff
from streamfie.io.tables import Table
from streamfie.kernels import select
from streamfie.kernels.bam_qc import Genome
from streamfie.options import ReadOptions
from streamfie.readers.fasta import NO_GENOME, bases_near, fasta_sites, open_fasta
from streamfie.readers.index import find_indexes
from streamfie.readers.scan import SLACK, Scan
from streamfie.readers.source import Account, Head, Source

_NUMBERED_CONTIG = re.compile(r"(chr)?(\d+|X|Y|M|MT)")
LEAST_EVIDENCE = 10  # sites, before a mismatch is believed
# Builds differ by a CpG here and there. Another genome agrees at far fewer than half of the regions.
LEAST_AGREEING = 0.5
# Variants put a few calls beside a CpG.
MOST_ADJACENT = 0.05


@dataclass(frozen=True)
class CpGs:
    keys: np.ndarray  # sorted; packed with the regions' contig numbers
    indices: np.ndarray  # wgbstools' index of each, if numbering was asked for
    index_ranges: dict[int, tuple[int, int]] = field(default_factory=dict)  # by contig, where known
    lengths: dict[int, int] = field(default_factory=dict)  # by contig, from a FASTA file
    total: int = 0  # CpGs in the genome, where known
    are_indices: bool = False  # such a list says that all coordinates are CpG indices
    genome: Genome = NO_GENOME  # from a FASTA file

    @cached_property
    def index_keys(self) -> np.ndarray:
        return pack(self.keys >> 32, self.indices)

    def numbered(self, regions: Regions) -> Regions:
        """With the indices of the CpGs that each holds. They must have this list's contig numbers."""
        first, stop = regions.bounds_in(self.keys)
        indices = np.append(self.indices, 0)
        return replace(
            regions,
            start_cpg=np.where(stop > first, indices[first], NO_INDEX),
            end_cpg=np.where(stop > first, indices[stop - 1] + 1, NO_INDEX),
        )

    def positions_of(self, index_keys: np.ndarray) -> np.ndarray:
        """-1 for an index that is not listed."""
        places = find(self.index_keys, index_keys)
        return np.where(places < 0, -1, self.keys[places] & LOW_BITS)

    def indices_of(self, keys: np.ndarray) -> np.ndarray:
        """-1 for a position that is not listed."""
        places = find(self.keys, keys)
        return np.where(places < 0, -1, self.indices[places])


_loaded: Shared[CpGs] = Shared(4)


def are_adjacent(keys: np.ndarray) -> bool:
    """Whether many of these sorted, distinct sites touch, which the Cs of CpGs never do."""
    return len(keys) > 1 and bool(np.mean(np.diff(keys) == 1) > MOST_ADJACENT)


def genome_path(source: Source) -> str | None:
    return source.options.cpgs or source.options.fasta


def given(source: Source, flank: int = 0, numbered: bool = False) -> CpGs | None:
    """The CpGs within `flank` bases of a region, loaded once in each process."""
    path = genome_path(source)
    if path is None:
        return None
    regions = source.regions
    key = (
        path,
        files.stamp(path),
        regions.contigs,
        hashing.digest(regions.start_keys(), regions.end),
        flank,
        numbered,
    )

    def load() -> CpGs:
        windows = regions.merged(flank + SLACK, flank + SLACK)
        if source.options.cpgs:
            return _from_list(replace(source, head=Head(path), account=Account()), windows, numbered)
        return _from_fasta(path, windows, numbered)

    return _loaded.get(key, load)


def required(source: Source, why: str, flank: int = 0) -> CpGs:
    cpgs = given(source, flank)
    if cpgs is None:
        raise needed(source, why)
    return cpgs


def needed(source: Source, why: str) -> InputError:
    return InputError(f"{source.path}: {why}, so it needs the genome's CpGs. Give --cpgs or --fasta.")


def mismatch(source: Source, evidence: str) -> InputError:
    return InputError(
        f"{source.path} does not match {genome_path(source)}: {evidence}. "
        "Use a reference and regions of the genome build that the reads were aligned to."
    )


def shift_hint(keys: np.ndarray, cpg_keys: np.ndarray) -> str:
    """The likely cause, when sites are not on the known CpGs."""
    for shift in (-1, 1):
        share = np.mean(find(cpg_keys, keys + shift) >= 0)
        if share > 0.5:
            return f"; {share:.0%} match when shifted by {shift:+d} base, so one file counts from 0 and the other from 1"
    return "; a one-base shift does not help, so the likely cause is another genome build"


def near_regions(source: Source, layout: Layout, regions: Regions, site_column: int = 1) -> Iterator[Table]:
    """A per-site table's rows, or only those near the regions if an index can find them."""
    if not find_indexes(source.path):
        yield from tables.chunks(layout)
        return
    scan = Scan(source, regions, select.Extent(select.INTERVAL, site_column, site_column))
    for records in scan.records():
        data = np.insert(records.data, records.rows[:, 1], ord("\n")).tobytes()
        table, _ = tables.parse(layout, data, 0)
        yield replace(table, lines=records.rows[:, 3].copy())


def _from_list(source: Source, windows: Regions, numbered: bool) -> CpGs:
    layout = sniff(source.path, 2, what="a CpG list (contig, position)")
    ends = [
        (row[1], row[2]) for row in layout.rows if len(row) > 2 and row[1].isdecimal() and row[2].isdecimal()
    ]
    is_dictionary = any(int(end) - int(start) not in (1, 2) for start, end in ends)
    keys = [np.empty(0, np.int64)]
    indices = [np.empty(0, np.int64)]
    extents: dict[str, tuple[int, int]] = {}  # each contig's indices; for a plain list, its ranks
    for table in tables.chunks(layout) if numbered else near_regions(source, layout, windows):
        names, codes = table.categories(0)
        site_keys = pack(windows.contig_ids(names)[codes], table.integers(1) - is_dictionary)
        index = table.integers(2) if is_dictionary else np.zeros(len(table), np.int64)
        for code, name in enumerate(names if numbered else ()):
            rows = np.flatnonzero(codes == code)
            low, high = extents.get(name, (2**31, 0))
            if not is_dictionary:
                if (np.diff(site_keys[rows]) <= 0).any():
                    raise InputError(
                        f"{source.path}: {name} is not sorted, so its CpGs cannot be numbered. Sort the list."
                    )
                index[rows] = high + np.arange(len(rows))
            extents[name] = min(low, int(index[rows].min())), max(high, int(index[rows].max()) + 1)
        near = windows.covers(site_keys)
        keys.append(site_keys[near])
        indices.append(index[near & numbered])
    cpgs = _sorted(keys, indices)
    if not len(cpgs.keys):
        raise InputError(
            f"{source.path}: none of its CpGs lies in or near a region. Use a list for the regions' genome build."
        )
    if not numbered:
        return cpgs
    if not is_dictionary:
        return _numbered(cpgs, windows, {name: high for name, (_, high) in extents.items()})
    ranges = dict(zip(windows.contig_ids(list(extents)).tolist(), extents.values(), strict=True))
    is_whole = (
        sum(high - low for low, high in extents.values()) == max(high for _, high in extents.values()) - 1
    )
    return (
        replace(cpgs, index_ranges=ranges, total=max(high for _, high in extents.values()) - 1)
        if is_whole
        else cpgs
    )


def _sorted(keys: list[np.ndarray], indices: list[np.ndarray]) -> CpGs:
    """Empties the lists as it goes, since a whole genome's are large."""
    all_keys = np.concatenate([np.empty(0, np.int64), *keys])
    all_indices = np.concatenate([np.empty(0, np.int64), *indices])
    keys.clear()
    indices.clear()
    if len(all_indices):
        order = np.argsort(all_keys, kind="stable")
        all_keys = all_keys[order]
        all_indices = all_indices[order]
    else:
        all_keys.sort(kind="stable")
    is_new = np.append(True, all_keys[1:] != all_keys[:-1])[: len(all_keys)]
    if not is_new.all():
        all_keys = all_keys[is_new]
        all_indices = all_indices[is_new[: len(all_indices)]]
    return CpGs(all_keys, all_indices, are_indices=are_cpg_indices(all_keys))


def _numbered(cpgs: CpGs, windows: Regions, counts: dict[str, int]) -> CpGs:
    """Turn ranks within contigs into wgbstools' indices: from 1, over the main contigs in its order."""
    names = sorted(filter(_NUMBERED_CONTIG.fullmatch, counts), key=contig_order) or list(counts)
    firsts = np.cumsum([1] + [counts[name] for name in names]).tolist()
    ranges = {int(c): (firsts[i], firsts[i + 1]) for i, c in enumerate(windows.contig_ids(names)) if c >= 0}
    first = np.array([ranges.get(contig, (0, 0))[0] for contig in range(len(windows.contigs))])[
        cpgs.keys >> 32
    ]
    has_index = first > 0
    return replace(
        cpgs,
        keys=cpgs.keys[has_index],
        indices=(cpgs.indices + first)[has_index],
        index_ranges=ranges,
        total=firsts[-1] - 1,
    )


def _from_fasta(path: str, windows: Regions, numbered: bool) -> CpGs:
    with tempfile.TemporaryDirectory() as scratch, open_fasta(path, scratch) as fasta:
        numbers = windows.contig_ids(fasta.references).tolist()
        if max(numbers, default=-1) < 0:
            raise InputError(
                f"{path}: no contig in common with the regions (it has {some(fasta.references)}; "
                f"the regions have {some(windows.contigs)}). Use the regions' genome."
            )
        keys = []
        ranks = []
        counts = {}
        lengths = {}
        for name, contig, length in zip(fasta.references, numbers, fasta.lengths, strict=True):
            if contig >= 0:
                lengths[contig] = length
            if numbered:
                sites = fasta_sites(fasta, name, 0, length)
                counts[name] = len(sites)
                ranks.append(np.flatnonzero(windows.covers((contig << 32) + sites) & (contig >= 0)))
                keys.append((contig << 32) + sites[ranks[-1]])
                continue
            own = windows.take(windows.contig == contig)
            for start, end in zip(own.start.tolist(), own.end.tolist(), strict=True):
                keys.append((contig << 32) + fasta_sites(fasta, name, start, end))
        genome = NO_GENOME if numbered else bases_near(fasta, windows)
    cpgs = replace(_sorted(keys, ranks), lengths=lengths, genome=genome)
    return _numbered(cpgs, windows, counts) if numbered else cpgs


def check_genome(regions: Regions, options: ReadOptions) -> None:
    """Hold the regions against the CpG list or FASTA file, before any sample is read."""
    source = Source(Head("The list of regions"), "", regions, options)
    listed = given(source)
    if listed is None:
        return
    for contig, length in listed.lengths.items():
        if (furthest := regions.start[regions.contig == contig].max(initial=0)) >= length:
            raise mismatch(
                source,
                f"a region starts at {furthest:,} on {regions.contigs[contig]}, which has {length:,} bases",
            )
    first, stop = regions.bounds_in(listed.keys)
    counted = (regions.start_cpg != NO_INDEX) & np.isin(regions.contig, listed.keys >> 32)
    if counted.sum() >= LEAST_EVIDENCE:
        share = np.mean((abs(stop - first - (regions.end_cpg - regions.start_cpg)) <= 1)[counted])
        if share < LEAST_AGREEING:
            raise mismatch(
                source, f"only {share:.0%} of the regions hold as many of its CpGs as their indices say"
            )
