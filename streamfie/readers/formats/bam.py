"""Alignments. BAM is scanned directly; CRAM and SAM are first decoded to BAM by htslib."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.qc import M_BIAS_SUMS
from streamfie.errors import InputError
from streamfie.kernels import bam, bam_qc, bam_record, select
from streamfie.readers import cpgs
from streamfie.readers.bam import evidence, transcode
from streamfie.readers.bam.dialect import Dialect
from streamfie.readers.bam.records import Alignments, BamScan, check_header, name_of, read_header
from streamfie.readers.fasta import NO_GENOME
from streamfie.readers.formats.parsing import Parser
from streamfie.readers.source import Account, Format, Head, Source

PARSER = Parser(bam.parse_alignments, name_of, bam.FAULTS, bam.DROP_REASONS)
M_BIAS_SITES = 1 << 16


class _Caller:
    """Calls one file's records, batch by batch, and measures them as it goes."""

    def __init__(self, source: Source, dialect: Dialect, listed: cpgs.CpGs | None) -> None:
        self.source = source
        self.dialect = dialect
        self.cpg_keys = listed.keys if listed else np.empty(0, np.int64)
        self.genome = listed.genome if listed else NO_GENOME
        self.totals = np.zeros(bam.N_TOTALS, np.int64)
        self.cpgs = np.zeros((len(evidence.KINDS_OF_READ), 2), np.int64)
        self.mean_region = float(np.mean(source.regions.end - source.regions.start))

    def call(self, records: Alignments) -> Fragments:
        longest = int((records.rows[:, 1] - records.rows[:, 0]).max())
        scratch = bam.Scratch(
            tags=np.zeros((len(bam_record.TAGS), 2), np.int64),
            cytosines=np.zeros((3, 2), np.int64),
            chances=np.empty(longest, np.int16),
            letters=np.empty(longest, np.uint8),
            places=np.empty(longest, np.int32),
        )
        tally = bam.Tally(
            totals=self.totals,
            cpgs=self.cpgs,
            cytosines=self.source.measured.cytosines,
            lengths=np.zeros(len(records), np.int64),
            untrimmed_calls=np.empty(len(records.data), np.uint8),
            m_bias_cells=np.empty(len(records.data), np.uint8),
        )
        settings = self.dialect.settings
        fragments, _ = PARSER.parse(
            self.source, records, settings, self.cpg_keys, self.genome, scratch, tally
        )
        self._measure(replace(fragments, calls=tally.untrimmed_calls[: len(fragments.calls)]), tally)
        if self.dialect.inverts_calls:
            fragments.invert_calls()
        return fragments

    def _measure(self, untrimmed: Fragments, tally: bam.Tally) -> None:
        measured = self.source.measured
        if self.dialect.inverts_calls:
            untrimmed.invert_calls()
        by_site = np.zeros((M_BIAS_SITES, 2), np.int32)
        m_bias = measured.m_bias.reshape(-1, M_BIAS_SUMS)
        bam_qc.add_m_bias(untrimmed.sites, untrimmed.calls, tally.m_bias_cells, by_site, m_bias)
        lengths = tally.lengths[tally.lengths > 0]
        is_long = self.dialect.settings.method == bam.MM_TAGS
        # A longer read is likelier to touch a region. A pair is counted by one mate, whatever its length.
        measured.add_lengths(lengths, self.mean_region / (lengths + self.mean_region) if is_long else None)

    def finish(self) -> None:
        evidence.check_genome(self.source, self.cpgs)
        if not self.dialect.declares_chemistry:
            evidence.check_chemistry(self.source, self.totals)
        measured = self.source.measured
        measured.calls += int(self.totals[bam.CALLS])
        measured.low_quality_calls += int(self.totals[bam.LOW_QUALITY_CALLS])
        measured.trims = list(self.dialect.settings.trims)
        measured.has_long_reads |= self.dialect.settings.method == bam.MM_TAGS


def _read(
    source: Source, decoded: str | None = None, by_contig: Counter[str] | None = None
) -> Iterator[Fragments]:
    """decoded: a BAM file of the source's records on the regions. by_contig: then, how many it had in all."""
    header = read_header(decoded or source.path)
    listed = cpgs.given(source)
    check_header(source, header, listed)
    if decoded:
        scan = BamScan(replace(source, head=Head(decoded), account=Account()), header)
    else:
        scan = BamScan(source, header).limiting_spans()
    caller = None
    for records in scan.records():
        caller = caller or _Caller(source, Dialect.of(source, header, records, listed is not None), listed)
        yield caller.call(Alignments(source.path, records.data, records.rows))
    if caller:
        caller.finish()
    if decoded:
        source.account.dropped += scan.source.account.dropped
    source.measured.add_filtered(scan.selected, source.account.dropped)
    counts = scan.records_by_contig() if by_contig is None else by_contig
    if counts:
        source.measured.add_chromosomes(
            (name, counts.get(name, 0), length)
            for name, length in zip(header.names, header.lengths, strict=True)
        )
    if scan.state[select.SEEN] == 0 and not scan.seeks and not (decoded and transcode.has_records(source)):
        raise InputError(f"{source.path}: the file has a header and no reads. Check the step that made it.")
    if scan.state[select.SEEN] and (scan.contigs.extents[:, select.GREATEST] < 0).all():
        raise InputError(f"{source.path}: the reads are unaligned (none has a position). Align them first.")


def _read_decoded(source: Source) -> Iterator[Fragments]:
    with tempfile.TemporaryDirectory(prefix="streamfie-") as scratch:
        decoded = os.path.join(scratch, "decoded.bam")
        by_contig = transcode.to_bam(source, decoded, scratch)
        yield from _read(source, decoded, by_contig)


def _is_sam(head: Head) -> bool:
    return bool(re.match(rb"@(HD|SQ|RG|PG|CO)\t", head.data))


FORMATS = (
    Format("bam", lambda head: head.data[:4] == b"BAM\1", _read, (".bam",), is_alignment=True),
    Format("cram", lambda head: head.data[:4] == b"CRAM", _read_decoded, (".cram",), is_alignment=True),
    Format("sam", _is_sam, _read_decoded, (".sam",), is_alignment=True),
)
