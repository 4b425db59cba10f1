"""The layout of a BAM record, from the SAM specification. Records here begin after their length."""

import numpy as np

from streamfie.kernels import kernel
from streamfie.kernels.text import find_byte

# Where each field begins.
CONTIG = 0
POSITION = 4
NAME_BYTES = 8
MAPQ = 9
N_OPERATIONS = 12
FLAG = 14
N_BASES = 16
MATE_CONTIG = 20
MATE_POSITION = 24
TEMPLATE_LENGTH = 28
NAME = 32

MAX_RECORD_BYTES = 1 << 26
# As SEQ encodes them.
A = 1
C = 2
G = 4
T = 8
# Bit i is set if CIGAR operation i (MIDNSHP=X) moves along the read, or along the reference.
ON_READ = 0b110010011
ON_REFERENCE = 0b110001101
HARD_CLIP = 5
# The bits of FLAG.
PAIRED = 1
PROPER = 2
UNMAPPED = 4
REVERSE = 16
MATE_REVERSE = 32
SECOND = 128
SECONDARY = 256
FAILED = 512
DUPLICATE = 1024
SUPPLEMENTARY = 2048

TAGS = ("YD", "ZS", "YZ", "XB", "XO", "XG", "XR", "XM", "CV", "AS", "MC", "MM", "ML", "MN", "dx", "CG")
YD, ZS, YZ, XB, XO, XG, XR, XM, CV, AS, MC, MM, ML, MN, DX, CG = range(len(TAGS))
_TAG_NUMBERS = np.full(1 << 16, -1, np.int8)
for _number, _tag in [*enumerate(TAGS), (MM, "Mm"), (ML, "Ml")]:
    _TAG_NUMBERS[int.from_bytes(_tag.encode(), "little")] = _number
_COMPLEMENTS = np.array([int(f"{code:04b}"[::-1], 2) for code in range(16)], np.uint8)
_BASES_IN_BYTE = np.array(
    [[divmod(pair, 16).count(code) for pair in range(256)] for code in range(16)], np.int8
)
_SIZES = np.zeros(256, np.int8)
_SIZES[list(b"AcCsSiIf")] = 1, 1, 1, 2, 2, 4, 4, 4


@kernel
def uint16(data: np.ndarray, at: int) -> int:
    return np.int64(data[np.uint64(at)]) | np.int64(data[np.uint64(at + 1)]) << 8


@kernel
def int32(data: np.ndarray, at: int) -> int:
    return np.int64(np.int32(uint16(data, at) | uint16(data, at + 2) << 16))


@kernel
def base(record: np.ndarray, sequence: int, place: int) -> int:
    return record[np.uint64(sequence + (place >> 1))] >> (4 - 4 * (place & 1)) & 15


@kernel
def count_base(record: np.ndarray, letter: int) -> int:
    _, sequence, qualities, _ = parts(record)
    in_byte = _BASES_IN_BYTE[letter]
    found = 0
    for pair in record[sequence:qualities]:
        found += in_byte[pair]
    return found


@kernel
def reverse_complement(record: np.ndarray, scratch: np.ndarray) -> None:
    """Turn SEQ round in place. QUAL stays, since the writers that need this give none."""
    _, sequence, qualities, _ = parts(record)
    n_bases = int32(record, N_BASES)
    for place in range(n_bases):
        scratch[place] = _COMPLEMENTS[base(record, sequence, n_bases - 1 - place)]
    for at in range(sequence, qualities):
        place = 2 * (at - sequence)
        record[at] = scratch[place] << 4 | (scratch[place + 1] if place + 1 < n_bases else 0)


@kernel
def parts(record: np.ndarray) -> tuple[int, int, int, int]:
    """Where the CIGAR, the sequence, the qualities and the tags begin."""
    cigar = NAME + np.int64(record[NAME_BYTES])
    sequence = cigar + 4 * uint16(record, N_OPERATIONS)
    qualities = sequence + (int32(record, N_BASES) + 1) // 2
    return cigar, sequence, qualities, qualities + int32(record, N_BASES)


@kernel
def lengths(record: np.ndarray, cigar: int, stop: int) -> tuple[int, int, bool]:
    """The bases that a CIGAR covers on the read and on the reference, and whether it has a hard clip."""
    on_read = 0
    on_reference = 0
    is_clipped = False
    for at in range(cigar, stop, 4):
        operation = record[at] & 15
        size = (int32(record, at) & 0xFFFFFFFF) >> 4
        on_read += size * (ON_READ >> operation & 1)
        on_reference += size * (ON_REFERENCE >> operation & 1)
        is_clipped |= operation == HARD_CLIP
    return on_read, on_reference, is_clipped


@kernel
def is_sound(record: np.ndarray) -> bool:
    """Whether its parts fit in it, and its name ends where it should."""
    cigar, sequence, qualities, tags = parts(record)
    return cigar > NAME and sequence <= qualities <= tags <= len(record) and record[cigar - 1] == 0


@kernel
def span(record: np.ndarray) -> int:
    cigar, sequence, _, _ = parts(record)
    return lengths(record, cigar, sequence)[1]


@kernel
def find_tags(record: np.ndarray, at: int, found: np.ndarray) -> bool:
    """Put (place of the type letter, end of the value) of each of TAGS in `found`, or 0. False if malformed."""
    for i in range(len(found)):
        found[i, 0] = 0
    while at + 4 <= len(record):
        kind = record[at + 2]
        stop = at + 3 + _SIZES[record[at + 2]]
        if kind == ord("Z") or kind == ord("H"):
            stop = find_byte(record, at + 3, len(record), 0) + 1
        elif kind == ord("B") and at + 8 <= len(record) and int32(record, at + 4) >= 0:
            stop = at + 8 + _SIZES[record[at + 3]] * int32(record, at + 4)
        if stop == at + 3 or stop > len(record):
            return False
        number = _TAG_NUMBERS[uint16(record, at)]
        if number >= 0:
            found[number, 0] = at + 2
            found[number, 1] = stop
        at = stop
    return at == len(record)


@kernel
def tag_kind(record: np.ndarray, found: np.ndarray, tag: int) -> int:
    return record[found[tag, 0]] if found[tag, 0] else 0


@kernel
def tag_letter(record: np.ndarray, found: np.ndarray, tag: int) -> int:
    """The first letter of a text tag, or 0."""
    kind = tag_kind(record, found, tag)
    return record[found[tag, 0] + 1] if kind == ord("Z") or kind == ord("A") else 0


@kernel
def tag_size(record: np.ndarray, found: np.ndarray, tag: int) -> int:
    """The letters in a tag of type Z; -1 for any other."""
    return found[tag, 1] - found[tag, 0] - 2 if tag_kind(record, found, tag) == ord("Z") else -1


@kernel
def tag_integer(record: np.ndarray, found: np.ndarray, tag: int, default: int) -> int:
    kind = tag_kind(record, found, tag)
    at = found[tag, 0] + 1
    if kind == ord("c") or kind == ord("C"):
        return np.int64(np.int8(record[at])) if kind == ord("c") else np.int64(record[at])
    if kind == ord("s") or kind == ord("S"):
        return np.int64(np.int16(uint16(record, at))) if kind == ord("s") else uint16(record, at)
    return int32(record, at) if kind == ord("i") or kind == ord("I") else default
