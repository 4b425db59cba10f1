"""Alignments. BAM is scanned directly; CRAM and SAM are first decoded to BAM by htslib."""

import contextlib
import os
import re
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.errors import InputError
from streamfie.io import bgzf
from streamfie.kernels import bam, bam_record, select
from streamfie.kernels.modifications import CERTAIN
from streamfie.options import ReadOptions
from streamfie.readers import cpgs
from streamfie.readers.formats import transcode
from streamfie.readers.formats.parsing import Parser
from streamfie.readers.index import Index
from streamfie.readers.scan import Records, Scan, require_common_contig
from streamfie.readers.source import Account, Format, Head, Source

BUILDS = {
    249_250_621: "hg19",
    248_956_422: "hg38",
    248_387_328: "T2T-CHM13",
    195_471_971: "mm10",
    195_154_279: "mm39",
}
_MM_TAG = re.compile(rb"M[Mm]Z[ACGTUN][+-]")
_XM_TAG = re.compile(rb"XMZ[.zZxXhHuU]{5}")
# Of the Cs and Ts outside CpGs, bisulfite leaves a few percent as C; unconverted DNA has about 40.
MOST_UNCONVERTED = 0.28
LEAST_FOR_TAPS = 0.1
LEAST_INTACT = 0.6
LEAST_BASES = 500
LEAST_CPGS = 30


@dataclass(frozen=True)
class Header:
    size: int
    names: list[str]
    lengths: list[int]

    @property
    def build(self) -> str:
        return next((f" ({BUILDS[length]})" for length in self.lengths if length in BUILDS), "")


def read_header(path: str) -> Header:
    with contextlib.closing(bgzf.stream(path)) as pieces:
        data = bytearray()

        def number(at: int) -> int:
            while len(data) < at + 4:
                piece = next(pieces, None)
                if piece is None or at > bam_record.MAX_RECORD_BYTES:
                    raise InputError(f"{path}: the BAM header is cut short or corrupt. Copy the file again.")
                data.extend(piece)
            return struct.unpack_from("<I", data, at)[0]

        at = 12 + number(4)
        names = []
        lengths = []
        for _ in range(number(at - 4)):
            end = at + 4 + number(at)
            lengths.append(number(end))
            names.append(data[at + 4 : end - 1].decode(errors="replace"))
            at = end + 4
    return Header(at, names, lengths)


class _Scan(Scan):
    max_record_bytes = bam_record.MAX_RECORD_BYTES

    def __init__(self, source: Source, header: Header) -> None:
        super().__init__(source, source.regions, select.Extent(select.BAM))
        self.header = header
        self.numbers = self.contigs.add(header.names)
        self.contigs.lookup = np.array([self.numbers, self.numbers], np.int64)  # by the header's order

    def _heading(self) -> tuple[int, int]:
        return self.header.size, 0

    def _finish(self) -> Iterator[Records]:
        if self.state[select.AT] != self.state[select.FILLED]:
            raise InputError(
                f"{self.path}: the file is truncated (its last record is incomplete). Copy it again."
            )
        yield from ()

    def _malformed(self) -> InputError:
        kind = bgzf.NoBlockError if self.seeks else InputError
        return kind(
            f"{self.path}: a record is corrupt, or over {self.max_record_bytes:,} bytes. Remake the file."
        )

    def _indexed_contigs(self, index: Index) -> list[int]:
        if max(index.contigs, default=0) >= len(self.numbers):
            raise self._stale(index)
        return [self.numbers[number] for number in index.contigs]

    def _is_past_records(self, rest: bytes) -> bool:
        return not rest or rest[4:8] == b"\xff" * 4  # reads with no contig come last


def _name(record: bytes) -> bytes:
    return record[bam_record.NAME :].partition(b"\0")[0]


@dataclass(frozen=True)
class _Alignments(Records):
    def error(self, row: int, fault: str) -> InputError:
        remedy = "Give --fasta or --cpgs" if fault == bam.FAULTS[bam.NO_XM] else "Remake the file"
        return InputError(
            f"{self.path}, read {_name(self.record(row)).decode(errors='replace')!r}: {fault}. {remedy}."
        )


def _check_header(source: Source, header: Header, listed: cpgs.CpGs | None) -> None:
    regions = source.regions
    if not header.names:
        raise InputError(
            f"{source.path}: the reads are unaligned (the header names no contig). Align them first."
        )
    require_common_contig(source.path, header.names, regions)
    furthest = np.zeros(len(regions.contigs), np.int64)
    np.maximum.at(furthest, regions.contig, regions.start)
    for name, number, length in zip(
        header.names, regions.contig_ids(header.names).tolist(), header.lengths, strict=True
    ):
        if listed and listed.lengths.get(number, length) != length:
            raise cpgs.mismatch(
                source, f"its {name} has {length:,} bases{header.build}, not {listed.lengths[number]:,}"
            )
        if number >= 0 and furthest[number] >= length:
            raise InputError(
                f"{source.path} is of another genome build than the regions: its {name} has {length:,} bases"
                f"{header.build}, and a region starts at {furthest[number]:,}. Use regions for the reads' build."
            )


