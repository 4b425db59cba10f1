"""A BAM file's header, and its records near the regions."""

import contextlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamfie.errors import InputError
from streamfie.io import bgzf
from streamfie.kernels import bam, bam_record, select
from streamfie.readers import cpgs
from streamfie.readers.contigs import require_common_contig
from streamfie.readers.index import Index
from streamfie.readers.scan import Records, Scan
from streamfie.readers.source import Source

# By the length of chromosome 1.
BUILDS = {
    249_250_621: "hg19",
    248_956_422: "hg38",
    248_387_328: "T2T-CHM13",
    195_471_971: "mm10",
    195_154_279: "mm39",
}


@dataclass(frozen=True)
class Header:
    size: int
    text: str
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
    text = data[8 : 8 + number(4)].decode(errors="replace")
    return Header(at, text, names, lengths)


class BamScan(Scan):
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


def name_of(record: bytes) -> bytes:
    return record[bam_record.NAME :].partition(b"\0")[0]


@dataclass(frozen=True)
class Alignments(Records):
    def error(self, row: int, fault: str) -> InputError:
        remedy = "Give --fasta or --cpgs" if fault == bam.FAULTS[bam.NO_XM] else "Remake the file"
        return InputError(
            f"{self.path}, read {name_of(self.record(row)).decode(errors='replace')!r}: {fault}. {remedy}."
        )


def check_header(source: Source, header: Header, listed: cpgs.CpGs | None) -> None:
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
