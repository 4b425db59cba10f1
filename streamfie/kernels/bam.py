"""Call methylation from BAM records: by conversion at listed CpGs, by Bismark's XM, or by MM and ML."""

from typing import NamedTuple

import numpy as np

from streamfie.core.fragments import METHYLATED, MISSING, UNMETHYLATED, FragmentArrays
from streamfie.kernels import bam_record as bam
from streamfie.kernels import kernel, modifications
from streamfie.kernels.bam_record import A, C, G, T, base, int32, tag_integer, tag_kind, tag_letter, uint16
from streamfie.kernels.modifications import KNOWN
from streamfie.kernels.parsing import Batch, mate_key
from streamfie.kernels.text import first_above, read_number

FAULTS = (
    "",
    "its tags are malformed",
    "its CIGAR or XM tag does not fit its sequence",
    "its MM and ML tags do not fit its sequence",
    "no XM tag",
)
SOUND, BAD_TAGS, BAD_LENGTH, BAD_MODIFICATIONS, NO_XM = range(len(FAULTS))
DROP_REASONS = (
    "",
    "unmapped",
    "secondary",
    "failed quality control",
    "duplicate",
    "not a proper pair",
    "low mapping quality",
    "low alignment score",
    "shorter than 10 bases",
    "no usable MM tag",
)
KEPT, UNMAPPED, SECONDARY, FAILED, DUPLICATE, IMPROPER, LOW_MAPQ, LOW_SCORE, SHORT, NO_MM = range(
    len(DROP_REASONS)
)
CONVERSION, XM_TAG, MM_TAGS = range(3)
# Evidence for the checks of reference and chemistry.
CPGS_SEEN, CPGS_INTACT, OTHER_C, OTHER_T, CALLED_C, CALLED_T = range(6)
BASES_TO_TALLY = 100_000
LEAST_BASES = 10
LEAST_SCORE = 40
PAIRED = 1
PROPER = 2
REVERSE = 16
SECOND = 128


class Settings(NamedTuple):
    method: int
    min_mapq: int
    min_base_quality: int
    trims: tuple[int, int, int, int]  # 5' and 3' of mate 1, then of mate 2
    least_chance: int  # of either state, for a call from ML
    keeps_duplicates: bool
    is_taps: bool


class Scratch(NamedTuple):
    tags: np.ndarray  # as `find_tags` fills it
    chances: np.ndarray  # for each base of a read, as `modifications.decode` fills it
    places: np.ndarray  # for each call of a read, its place in SEQ


class Block(NamedTuple):
    """Bases that are aligned without a gap."""

    key: int  # the packed position of the first
    place: int  # its place in SEQ
    size: int


class Calls(NamedTuple):
    """Room for a read's calls."""

    sites: np.ndarray
    calls: np.ndarray
    places: np.ndarray


@kernel
def _drop_reason(record: np.ndarray, tags: np.ndarray, settings: Settings) -> int:
    flag = uint16(record, bam.FLAG)
    for bit, drop_reason in ((4, UNMAPPED), (256, SECONDARY), (512, FAILED)):
        if flag & bit:
            return drop_reason
    if flag & 1024 and not settings.keeps_duplicates:
        return DUPLICATE
    if flag & (PAIRED | PROPER) == PAIRED:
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
    return SHORT if int32(record, bam.N_BASES) < LEAST_BASES else KEPT


@kernel
def _is_minus_strand(record: np.ndarray, sequence: int, tags: np.ndarray, is_taps: bool) -> bool:
    """Whether methylation is read at the G."""
    for tag, plus, minus in (
        (bam.YD, ord("f"), ord("r")),
        (bam.ZS, ord("+"), ord("-")),
        (bam.XG, ord("C"), ord("G")),
    ):
        letter = tag_letter(record, tags, tag)
        if letter in (plus, minus):
            return letter == minus
    excess = 0  # conversion leaves a + read few Cs, and a - read few Gs, whatever the library
    for place in range(0 if is_taps else int32(record, bam.N_BASES)):
        excess += np.int64(base(record, sequence, place) == C) - np.int64(base(record, sequence, place) == G)
    flag = uint16(record, bam.FLAG)
    return excess > 0 if excess else (flag & REVERSE != 0) != (flag & SECOND != 0)


