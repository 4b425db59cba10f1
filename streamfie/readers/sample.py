"""Read all the files of one sample into pieces, grouped by region."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamfie.core.fragments import (
    MISSING,
    READS,
    REGION_COUNTS,
    SITE_COUNTS,
    Fragments,
)
from streamfie.core.qc import FILTERS, Qc
from streamfie.core.ragged import LOW_BITS, find, pack
from streamfie.core.regions import CPG_INDICES, POSITIONS, Regions
from streamfie.errors import InputError, some
from streamfie.options import ReadOptions
from streamfie.readers import cpgs, recognise
from streamfie.readers.cohort import Sample
from streamfie.readers.measurements import Measurements
from streamfie.readers.pieces import Clipper, join_mates
from streamfie.readers.snps import Mask, broken_sites
from streamfie.readers.source import (
    FIRST_LOOK_BACK,
    WHOLE_CONTIG,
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
ALIGNMENT_OPTIONS = ("min_mapq", "min_base_quality", "trim", "keep_duplicates", "mod_threshold")
VARIANT_OPTIONS = ("common_snps", "snp_quality", "common_snp_quality")


@dataclass(frozen=True)
class Reading:
    """A sample that has been read. `batches` can be run through once."""

    formats: list[str]
    kind: str
    coordinates: str
    regions: Regions  # in the units of the sites
    account: Account
    qc: Qc
    absent_contigs: dict[str, int]  # marker contigs with no reads, and their regions
    batches: Iterator[Fragments]


def read_sample(
    sample: Sample, regions: Regions, options: ReadOptions, memory: int, names: ReadNames | None = None
) -> Reading:
    heads = [Head(path) for path in sample.paths]
    formats = [recognise(head, options.format) for head in heads]
    options = replace(options, snps=sample.snps or options.snps)
    coordinates = _coordinates(sample, formats, regions, options)
    longest = 0
    measured_in = regions.measured_in(coordinates)
    while True:
        measured = Measurements()
        look_back = min(max(4 * longest, FIRST_LOOK_BACK), WHOLE_CONTIG)
        sources = [
            Source(
                head, sample.name, measured_in, options, look_back, longest, measured=measured, names=names
            )
            for head in heads
        ]
        try:
            return _read(sources, formats, coordinates, memory)
        except LookBackTooShort as longer:
            longest = longer.span


def formats_of(cohort: Sequence[Sample], options: ReadOptions) -> Iterator[Format]:
    """Of each sample's first file, if it can be read. Reading it will say why not."""
    for sample in cohort:
        with contextlib.suppress(InputError):
            yield recognise(Head(sample.paths[0]), options.format)


def are_by_index(cohort: Sequence[Sample], regions: Regions, options: ReadOptions) -> bool:
    """Whether some sample's sites will be CpG indices, which these regions have too."""
    if options.cpgs or options.fasta or not regions.has_cpg_indices:
        return False
    return any(entry.counts_cpgs for entry in formats_of(cohort, options))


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
    first = sources[0]
    regions = first.regions
    kind = formats[0].kind
    clipper = Clipper(regions)
    spool = Spool(len(regions), memory // COPIES_OF_A_BATCH)
    listed = cpgs.given(first) if kind != REGION_COUNTS else None
    mask = Mask(broken_sites(first)) if first.options.snps and kind != REGION_COUNTS else None
    total = Account()
    is_covered = np.zeros(len(regions), bool)
    for lane, (source, entry) in enumerate(zip(sources, formats, strict=True)):
        for pieces in _pieces(source, entry, clipper, listed, mask):
            is_covered[pieces.groups] = True
            pieces.mates[pieces.mates != 0] += np.uint64(lane << 32)  # names may repeat from lane to lane
            spool.add(pieces)
        _note_unused_options(source, entry)
        total.add(source.account)
    if not total.kept:
        raise _no_reads(sources, total, coordinates)
    if mask:
        first.measured.masked_cpgs = int(regions.covers(mask.keys[mask.is_met]).sum())
    if listed and not first.options.as_counts:
        spool.add(clipper.clip(_as_uncalled_rows(listed.keys))[0])
    absent = _absent_contigs(regions, is_covered)
    if absent:
        total.note(describe_absent(absent))
    batches = map(join_mates, spool.batches())
    if first.options.as_counts and kind == READS:
        kind = SITE_COUNTS
        batches = map(_single_calls, batches)
    names = list(dict.fromkeys(entry.name for entry in formats))
    return Reading(names, kind, coordinates, regions, total, first.measured.summary(), absent, batches)


def _pieces(
    source: Source, entry: Format, clipper: Clipper, listed: cpgs.CpGs | None, mask: Mask | None
) -> Iterator[Fragments]:
    """One file's fragments, corrected and clipped."""
    checked = [np.empty(0, np.int64)]
    for fragments in entry.read(source):
        assert fragments.has_sites_in_order, f"the format {entry.name} must give each row's sites in order"
        if source.options.taps and not entry.is_alignment:
            fragments.invert_calls()
        if mask:
            mask.apply(fragments)
        pieces, used = (fragments, len(fragments)) if entry.kind == REGION_COUNTS else clipper.clip(fragments)
        source.account.kept += used
        source.account.dropped["no call in a region"] += len(fragments) - used
        if listed and entry.kind == READS:
            checked.append(_some_sites(pieces, source.regions))
            if len(checked) == 2:  # a wrong genome shows in the first batch
                _check_sites(source, checked, listed, SITES_CHECKED_PER_BATCH // 10)
        yield pieces
    if listed:
        _check_sites(source, checked, listed, cpgs.LEAST_EVIDENCE)


def _note_unused_options(source: Source, entry: Format) -> None:
    unused = dict.fromkeys(
        () if entry.is_alignment else ALIGNMENT_OPTIONS, f"{entry.name} files hold no alignments"
    )
    if entry.kind == REGION_COUNTS:
        unused["snps"] = "the counts are summed over windows"
    if not source.options.snps:
        unused |= dict.fromkeys(VARIANT_OPTIONS, "there are no --snps")
    for name in source.options.changed():
        if name in unused:
            source.account.note(f"--{name.replace('_', '-')} is not used, since {unused[name]}")


def _absent_contigs(regions: Regions, is_covered: np.ndarray) -> dict[str, int]:
    n_regions = np.bincount(regions.contig, minlength=len(regions.contigs))
    n_covered = np.bincount(regions.contig, is_covered, len(regions.contigs))
    absent = np.flatnonzero((n_regions > 0) & (n_covered == 0))
    return {regions.contigs[contig]: int(n_regions[contig]) for contig in absent}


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
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in total.dropped.most_common() if count)
    numbering = "CpG numbering" if coordinates == CPG_INDICES else "genome build"
    remedy = f"Check the file, and that the regions are for its {numbering}"
    measured = sources[0].measured
    if 2 * measured.filtered.total() > measured.records:
        ((most_dropped, _),) = measured.filtered.most_common(1)
        remedy = FILTERS[most_dropped]
    return InputError(
        f"{', '.join(source.path for source in sources)}: no reads with a call on the regions"
        f"{f' (dropped: {reasons})' if reasons else ''}. {remedy}."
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
