"""From BAM records to calls: filter each read, call it, and measure it for QC."""

from typing import NamedTuple

import numpy as np

from streamfie.core import qc
from streamfie.core.fragments import METHYLATED, MISSING, UNMETHYLATED, FragmentArrays
from streamfie.kernels import bam_calls, bam_dialects, bam_qc, kernel, modifications
from streamfie.kernels import bam_record as bam
from streamfie.kernels.bam_calls import Block, Calls, Read
from streamfie.kernels.bam_qc import ALL, RETAINED, Genome
from streamfie.kernels.bam_record import int32, tag_integer, tag_kind, tag_size, uint16
from streamfie.kernels.parsing import Batch, mate_key
from streamfie.kernels.text import DOT

FAULTS = ("", "its tags are malformed", "its CIGAR or XM tag does not fit its sequence", "no XM tag")
SOUND, BAD_TAGS, BAD_LENGTH, NO_XM = range(len(FAULTS))
DROP_REASONS = ("", *qc.NOT_MOLECULES, *qc.FILTERS)
UNMAPPED, SECONDARY, DUPLEX_PARENT = range(1, 4)
FAILED, DUPLICATE, IMPROPER, LOW_MAPQ, LOW_SCORE, SHORT, NO_MM, UNCONVERTED, WRONG_STRAND = range(
    4, len(DROP_REASONS)
)
# How calls are made.
CONVERSION, XM_TAG, MM_TAGS = range(3)
# Entries of `Tally.totals`.
OTHER_C, OTHER_T, CALLED_C, CALLED_T, CALLS, LOW_QUALITY_CALLS, SAMPLED = range(7)
N_TOTALS = 7

# BISCUIT's filters.
LEAST_BASES = 10
LEAST_SCORE = 40
# So many bases show the chemistry, and so many cytosines give a failure rate of 1% within a few hundredths of itself.
BASES_TO_SAMPLE = 100_000
CYTOSINES_TO_SAMPLE = 200_000
# A read is wholly unconverted if it has kept 19 in 20 of its cytosines outside CpGs, and at least five.
# Neurons keep about one in twenty.
LEAST_RETAINED = 5
UNCONVERTED_SHARE = 0.95
# With no reference: of the Cs and Ts outside CpGs, bisulfite leaves a few percent as C, and unconverted DNA has 40.
MOST_C_AMONG_PYRIMIDINES = 0.28
# Outside CpGs, an unconverted read has about as many Gs as Cs. With a fifth, its other strand was converted.
FEW_GUANINES = 0.2


class Settings(NamedTuple):
    method: int
    min_mapq: int
    min_base_quality: int
    trims: tuple[int, int, int, int]  # 5' and 3' of read 1, then of read 2
    least_chance: int  # of either state, for a call from ML
    keeps_duplicates: bool
    is_taps: bool
    has_swapped_mates: bool
    has_unreversed_bases: bool


class Scratch(NamedTuple):
    tags: np.ndarray  # as `find_tags` fills it
    cytosines: np.ndarray  # one read's, as in `Tally`
    # A value for each base of a read.
    chances: np.ndarray
    letters: np.ndarray
    places: np.ndarray


class Tally(NamedTuple):
    """What the reads show of the sample. The first three add up from batch to batch."""

    totals: np.ndarray
    cpgs: np.ndarray  # (direction and mate, CROSSED or INTACT)
    cytosines: np.ndarray  # (kept or unconverted read, context, RETAINED or ALL)
    lengths: np.ndarray  # for each record, its fragment's length, or 0
    untrimmed_calls: np.ndarray  # for each call
    m_bias_cells: np.ndarray