@kernel
def _first_mate_span(record: np.ndarray, tags: np.ndarray) -> tuple[int, int]:
    """For mate 2, the stretch of reference that it leaves to mate 1."""
    flag = uint16(record, bam.FLAG)
    if not flag & SECOND or int32(record, bam.MATE_CONTIG) != int32(record, bam.CONTIG):
        return 0, 0
    start = end = int32(record, bam.MATE_POSITION)
    if tag_kind(record, tags, bam.MC) != ord("Z"):
        if tags[bam.XG, 0] and not tags[bam.AS, 0]:  # Bismark uses only what lies ahead of mate 1
            return (0, start) if flag & REVERSE else (start, 2**31)
        # If mate 1 lies to the left its end is unknown, and joining the mates settles the overlap.
        return (start, 2**31) if start > int32(record, bam.POSITION) and not flag & REVERSE else (0, 0)
    at = tags[bam.MC, 0] + 1
    stop = tags[bam.MC, 1] - 1
    while at < stop:
        size, at = read_number(record, at, stop)
        if record[at] in (ord("M"), ord("D"), ord("N"), ord("="), ord("X")):
            end += max(size, 0)
        at += 1
    return start, end


@kernel
def _tally_conversion(record: np.ndarray, sequence: int, is_minus: bool, tally: np.ndarray) -> None:
    own, converted, partner, step = (G, A, C, -1) if is_minus else (C, T, G, 1)
    for place in range(1, int32(record, bam.N_BASES) - 1):
        is_cpg = base(record, sequence, place + step) == partner
        letter = base(record, sequence, place)
        tally[OTHER_C] += letter == own and not is_cpg
        tally[OTHER_T] += letter == converted and not is_cpg


@kernel
def _conversion_calls(
    record: np.ndarray,
    sequence: int,
    block: Block,
    is_minus: bool,
    cpg_keys: np.ndarray,
    out: Calls,
    tally: np.ndarray,
) -> int:
    """Returns how many calls it found, as the next two do."""
    key, place, size = block
    sites, calls, places = out
    own, converted, partner, step = (G, A, C, -1) if is_minus else (C, T, G, 1)
    found = 0
    cpg = first_above(cpg_keys, key - is_minus - 1)
    while cpg < len(cpg_keys) and cpg_keys[cpg] + is_minus < key + size:
        at = place + cpg_keys[cpg] + is_minus - key
        letter = base(record, sequence, at)
        if place <= at + step < place + size:
            tally[CPGS_SEEN] += 1
            tally[CPGS_INTACT] += base(record, sequence, at + step) == partner
        sites[found] = cpg_keys[cpg] & 0x7FFFFFFF
        places[found] = at
        calls[found] = METHYLATED if letter == own else UNMETHYLATED if letter == converted else MISSING
        found += 1
        cpg += 1
    return found


@kernel
def _xm_calls(
    letters: np.ndarray,
    block: Block,
    is_minus: bool,
    out: Calls,
) -> int:
    key, place, size = block
    sites, calls, places = out
    found = 0
    site = (key & 0x7FFFFFFF) - is_minus - place
    for at in range(place, place + size):
        if letters[at] | 32 == ord("z") and site + at >= 0:
            sites[found] = site + at
            places[found] = at
            calls[found] = METHYLATED if letters[at] == ord("Z") else UNMETHYLATED
            found += 1
    return found


@kernel
def _modification_calls(
    record: np.ndarray,
    sequence: int,
    block: Block,
    chances: np.ndarray,
    least_chance: int,
    cpg_keys: np.ndarray,
    out: Calls,
    tally: np.ndarray,
) -> int:
    key, place, size = block
    sites, calls, places = out
    found = 0
    for at in range(place, place + size):
        if not chances[at] & KNOWN:
            continue
        is_minus = base(record, sequence, at) == G
        site = key + at - place - is_minus
        other = at - 1 if is_minus else at + 1
        is_cpg = place <= other < place + size and base(record, sequence, other) == (C if is_minus else G)
        if len(cpg_keys):
            cpg = first_above(cpg_keys, site)
            is_listed = cpg > 0 and cpg_keys[cpg - 1] == site
            if is_listed:
                tally[CPGS_SEEN] += 1
                tally[CPGS_INTACT] += is_cpg
            is_cpg = is_listed
        if is_cpg:
            chance = chances[at] & ~KNOWN
            is_sure = max(chance, modifications.CERTAIN - chance) >= least_chance
            sites[found] = site & 0x7FFFFFFF
            places[found] = at
            calls[found] = (
                MISSING if not is_sure else METHYLATED if 2 * chance > modifications.CERTAIN else UNMETHYLATED
            )
            found += 1
    return found