def _settings(source: Source, records: Records, has_list: bool) -> bam.Settings:
    options: ReadOptions = source.options
    sample = records.data.tobytes()
    is_long = bool(_MM_TAG.search(sample))
    if not is_long and not has_list and not _XM_TAG.search(sample):
        cpgs.required(source, "its reads have no XM or MM tags")
    if is_long and options.taps:
        raise InputError(f"{source.path}: its MM tags give methylation directly. Leave out --taps.")

    def chosen(given: int | None, short: int, long: int) -> int:
        return given if given is not None else long if is_long else short

    return bam.Settings(
        method=bam.MM_TAGS if is_long else bam.CONVERSION if has_list else bam.XM_TAG,
        min_mapq=chosen(options.min_mapq, 40, 10),
        min_base_quality=chosen(options.min_base_quality, 20, 0),
        trims=options.trims(0 if is_long else 3),
        least_chance=int(np.ceil(options.mod_threshold * CERTAIN)),
        keeps_duplicates=options.keep_duplicates,
        is_taps=options.taps,
    )


def _check_evidence(source: Source, tally: np.ndarray) -> None:
    seen, intact, other_c, other_t, called_c, called_t = tally.tolist()
    if seen >= LEAST_CPGS and intact < LEAST_INTACT * seen:
        raise cpgs.mismatch(
            source,
            f"the reads show a CpG at only {intact / seen:.0%} of {seen:,} listed sites that they cross, so the "
            "likely cause is another genome build, or a list that is shifted by one base",
        )
    if other_c + other_t < LEAST_BASES:
        return
    unconverted = other_c / (other_c + other_t)
    evidence = f"{unconverted:.0%} of its Cs and Ts outside CpGs are C"
    if source.options.taps and unconverted < LEAST_FOR_TAPS:
        raise InputError(f"{source.path} is bisulfite-converted, not TAPS: {evidence}. Leave out --taps.")
    if unconverted > MOST_UNCONVERTED and called_c + called_t >= LEAST_CPGS:
        share = called_t / (called_c + called_t)
        if share < 0.03:
            raise InputError(
                f"{source.path} is not bisulfite-converted: {evidence}, and so are its CpGs. It shows no methylation."
            )
        if not source.options.taps:
            raise InputError(
                f"{source.path} looks like TAPS: {evidence}, yet {share:.0%} of its CpGs are converted. Give --taps."
            )


def _read_bam(source: Source, decoded: str | None = None) -> Iterator[Fragments]:
    header = read_header(decoded or source.path)
    listed = cpgs.given(source)
    _check_header(source, header, listed)
    scan = _Scan(replace(source, head=Head(decoded), account=Account()) if decoded else source, header)
    keys = listed.keys if listed else np.empty(0, np.int64)
    settings = None
    tally = np.zeros(6, np.int64)
    tags = np.zeros((len(bam_record.TAGS), 2), np.int64)
    parser = Parser(bam.parse_alignments, _name, bam.FAULTS, bam.DROP_REASONS)
    for records in scan.records():
        settings = settings or _settings(source, records, listed is not None)
        longest = int((records.rows[:, 1] - records.rows[:, 0]).max())
        scratch = bam.Scratch(tags, np.empty(longest, np.int16), np.empty(longest, np.int32))
        alignments = _Alignments(source.path, records.data, records.rows)
        yield parser.parse(source, alignments, settings, keys, scratch, tally)[0]
    _check_evidence(source, tally)
    if decoded:
        source.account.dropped += scan.source.account.dropped
    if scan.state[select.SEEN] == 0 and not scan.seeks and not (decoded and transcode.has_records(source)):
        raise InputError(f"{source.path}: the file has a header and no reads. Check the step that made it.")
    if scan.state[select.SEEN] and (scan.contigs.extents[:, 1] < 0).all():
        raise InputError(f"{source.path}: the reads are unaligned (none has a position). Align them first.")


def _read_decoded(source: Source) -> Iterator[Fragments]:
    with tempfile.TemporaryDirectory(prefix="streamfie-") as scratch:
        decoded = os.path.join(scratch, "decoded.bam")
        transcode.to_bam(source, decoded, scratch)
        yield from _read_bam(source, decoded)


def _is_sam(head: Head) -> bool:
    return bool(re.match(rb"@(HD|SQ|RG|PG|CO)\t", head.data))


FORMATS = (
    Format("bam", lambda head: head.data[:4] == b"BAM\1", _read_bam, (".bam",)),
    Format("cram", lambda head: head.data[:4] == b"CRAM", _read_decoded, (".cram",)),
    Format("sam", _is_sam, _read_decoded, (".sam",)),
)