@kernel
def _drop_reason(record: np.ndarray, tags: np.ndarray, settings: Settings) -> int:
    flag = uint16(record, bam.FLAG)
    if flag & bam.UNMAPPED:
        return UNMAPPED
    if flag & bam.SECONDARY:
        return SECONDARY
    if tag_integer(record, tags, bam.DX, 0) == -1:
        return DUPLEX_PARENT
    if flag & bam.FAILED:
        return FAILED
    if flag & bam.DUPLICATE and not settings.keeps_duplicates:
        return DUPLICATE
    if flag & (bam.PAIRED | bam.PROPER) == bam.PAIRED:
        return IMPROPER
    if record[bam.MAPQ] < settings.min_mapq:
        return LOW_MAPQ
    # Only the aligners that write YD score as BWA does; others' best score is 0.
    if (
        tags[bam.YD, 0]
        and settings.min_mapq > 0
        and tag_integer(record, tags, bam.AS, LEAST_SCORE) < LEAST_SCORE
    ):
        return LOW_SCORE
    return SHORT if int32(record, bam.N_BASES) < LEAST_BASES else 0


@kernel
def _cigar(record: np.ndarray, tags: np.ndarray) -> tuple[int, int]:
    """Where it begins and ends."""
    if tag_kind(record, tags, bam.CG) == ord("B") and record[tags[bam.CG, 0] + 1] == ord("I"):
        return tags[bam.CG, 0] + 6, tags[bam.CG, 1]  # too long for its own field
    cigar, sequence, _, _ = bam.parts(record)
    return cigar, sequence


@kernel
def _next_block(record: np.ndarray, at: int, stop: int, last: Block) -> tuple[Block, int]:
    """The aligned block after `last`, of size 0 if there is none, and the place in the CIGAR after it."""
    key = last.key + last.size
    place = last.place + last.size
    while at < stop:
        operation = record[at] & 15
        size = (int32(record, at) & 0xFFFFFFFF) >> 4
        at += 4
        if size and (bam.ON_READ & bam.ON_REFERENCE) >> operation & 1:
            return Block(key, place, size), at
        place += size * (bam.ON_READ >> operation & 1)
        key += size * (bam.ON_REFERENCE >> operation & 1)
    return Block(key, place, 0), at


@kernel
def _call(
    read: Read,
    key: int,
    settings: Settings,
    cpg_keys: np.ndarray,
    scratch: Scratch,
    out: Calls,
    evidence: np.ndarray,
) -> tuple[int, int, int]:
    """How many calls it wrote, and where in SEQ the aligned part begins and ends."""
    at, stop = _cigar(read.record, scratch.tags)
    block, at = _next_block(read.record, at, stop, Block(key, 0, 0))
    first = last = block.place
    found = 0
    while block.size:
        room = Calls(out.sites[found:], out.calls[found:], out.places[found:])
        if settings.method == CONVERSION:
            found += bam_calls.conversion_calls(read, block, cpg_keys, room, evidence)
        elif settings.method == XM_TAG:
            found += bam_calls.xm_calls(read, block, read.record[scratch.tags[bam.XM, 0] + 1 :], room)
        else:
            least = settings.least_chance
            found += bam_calls.modification_calls(
                read, block, scratch.chances, least, cpg_keys, room, evidence
            )
        last = block.place + block.size
        block, at = _next_block(read.record, at, stop, block)
    return found, first, last


@kernel
def _is_unconverted(
    read: Read, key: int, used: tuple[int, int], settings: Settings, genome: Genome, scratch: Scratch
) -> bool:
    """Also leaves the read's cytosines in the scratch. used: the part of SEQ that is aligned and not trimmed."""
    first, stop = used
    counted = scratch.cytosines
    for context in range(len(counted)):
        counted[context, RETAINED] = counted[context, ALL] = 0
    letters = scratch.letters
    if (
        bam_dialects.has_xm(read.record, scratch.tags)
        and tag_size(read.record, scratch.tags, bam.XM) == read.n_bases
    ):
        letters = read.record[scratch.tags[bam.XM, 0] + 1 :]
    elif len(genome.starts):
        for place in range(read.n_bases):
            letters[place] = DOT
        at, cigar_end = _cigar(read.record, scratch.tags)
        block, at = _next_block(read.record, at, cigar_end, Block(key, 0, 0))
        while block.size:
            bam_qc.mark_cytosines(read, block, genome, letters)
            block, at = _next_block(read.record, at, cigar_end, block)
    else:
        bam_qc.count_unmarked(read, first, stop, settings.min_base_quality, counted)
        n_cytosines, n_converted = bam_qc.count_pyrimidines(read, first, stop)
        return n_cytosines >= max(2 * LEAST_RETAINED, MOST_C_AMONG_PYRIMIDINES * (n_cytosines + n_converted))
    bam_qc.count_marked(read, letters, first, stop, settings.min_base_quality, counted)
    retained = counted[qc.CC, RETAINED] + counted[qc.CT, RETAINED] + counted[qc.CA, RETAINED]
    total = counted[qc.CC, ALL] + counted[qc.CT, ALL] + counted[qc.CA, ALL]
    return retained >= max(LEAST_RETAINED, UNCONVERTED_SHARE * total)