@kernel
def _filter_calls(
    record: np.ndarray,
    qualities: int,
    tags: np.ndarray,
    is_minus: bool,
    settings: Settings,
    out: Calls,
    tally: np.ndarray,
) -> None:
    sites, calls, places = out
    flag = uint16(record, bam.FLAG)
    five, three = settings.trims[2:] if flag & SECOND else settings.trims[:2]
    first, stop = (
        (three, int32(record, bam.N_BASES) - five)
        if flag & REVERSE
        else (five, int32(record, bam.N_BASES) - three)
    )
    mate_start, mate_end = _first_mate_span(record, tags)
    for i in range(len(sites)):
        if (
            not first <= places[i] < stop
            or record[qualities + places[i]] < settings.min_base_quality
            or mate_start <= sites[i] + is_minus < mate_end
        ):
            calls[i] = MISSING
        tally[CALLED_C] += calls[i] == METHYLATED
        tally[CALLED_T] += calls[i] == UNMETHYLATED


@kernel
def parse_alignments(
    batch: Batch,
    out: FragmentArrays,
    settings: Settings,
    cpg_keys: np.ndarray,
    scratch: Scratch,
    tally: np.ndarray,
) -> tuple[int, int]:
    tags, chances, places = scratch
    data, rows, _, drop_reasons = batch
    _, offsets, sites, calls, _, mates = out
    filled = 0
    for row in range(len(rows)):
        offsets[row + 1] = first = filled
        record = data[rows[row, 0] : rows[row, 1]]
        cigar, sequence, qualities, tags_at = bam.parts(record)
        if not bam.find_tags(record, tags_at, tags):
            return BAD_TAGS, row
        drop_reasons[row] = _drop_reason(record, tags, settings)
        if drop_reasons[row]:
            continue
        flag = uint16(record, bam.FLAG)
        n_bases = int32(record, bam.N_BASES)
        cigar_end = sequence
        if tag_kind(record, tags, bam.CG) == ord("B") and record[tags[bam.CG, 0] + 1] == ord("I"):
            cigar = tags[bam.CG, 0] + 6
            cigar_end = tags[bam.CG, 1]  # too long for its own field
        on_read, on_reference, is_clipped = bam.lengths(record, cigar, cigar_end)
        if on_read != n_bases or int32(record, bam.POSITION) + on_reference >= 2**31 - 1:
            return BAD_LENGTH, row
        is_minus = False
        if settings.method == MM_TAGS:
            if (
                tag_kind(record, tags, bam.MM) != ord("Z")
                or tag_integer(record, tags, bam.MN, -1 if is_clipped else n_bases) != n_bases
            ):
                drop_reasons[row] = NO_MM
                continue
            if not modifications.decode(record, sequence, flag & REVERSE != 0, tags, chances[:n_bases]):
                return BAD_MODIFICATIONS, row
        else:
            is_minus = _is_minus_strand(record, sequence, tags, settings.is_taps)
            if tally[OTHER_C] + tally[OTHER_T] < BASES_TO_TALLY:
                _tally_conversion(record, sequence, is_minus, tally)
        if settings.method == XM_TAG:
            if tag_kind(record, tags, bam.XM) != ord("Z"):
                return NO_XM, row
            if tags[bam.XM, 1] - tags[bam.XM, 0] - 2 != n_bases:
                return BAD_LENGTH, row
        key = (rows[row, 2] << 32) + int32(record, bam.POSITION)
        place = 0
        for at in range(cigar, cigar_end, 4):
            operation = record[at] & 15
            size = (int32(record, at) & 0xFFFFFFFF) >> 4
            if (bam.ON_READ & bam.ON_REFERENCE) >> operation & 1:
                block = Block(key, place, size)
                room = Calls(sites[filled:], calls[filled:], places[filled - first :])
                if settings.method == CONVERSION:
                    filled += _conversion_calls(record, sequence, block, is_minus, cpg_keys, room, tally)
                elif settings.method == XM_TAG:
                    filled += _xm_calls(record[tags[bam.XM, 0] + 1 :], block, is_minus, room)
                else:
                    least = settings.least_chance
                    filled += _modification_calls(
                        record, sequence, block, chances, least, cpg_keys, room, tally
                    )
            place += size * (bam.ON_READ >> operation & 1)
            key += size * (bam.ON_REFERENCE >> operation & 1)
        found = Calls(sites[first:filled], calls[first:filled], places)
        _filter_calls(record, qualities, tags, is_minus, settings, found, tally)
        if flag & PAIRED:
            mates[row] = mate_key(record, bam.NAME, bam.NAME + record[bam.NAME_BYTES] - 1, flag & SECOND != 0)
        offsets[row + 1] = filled
    return SOUND, 0
