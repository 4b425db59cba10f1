"""Parse BISCUIT's epiBED: run-length strings with a letter for each base of a mate."""

import numpy as np

from streamfie.core.fragments import METHYLATED, UNMETHYLATED, FragmentArrays
from streamfie.kernels import kernel
from streamfie.kernels.parsing import Batch, mate_key
from streamfie.kernels.text import field_number, read_number, split_fields

MAX_RUN = 10_000_000
FAULTS = (
    "",
    "the wrong number of columns (version 1 has 7 or 8, and version 2 has 9)",
    "the mate is not 1 or 2, or the strand is not + or -",
    "the CpG string has a letter that epiBED does not use",
    f"a run is empty, repeats a call, or is longer than the limit of {MAX_RUN:,}",
    "the CpG string does not run from start to end",
)
SOUND, COLUMNS, BAD_MATE, BAD_LETTER, BAD_RUN, BAD_LENGTH = range(len(FAULTS))
DROP_REASONS = ("", "calls shifted by the insertion defect of epiBED version 1")
KEPT, SHIFTED = range(len(DROP_REASONS))

BASE = 1
INSERTED = 2
LETTERS = np.zeros(256, np.uint8)
LETTERS[list(b"xFPDdOSACGTNYR")] = BASE
LETTERS[list(b"iacgtn")] = INSERTED
LETTERS[list(b"MU")] = METHYLATED, UNMETHYLATED


@kernel
def parse_epibed(
    batch: Batch,
    out: FragmentArrays,
    is_v2: bool,
) -> tuple[int, int]:
    text, rows, fields, drop_reasons = batch
    _, offsets, sites, calls, _, mates = out
    filled = 0
    for row in range(len(rows)):
        n_fields = split_fields(text, rows[row, 0], rows[row, 1], fields[:10])
        if n_fields < 7 or (n_fields == 9) != is_v2:
            return COLUMNS, row
        position = field_number(text, fields, 1)
        end = field_number(text, fields, 2)
        mate = field_number(text, fields, 4)
        strand = text[fields[5]] if fields[6] - fields[5] == 2 else 0
        if (mate != 1 and mate != 2) or (strand != ord("+") and strand != ord("-")):
            return BAD_MATE, row
        on_the_g = is_v2 and strand == ord("-")
        at = fields[6]
        stop = fields[7] - 1
        inserted = 0
        first = filled
        while at < stop:
            letter = LETTERS[text[at]]
            run, after = read_number(text, at + 1, stop)
            run = 1 if after == at + 1 else run
            at = after
            if letter == 0:
                return BAD_LETTER, row
            if run < 1 or run > (MAX_RUN if letter <= INSERTED else 2):
                return BAD_RUN, row
            if letter == INSERTED:
                inserted += run
                continue
            for site in range(max(position - on_the_g, 0), position - on_the_g + run * (letter != BASE)):
                sites[filled] = site
                calls[filled] = letter
                filled += 1
            position += run
        if position != end:
            overshoot = position - end
            if is_v2 or not -inserted <= overshoot <= filled - first:
                return BAD_LENGTH, row
            if overshoot != -inserted:  # version 1.0.0 counts insertions into the end
                drop_reasons[row] = SHIFTED
                filled = first
        mates[row] = mate_key(text, fields[3], fields[4] - 1, mate == 2)
        offsets[row + 1] = filled
    return SOUND, 0
