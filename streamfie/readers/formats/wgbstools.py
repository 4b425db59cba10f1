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
from streamfie.readers.formats.parsing import Parser, column
from streamfie.readers.scan import Contigs, Scan
from streamfie.readers.source import Format, Head, Source

PAT_PARSER = Parser(pat.parse_pat, column(4), pat.FAULTS)
CPGS_PER_BATCH = 1 << 20
_PATTERN = re.compile(rb"[CTH.]+")


@dataclass(frozen=True)
class _Numbering:
    """The regions as CpG indices, and the way back to positions if there is a dictionary."""

    regions: Regions
    dictionary: cpgs.CpGs | None

    @staticmethod
    def of(source: Source) -> "_Numbering":
        listed = cpgs.given(source)
        dictionary = cpgs.given(source, numbered=True) if listed and not listed.are_indices else None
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
            low, high = contigs.extents[number]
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
    scan = Scan(source, numbering.regions, select.Extent(select.PATTERN, 1, 1))
    for records in scan.records():
        fragments, _ = PAT_PARSER.parse(source, records)
        yield numbering.to_positions(fragments)
    numbering.check(source.path, scan.contigs)


def _read_beta(source: Source, dtype: str) -> Iterator[Fragments]:
    numbering = _Numbering.of(source)
    pair_bytes = 2 * np.dtype(dtype).itemsize
    wanted = numbering.regions.take(numbering.regions.end > np.maximum(numbering.regions.start, 1)).merged()
    first = np.maximum(wanted.start, 1)
    held: list[tuple[np.ndarray, ...]] = []
    with files.open_input(source.path) as file:
        n_cpgs = file.size() / pair_bytes
        total = numbering.dictionary.total if numbering.dictionary else 0
        if n_cpgs % 1 or n_cpgs < wanted.end.max() - 1 or total not in (0, n_cpgs):
            expected = (
                f"the CpG list has {total:,}"
                if total
                else f"the regions reach index {wanted.end.max() - 1:,}"
            )
            raise InputError(
                f"{source.path} holds {n_cpgs:,.0f} CpGs, but {expected}. It is truncated, or numbered on another "
                "CpG list. Copy it again, or give the dictionary that made it."
            )
        for contig, start, end in zip(
            wanted.contig.tolist(), first.tolist(), wanted.end.tolist(), strict=True
        ):
            for at in range(start, end, CPGS_PER_BATCH):
                n = min(end - at, CPGS_PER_BATCH)
                held.append(
                    (
                        np.full(n, contig),
                        np.arange(at, at + n),
                        np.frombuffer(file.read_at(pair_bytes * n, pair_bytes * (at - 1)), dtype),
                    )
                )
                if len(held) > 1000 or n > CPGS_PER_BATCH // 1000:
                    yield numbering.to_positions(_beta_counts(source.path, held))
                    held = []
    if held:
        yield numbering.to_positions(_beta_counts(source.path, held))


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