@kernel
def _judge_conversion(
    read: Read,
    key: int,
    used: tuple[int, int],
    calls: np.ndarray,
    settings: Settings,
    genome: Genome,
    scratch: Scratch,
    tally: Tally,
) -> int:
    """A drop reason, or 0. The first reads are all counted; later, only those with Cs to spare are looked at."""
    totals = tally.totals
    methylated = 0
    unmethylated = 0
    for call in calls:
        methylated += call == METHYLATED
        unmethylated += call == UNMETHYLATED
    if totals[OTHER_C] + totals[OTHER_T] < BASES_TO_SAMPLE:
        n_cytosines, n_converted = bam_qc.count_pyrimidines(read, used[0], used[1])
        totals[OTHER_C] += n_cytosines
        totals[OTHER_T] += n_converted
    totals[CALLED_C] += methylated
    totals[CALLED_T] += unmethylated
    cytosine, _, guanine, _ = bam_dialects.strand_bases(read.is_minus)
    n_cytosines = bam.count_base(read.record, cytosine)
    is_sampled = totals[SAMPLED] < CYTOSINES_TO_SAMPLE
    if settings.is_taps or not (is_sampled or n_cytosines - methylated >= LEAST_RETAINED):
        return 0
    is_unconverted = _is_unconverted(read, key, used, settings, genome, scratch)
    other_guanines = bam.count_base(read.record, guanine) - len(calls)
    if is_unconverted and other_guanines < FEW_GUANINES * (n_cytosines - len(calls)):
        return WRONG_STRAND
    for context in range(len(scratch.cytosines) if is_sampled else 0):
        tally.cytosines[np.int64(is_unconverted), context, RETAINED] += scratch.cytosines[context, RETAINED]
        tally.cytosines[np.int64(is_unconverted), context, ALL] += scratch.cytosines[context, ALL]
        totals[SAMPLED] += scratch.cytosines[context, ALL]
    return UNCONVERTED if is_unconverted else 0


@kernel
def _untrimmed(n_bases: int, is_backward: bool, is_second: bool, settings: Settings) -> tuple[int, int]:
    five, three = settings.trims[2:] if is_second else settings.trims[:2]
    return (three, n_bases - five) if is_backward else (five, n_bases - three)


@kernel
def _filter_calls(
    read: Read, tags: np.ndarray, settings: Settings, found: Calls, tally: Tally, first_call: int
) -> None:
    is_backward, is_second = bam_dialects.direction(read.record, tags, settings.has_swapped_mates)
    first, stop = _untrimmed(read.n_bases, is_backward, is_second, settings)
    mate_start, mate_end = (
        bam_dialects.first_mate_span(read.record, tags, is_backward) if is_second else (0, 0)
    )
    sites, calls, places = found
    tally.totals[CALLS] += len(sites)
    for i in range(len(sites)):
        if bam_calls.is_poor(read, places[i], settings.min_base_quality):
            tally.totals[LOW_QUALITY_CALLS] += 1
            calls[i] = MISSING
        tally.untrimmed_calls[first_call + i] = calls[i]
        tally.m_bias_cells[first_call + i] = bam_qc.m_bias_cell(
            places[i], read.n_bases, is_backward, is_second
        )
        if not first <= places[i] < stop or mate_start <= sites[i] + read.is_minus < mate_end:
            calls[i] = MISSING


