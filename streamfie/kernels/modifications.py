"""Decode the MM and ML tags of a long read into each cytosine's chance of being 5mC or 5hmC."""

import numpy as np

from streamfie.kernels import kernel
from streamfie.kernels.bam_record import ML, MM, A, C, G, T, base, tag_kind
from streamfie.kernels.text import COMMA, find_byte, read_number

# Chances are in 512ths, so that each ML byte stands for the middle of its range.
CERTAIN = 512
KNOWN = 1 << 14  # set where the tags say anything about 5mC
OTHER, METHYL, HYDROXYMETHYL = range(3)
CHEBI_5MC = 27551
CHEBI_5HMC = 76792
ANY_BASE = 15
_CODES = np.zeros(256, np.uint8)
_CODES[list(b"mCZhY")] = METHYL, METHYL, METHYL, HYDROXYMETHYL, HYDROXYMETHYL  # Z and Y are older names
_BASES = np.zeros((2, 256), np.uint8)  # as SEQ has them, for forward and for reverse alignments
_BASES[:, list(b"ACGTUN")] = (A, C, G, T, T, ANY_BASE), (T, G, C, A, A, ANY_BASE)


@kernel
def _code(record: np.ndarray, at: int, chebi: int) -> int:
    if chebi >= 0:
        return METHYL if chebi == CHEBI_5MC else HYDROXYMETHYL if chebi == CHEBI_5HMC else OTHER
    return _CODES[record[at]]


@kernel
def decode(
    record: np.ndarray, sequence: int, is_reverse: bool, tags: np.ndarray, chances: np.ndarray
) -> bool:
    """Fill `chances`, one for each base of SEQ. False if the tags do not fit the read."""
    n_bases = len(chances)
    for place in range(n_bases):
        chances[place] = 0
    at = tags[MM, 0] + 1
    end = tags[MM, 1] - 1
    has_ml = tag_kind(record, tags, ML) == ord("B")
    value = tags[ML, 0] + 6
    values_end = tags[ML, 1]
    while at < end:
        stop = find_byte(record, at, end, ord(";"))
        wanted = _BASES[np.int64(is_reverse), record[at]]
        if stop - at < 3 or wanted == 0:
            return False
        is_cytosine = (record[at] == ord("C") and record[at + 1] == ord("+")) or (
            record[at] == ord("G") and record[at + 1] == ord("-")
        )
        codes = at + 2
        at = find_byte(record, at, stop, COMMA)
        is_explicit = record[at - 1] == ord("?")
        chebi, _ = read_number(record, codes, at)
        n_codes = 1 if chebi >= 0 else at - codes - (is_explicit or record[at - 1] == ord("."))
        known = 0
        for i in range(n_codes):
            known |= KNOWN * (is_cytosine and _code(record, codes + i, chebi) == METHYL)
        skip = -1  # bases of this kind to pass before the next listed one; -1 to read the next number
        for step in range(n_bases):
            place = n_bases - 1 - step if is_reverse else step
            if wanted != ANY_BASE and base(record, sequence, place) != wanted:
                continue
            if skip < 0 and at < stop:
                skip, at = read_number(record, at + 1, stop)
                if skip < 0 or (at < stop and record[at] != COMMA):
                    return False
            if skip == 0:
                if has_ml and value + n_codes > values_end:
                    return False
                for i in range(n_codes):
                    if is_cytosine and _code(record, codes + i, chebi) != OTHER:
                        chance = (chances[place] & ~KNOWN) + (
                            2 * record[value + i] + 1 if has_ml else CERTAIN
                        )
                        chances[place] = min(chance, CERTAIN) | chances[place] & KNOWN
                value += n_codes
            if skip == 0 or not is_explicit:
                chances[place] |= known
            skip = max(skip - 1, -1)
        if at < stop or skip >= 0:
            return False
        at = stop + 1
    return not has_ml or value == values_end
