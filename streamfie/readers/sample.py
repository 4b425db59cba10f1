"""Read all the files of one sample into pieces, grouped by region."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamfie.core.fragments import (
    METHYLATED,
    MISSING,
    READS,
    REGION_COUNTS,
    SITE_COUNTS,
    UNMETHYLATED,
    Fragments,
)
from streamfie.core.ragged import LOW_BITS, find, pack
from streamfie.core.regions import CPG_INDICES, POSITIONS, Regions
from streamfie.errors import InputError, some
from streamfie.options import ReadOptions
from streamfie.readers import cpgs, recognise
from streamfie.readers.cohort import Sample
from streamfie.readers.pieces import Clipper, join_mates
from streamfie.readers.snps import broken_sites
from streamfie.readers.source import (
    FIRST_LOOK_BACK,
    Account,
    Format,
    Head,
    LookBackTooShort,
    ReadNames,
    Source,
)
from streamfie.readers.spool import Spool

# Joining and collapsing hold several copies of a batch.
COPIES_OF_A_BATCH = 24
LEAST_SHARE_ON_LIST = 0.75
SITES_CHECKED_PER_BATCH = 2000
_INVERTED = np.arange(256, dtype=np.uint8)
_INVERTED[[METHYLATED, UNMETHYLATED]] = UNMETHYLATED, METHYLATED


@dataclass(frozen=True)
class Reading:
    """A sample that has been read. `batches` can be run through once."""

    formats: list[str]
    kind: str
    coordinates: str
    regions: Regions  # in the units of the sites
    account: Account
    absent_contigs: dict[str, int]  # marker contigs with no reads, and their regions
    batches: Iterator[Fragments]


def read_sample(
    sample: Sample, regions: Regions, options: ReadOptions, memory: int, names: ReadNames | None = None
) -> Reading:
    heads = [Head(path) for path in sample.paths]
    formats = [recognise(head, options.format) for head in heads]
    options = replace(options, snps=sample.snps or options.snps)
    coordinates = _coordinates(sample, formats, regions, options)
    look_back = FIRST_LOOK_BACK
    while True:
        sources = [
            Source(head, sample.name, regions.measured_in(coordinates), options, look_back, names=names)
            for head in heads
        ]
        try:
            return _read(sources, formats, coordinates, memory)
        except LookBackTooShort as longer:
            look_back = min(4 * longer.span, 2**30)


def _coordinates(sample: Sample, formats: list[Format], regions: Regions, options: ReadOptions) -> str:
    by_index = {entry.counts_cpgs and not (options.cpgs or options.fasta) for entry in formats}
    files = ", ".join(sample.paths)
    if len({entry.kind for entry in formats}) > 1:
        raise InputError(f"{files}: one sample cannot mix reads and counts. List them as two samples.")
    if by_index == {False}:
        return POSITIONS
    if by_index != {True} or options.snps or not regions.has_cpg_indices:
        need = (
            "the regions have no startCpG and endCpG"
            if not regions.has_cpg_indices
            else "its variants or other files have positions"
        )
        raise InputError(
            f"{files}: its sites are CpG indices, and {need}. Give the CpG dictionary with --cpgs."
        )
    return CPG_INDICES


def _read(sources: list[Source], formats: list[Format], coordinates: str, memory: int) -> Reading:
    regions = sources[0].regions
    options = sources[0].options
    kind = formats[0].kind
    clipper = Clipper(regions)
    spool = Spool(len(regions), memory // COPIES_OF_A_BATCH)
    total = Account()
    listed = cpgs.given(sources[0]) if kind != REGION_COUNTS else None
    broken = broken_sites(sources[0]) if options.snps and kind != REGION_COUNTS else None
    is_covered = np.zeros(len(regions), bool)
    for number, (source, entry) in enumerate(zip(sources, formats, strict=True)):
        checked = [np.empty(0, np.int64)]
        for fragments in entry.read(source):
            assert fragments.has_sites_in_order, (
                f"the format {entry.name} must give each row's sites in order"
            )
            _correct(fragments, source, broken)
            pieces, used = (fragments, len(fragments)) if kind == REGION_COUNTS else clipper.clip(fragments)
            source.account.kept += used
            source.account.dropped["no call in a region"] += len(fragments) - used
            is_covered[pieces.groups] = True
            if listed and kind == READS:
                checked.append(_some_sites(pieces, regions))
                if len(checked) == 2:  # a wrong reference shows in the first batch
                    _check_sites(source, checked, listed, SITES_CHECKED_PER_BATCH // 10)
            pieces.mates[pieces.mates != 0] += np.uint64(number << 32)  # names may repeat from lane to lane
            spool.add(pieces)
        if listed:
            _check_sites(source, checked, listed, cpgs.LEAST_EVIDENCE)
        total.add(source.account)
    if not total.kept:
        raise _no_reads(sources, total, coordinates)
    if listed and not options.as_counts:
        spool.add(clipper.clip(_as_uncalled_rows(listed.keys))[0])
    on_contig = np.bincount(regions.contig, None, len(regions.contigs))
    covered = np.bincount(regions.contig, is_covered, len(regions.contigs))
    absent = {
        name: int(n)
        for name, n, seen in zip(regions.contigs, on_contig, covered, strict=True)
        if n and not seen
    }
    if absent:
        total.note(describe_absent(absent))
    names = list(dict.fromkeys(entry.name for entry in formats))
    batches = map(join_mates, spool.batches())
    if options.as_counts and kind == READS:
        return Reading(names, SITE_COUNTS, coordinates, regions, total, absent, map(_single_calls, batches))
    return Reading(names, kind, coordinates, regions, total, absent, batches)


def _single_calls(rows: Fragments) -> Fragments:
    return Fragments.of(
        rows.per_call(rows.groups),
        np.arange(len(rows.sites) + 1),
        rows.sites,
        rows.calls,
        rows.per_call(rows.counts),
    )


def describe_absent(absent: dict[str, int]) -> str:
    return f"no reads on {len(absent)} marker contigs ({some(absent)}), which hold {sum(absent.values()):,} regions"


def _no_reads(sources: list[Source], total: Account, coordinates: str) -> InputError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in total.dropped.most_common())
    reference = "CpG numbering" if coordinates == CPG_INDICES else "genome build"
    return InputError(
        f"{', '.join(source.path for source in sources)}: no reads with a call on the regions"
        f"{f' (dropped: {reasons})' if reasons else ''}. Check the file, and that the regions are for its {reference}."
    )


def _correct(fragments: Fragments, source: Source, broken: np.ndarray | None) -> None:
    """In place: invert TAPS calls, and blank those that a variant breaks."""
    if source.options.taps:
        fragments.calls[:] = _INVERTED[fragments.calls]
    if broken is not None:
        fragments.calls[find(broken, pack(fragments.per_call(fragments.groups), fragments.sites)) >= 0] = (
            MISSING
        )


def _as_uncalled_rows(keys: np.ndarray) -> Fragments:
    contigs, first = np.unique(keys >> 32, return_index=True)
    calls = np.full(len(keys), MISSING)
    return Fragments.of(contigs, np.append(first, len(keys)), keys & LOW_BITS, calls, np.zeros(len(contigs)))


def _some_sites(pieces: Fragments, regions: Regions) -> np.ndarray:
    calls = np.arange(0, len(pieces.sites), len(pieces.sites) // SITES_CHECKED_PER_BATCH + 1)
    rows = np.searchsorted(pieces.offsets, calls, side="right") - 1
    return pack(regions.contig[pieces.groups[rows]], pieces.sites[calls])


def _check_sites(source: Source, checked: list[np.ndarray], listed: cpgs.CpGs, least: int) -> None:
    keys = np.concatenate(checked)
    if (
        len(np.unique(keys)) >= least
        and (share := np.mean(find(listed.keys, keys) >= 0)) < LEAST_SHARE_ON_LIST
    ):
        hint = cpgs.shift_hint(keys, listed.keys)
        raise cpgs.mismatch(source, f"only {share:.0%} of {len(keys):,} calls checked are on its CpGs{hint}")
