"""wgbstools' pat and beta files, whose sites are CpG indices."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamfie.core.fragments import SITE_COUNTS, Fragments
from streamfie.core.ragged import pack
from streamfie.core.regions import CPG_INDICES, NO_INDEX, Regions
from streamfie.errors import InputError
from streamfie.io import files
from streamfie.kernels import pat, select
from streamfie.readers import cpgs
from streamfie.readers.contigs import Contigs
from streamfie.readers.formats.parsing import Parser, column
from streamfie.readers.numbering import FLANK, ImpliedLengths, MethylationSteps
from streamfie.readers.scan import Scan
from streamfie.readers.source import Format, Head, Source

PAT_PARSER = Parser(pat.parse_pat, column(4), pat.FAULTS)
CPGS_PER_BATCH = 1 << 20
READS_PER_BATCH = 1000
# CpGs. In a large file of short reads, a row is found if it begins no further before a region.
PAT_LOOK_BACK = 4096
# Bases. Enough for a fragment, and for the CpGs by which it may be shifted.
DICTIONARY_FLANK = 2000
_PATTERN = re.compile(rb"[CTH.]+")


@dataclass(frozen=True)
class _Numbering:
    """The regions as CpG indices, and the way back to positions if there is a dictionary."""

    regions: Regions
    dictionary: cpgs.CpGs | None

    @staticmethod
    def of(source: Source) -> "_Numbering":
        listed = cpgs.given(source)
        dictionary = (
            cpgs.given(source, DICTIONARY_FLANK, numbered=True) if listed and not listed.are_indices else None
        )
        if dictionary is None:
            return _Numbering(source.regions, None)
        numbered = dictionary.numbered(source.regions)
        has_cpgs = numbered.start_cpg != NO_INDEX
        if not has_cpgs.any():
            raise cpgs.mismatch(source, "no region holds a numbered CpG")
        share = np.mean(abs(numbered.start_cpg - source.regions.start_cpg)[has_cpgs] <= 1)
        if source.regions.has_cpg_indices and share < cpgs.LEAST_AGREEING:
            raise cpgs.mismatch(
                source, f"only {share:.0%} of the regions' CpG indices agree with its numbering"
            )
        return _Numbering(numbered.take(has_cpgs).measured_in(CPG_INDICES), dictionary)

    def to_positions(self, fragments: Fragments) -> Fragments:
        if self.dictionary is None:
            return fragments
        sites = self.dictionary.positions_of(pack(fragments.per_call(fragments.groups), fragments.sites))
        return replace(fragments, sites=sites.astype(np.int32)).keep_calls(sites >= 0)

    def check(self, path: str, contigs: Contigs) -> None:
        """One numbering never gives an index to two contigs."""
        regions = self.regions
        ranges = self.dictionary.index_ranges if self.dictionary else {}
        holds = regions.end > regions.start
        for name, number in contigs.numbers.items():
            low, high, _ = contigs.extents[number]
            if low > high:
                continue
            if number in ranges and not ranges[number][0] <= low <= high < ranges[number][1]:
                known = f"the CpG list numbers that contig from {ranges[number][0]:,} to {ranges[number][1] - 1:,}"
            elif len(
                rows := np.flatnonzero(
                    holds & (regions.contig != number) & (regions.start <= high) & (regions.end > low)
                )
            ):
                known = f"index {regions.start[rows[0]]:,} is a region on {regions.contigs[regions.contig[rows[0]]]}"
            else:
                continue
            raise InputError(
                f"{path} is numbered on another CpG list, probably of another genome build: its {name} runs from "
                f"index {low:,} to {high:,}, but {known}. Give the dictionary that made it, with regions of that build."
            )


def _is_pat(head: Head) -> bool:
    return head.mostly(
        lambda row: len(row) >= 4 and row[1].isdigit() and _PATTERN.fullmatch(row[2]) and row[3].isdigit()
    )


def _read_pat(source: Source) -> Iterator[Fragments]:
    numbering = _Numbering.of(source)
    lengths = numbering.dictionary and ImpliedLengths(numbering.dictionary)
    witness = lengths or MethylationSteps(numbering.regions)
    near = numbering.regions if lengths else numbering.regions.merged(FLANK, FLANK)
    scan = Scan(source, near, select.Extent(select.PATTERN, 1, 1, PAT_LOOK_BACK))
    for records in scan.records():
        fragments, _ = PAT_PARSER.parse(source, records)
        witness.add(fragments)
        yield numbering.to_positions(fragments)
    numbering.check(source.path, scan.contigs)
    shift = witness.shift()
    if shift and lengths:
        raise InputError(
            f"{source.path} is numbered on another CpG list than {cpgs.genome_path(source)}: its fragments have "
            f"plausible lengths only if {shift:+d} is added to its indices. Give the dictionary that made it."
        )
    source.measured.numbering_shift = source.measured.numbering_shift or shift


def _read_beta(source: Source, dtype: str) -> Iterator[Fragments]:
    numbering = _Numbering.of(source)
    steps = MethylationSteps(numbering.regions)
    for fragments in _beta_batches(source, numbering, np.dtype(dtype)):
        steps.add(fragments)
        yield numbering.to_positions(fragments)
    source.measured.numbering_shift = source.measured.numbering_shift or steps.shift()


def _beta_batches(source: Source, numbering: _Numbering, dtype: np.dtype) -> Iterator[Fragments]:
    """The counts in and beside the regions."""
    pair_bytes = 2 * dtype.itemsize
    regions = numbering.regions.take(numbering.regions.end > np.maximum(numbering.regions.start, 1))
    last_index = regions.end.max() - 1
    total = numbering.dictionary.total if numbering.dictionary else 0
    wanted = regions.merged(FLANK, FLANK)
    held: list[tuple[np.ndarray, ...]] = []
    with files.open_input(source.path) as file:
        n_cpgs, spare_bytes = divmod(file.size(), pair_bytes)
        if spare_bytes or n_cpgs < last_index or total not in (0, n_cpgs):
            expected = f"the CpG list has {total:,}" if total else f"the regions reach index {last_index:,}"
            raise InputError(
                f"{source.path} holds {n_cpgs:,} CpGs, but {expected}. It is truncated, or numbered on another "
                "CpG list. Copy it again, or give the dictionary that made it."
            )
        starts = np.maximum(wanted.start, 1).tolist()
        ends = np.minimum(wanted.end, n_cpgs + 1).tolist()
        for contig, start, end in zip(wanted.contig.tolist(), starts, ends, strict=True):
            for at in range(start, end, CPGS_PER_BATCH):
                size = min(end - at, CPGS_PER_BATCH)
                pairs = np.frombuffer(file.read_at(pair_bytes * size, pair_bytes * (at - 1)), dtype)
                held.append((np.full(size, contig), np.arange(at, at + size), pairs))
                if len(held) > READS_PER_BATCH or size > CPGS_PER_BATCH // READS_PER_BATCH:
                    yield _beta_counts(source.path, held)
                    held = []
    if held:
        yield _beta_counts(source.path, held)


def _beta_counts(path: str, held: list[tuple[np.ndarray, ...]]) -> Fragments:
    contigs, indices, pairs = map(np.concatenate, zip(*held, strict=True))
    methylated, depth = pairs.reshape(-1, 2).T.astype(np.int64)
    if (methylated > depth).any():
        at = int(np.argmax(methylated > depth))
        raise InputError(
            f"{path}: CpG {indices[at]:,} has {methylated[at]} methylated of {depth[at]} reads. Remake the file."
        )
    return Fragments.of_counts(contigs, indices, methylated, depth - methylated)


def _has_suffix(head: Head, suffix: str) -> bool:
    """Beta files are bare numbers: only their name can tell."""
    return files.split(head.path)[1].lower().endswith(suffix)


def _beta_format(name: str, dtype: str) -> Format:
    recognises = partial(_has_suffix, suffix=f".{name}")
    return Format(
        name, recognises, partial(_read_beta, dtype=dtype), (f".{name}",), SITE_COUNTS, counts_cpgs=True
    )


FORMATS = (
    _beta_format("beta", "u1"),
    _beta_format("lbeta", "<u2"),
    Format("pat", _is_pat, _read_pat, (".pat",), counts_cpgs=True),
)