@kernel
def _decode_modifications(read: Read, is_hard_clipped: bool, scratch: Scratch) -> bool:
    """False if the read has no MM tag, or one that does not fit it. Clipping can leave it stale, which MN shows."""
    if tag_kind(read.record, scratch.tags, bam.MM) != ord("Z"):
        return False
    if (
        tag_integer(read.record, scratch.tags, bam.MN, -1 if is_hard_clipped else read.n_bases)
        != read.n_bases
    ):
        return False
    is_reverse = uint16(read.record, bam.FLAG) & bam.REVERSE != 0
    return modifications.decode(
        read.record, read.sequence, is_reverse, scratch.tags, scratch.chances[: read.n_bases]
    )


@kernel
def _fragment_length(record: np.ndarray, on_reference: int, settings: Settings) -> int:
    """Once for each fragment. A lone short read cannot tell."""
    if uint16(record, bam.FLAG) & (bam.SECOND | bam.SUPPLEMENTARY):
        return 0
    template = abs(int32(record, bam.TEMPLATE_LENGTH))
    return on_reference if settings.method == MM_TAGS and not template else template


@kernel
def parse_alignments(
    batch: Batch,
    out: FragmentArrays,
    settings: Settings,
    cpg_keys: np.ndarray,
    genome: Genome,
    scratch: Scratch,
    tally: Tally,
) -> tuple[int, int]:
    data, rows, _, drop_reasons = batch
    tags = scratch.tags
    for row in range(len(rows)):
        first_call = out.offsets[row + 1] = out.offsets[row]
        record = data[rows[row, 0] : rows[row, 1]]
        _, sequence, qualities, tags_at = bam.parts(record)
        if not bam.find_tags(record, tags_at, tags):
            return BAD_TAGS, row
        drop_reasons[row] = _drop_reason(record, tags, settings)
        if drop_reasons[row]:
            continue

        n_bases = int32(record, bam.N_BASES)
        position = int32(record, bam.POSITION)
        cigar, cigar_end = _cigar(record, tags)
        on_read, on_reference, is_hard_clipped = bam.lengths(record, cigar, cigar_end)
        if on_read != n_bases or position + on_reference >= 2**31 - 1:
            return BAD_LENGTH, row
        if settings.method == XM_TAG and tag_size(record, tags, bam.XM) != n_bases:
            return (BAD_LENGTH if bam_dialects.has_xm(record, tags) else NO_XM), row
        flag = uint16(record, bam.FLAG)
        if settings.has_unreversed_bases and flag & bam.REVERSE:
            bam.reverse_complement(record, scratch.letters)
        is_minus = settings.method != MM_TAGS and bam_dialects.is_minus_strand(record, tags, settings.is_taps)
        read = Read(record, sequence, qualities, n_bases, is_minus)
        if settings.method == MM_TAGS and not _decode_modifications(read, is_hard_clipped, scratch):
            drop_reasons[row] = NO_MM
            continue

        is_backward, is_second = bam_dialects.direction(record, tags, settings.has_swapped_mates)
        key = (rows[row, 2] << 32) + position
        room = Calls(out.sites[first_call:], out.calls[first_call:], scratch.places)
        evidence = tally.cpgs[2 * is_second + is_backward]
        n_calls, aligned_first, aligned_stop = _call(read, key, settings, cpg_keys, scratch, room, evidence)
        found = Calls(room.sites[:n_calls], room.calls[:n_calls], room.places)
        if settings.method != MM_TAGS:
            first, stop = _untrimmed(n_bases, is_backward, is_second, settings)
            used = (max(first, aligned_first), min(stop, aligned_stop))
            drop_reasons[row] = _judge_conversion(
                read, key, used, found.calls, settings, genome, scratch, tally
            )
            if drop_reasons[row]:
                continue

        _filter_calls(read, tags, settings, found, tally, first_call)
        tally.lengths[row] = _fragment_length(record, on_reference, settings)
        if flag & bam.PAIRED:
            out.mates[row] = mate_key(record, bam.NAME, bam_dialects.name_end(record), is_second)
        out.offsets[row + 1] = first_call + n_calls
    return SOUND, 0
