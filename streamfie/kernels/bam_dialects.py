"""What each aligner means by its flags and tags."""

import numpy as np

from streamfie.kernels import bam_record as bam
from streamfie.kernels import kernel
from streamfie.kernels.bam_record import A, C, G, T, base, int32, tag_kind, tag_letter, tag_size, uint16
from streamfie.kernels.text import read_number

# The votes that a file's first records cast on its dialect.
WITH_MM, WITH_XM, WITH_XO, WITH_SCORE, XM_AS_BISULFITE, XM_AS_TAPS, XM_ON_KEPT_BASE, IN_ORDER, UNREVERSED = (
    range(9)
)
N_VOTES = 9
# A few hundred reads have this many XM letters, which is plenty.
ENOUGH_LETTERS = 20_000


@kernel
def strand_bases(is_minus: bool) -> tuple[int, int, int, int]:
    """As SEQ has them: a cytosine, its converted form, the G of a CpG, and the step from that C to that G."""
    return (G, A, C, -1) if is_minus else (C, T, G, 1)


@kernel
def has_bismark_tags(record: np.ndarray, tags: np.ndarray) -> bool:
    """BS-Seeker2's XG is a stretch of the genome, and other aligners' is a number."""
    return tag_size(record, tags, bam.XG) == 2


@kernel
def has_xm(record: np.ndarray, tags: np.ndarray) -> bool:
    """As Bismark writes it. BS-Seeker2, known by its XO, has other letters."""
    return tag_kind(record, tags, bam.XM) == ord("Z") and tag_kind(record, tags, bam.XO) != ord("Z")


@kernel
def is_minus_strand(record: np.ndarray, tags: np.ndarray, is_taps: bool) -> bool:
    """Whether methylation is read at the G."""
    for tag, plus, minus in (
        (bam.YD, ord("f"), ord("r")),  # BISCUIT, bwa-meth
        (bam.ZS, ord("+"), ord("-")),  # BSMAP
        (bam.YZ, ord("+"), ord("-")),  # HISAT-3N
        (bam.XO, ord("+"), ord("-")),  # BS-Seeker2
    ):
        letter = tag_letter(record, tags, tag)
        if letter in (plus, minus):
            return letter == minus
    if has_bismark_tags(record, tags):
        return tag_letter(record, tags, bam.XG) == ord("G")
    if tag_kind(record, tags, bam.XB) == ord("A") and tag_letter(record, tags, bam.XB) in (
        ord("C"),
        ord("G"),
    ):
        return tag_letter(record, tags, bam.XB) == ord("G")  # gemBS
    flag = uint16(record, bam.FLAG)
    is_reverse = flag & bam.REVERSE != 0
    if tag_kind(record, tags, bam.CV) == ord("A"):  # abismal says how the read looked as it was sequenced
        return is_reverse != (tag_letter(record, tags, bam.CV) == ord("A"))
    # Conversion leaves a + read few Cs, and a - read few Gs, whatever the library.
    excess = 0 if is_taps else bam.count_base(record, C) - bam.count_base(record, G)
    return excess > 0 if excess else is_reverse != (flag & bam.SECOND != 0)


@kernel
def direction(record: np.ndarray, tags: np.ndarray, has_swapped_mates: bool) -> tuple[bool, bool]:
    """Whether it was sequenced from right to left, and whether as read 2."""
    flag = uint16(record, bam.FLAG)
    is_reverse = flag & bam.REVERSE != 0
    is_second = flag & bam.SECOND != 0
    if flag & bam.PAIRED and is_reverse != (flag & bam.MATE_REVERSE != 0):
        return is_reverse, is_second != has_swapped_mates
    # Bismark, for single reads and under --old_flag, and BS-Seeker2 put the bisulfite strand in the flag.
    if has_bismark_tags(record, tags) and tag_letter(record, tags, bam.XR):
        return tag_letter(record, tags, bam.XR) != tag_letter(record, tags, bam.XG), is_second
    if tag_size(record, tags, bam.XO) == 3:
        is_complement = record[tags[bam.XO, 0] + 2] == ord("R")
        return is_reverse != (is_complement != is_second), is_second
    return is_reverse, is_second


@kernel
def first_mate_span(record: np.ndarray, tags: np.ndarray, is_backward: bool) -> tuple[int, int]:
    """For read 2, the stretch of reference that it leaves to read 1."""
    if int32(record, bam.MATE_CONTIG) != int32(record, bam.CONTIG):
        return 0, 0
    start = end = int32(record, bam.MATE_POSITION)
    if tag_kind(record, tags, bam.MC) != ord("Z"):
        if (
            has_bismark_tags(record, tags) and not tags[bam.AS, 0]
        ):  # Bismark uses only what lies ahead of read 1
            return (0, start) if is_backward else (start, 2**31)
        # If read 1 lies to the left its end is unknown, and joining the mates settles the overlap.
        return (start, 2**31) if start > int32(record, bam.POSITION) and not is_backward else (0, 0)
    at = tags[bam.MC, 0] + 1
    stop = tags[bam.MC, 1] - 1
    while at < stop:
        size, at = read_number(record, at, stop)
        if record[at] in (ord("M"), ord("D"), ord("N"), ord("="), ord("X")):
            end += max(size, 0)
        at += 1
    return start, end


@kernel
def name_end(record: np.ndarray) -> int:
    """Without the /1 or /2 that some writers leave on a mate's name."""
    stop = bam.NAME + record[bam.NAME_BYTES] - 1
    has_suffix = (
        stop - bam.NAME > 2 and record[stop - 2] == ord("/") and record[stop - 1] in (ord("1"), ord("2"))
    )
    return stop - 2 if has_suffix else stop


@kernel
def _vote_on_xm(record: np.ndarray, tags: np.ndarray, votes: np.ndarray) -> None:
    _, sequence, _, _ = bam.parts(record)
    cytosine, converted, _, _ = strand_bases(is_minus_strand(record, tags, False))
    for place in range(min(int32(record, bam.N_BASES), tag_size(record, tags, bam.XM))):
        letter = record[tags[bam.XM, 0] + 1 + place]
        found = base(record, sequence, place)
        if letter >= ord("A") and found in (cytosine, converted):
            is_methylated = letter < ord("a")
            votes[XM_AS_BISULFITE if is_methylated == (found == cytosine) else XM_AS_TAPS] += 1
            votes[XM_ON_KEPT_BASE] += found == cytosine


@kernel
def vote(data: np.ndarray, rows: np.ndarray, tags: np.ndarray, votes: np.ndarray) -> None:
    for row in range(len(rows)):
        record = data[rows[row, 0] : rows[row, 1]]
        if not bam.find_tags(record, bam.parts(record)[3], tags):
            continue
        votes[WITH_MM] += tag_size(record, tags, bam.MM) > 0
        votes[WITH_XM] += has_xm(record, tags)
        votes[WITH_XO] += tag_size(record, tags, bam.XO) == 3
        votes[WITH_SCORE] += tags[bam.AS, 0] > 0
        if has_xm(record, tags) and votes[XM_AS_BISULFITE] + votes[XM_AS_TAPS] < ENOUGH_LETTERS:
            _vote_on_xm(record, tags, votes)
        if tag_kind(record, tags, bam.CV) == ord("A") and uint16(record, bam.FLAG) & bam.REVERSE:
            looks_minus = bam.count_base(record, C) > bam.count_base(record, G)
            votes[IN_ORDER if looks_minus == is_minus_strand(record, tags, False) else UNREVERSED] += 1
