"""Parse wgbstools' pat: the index of the first CpG, a pattern and a count."""

from streamfie.core.fragments import FragmentArrays
from streamfie.kernels import kernel
from streamfie.kernels.epiread import LETTERS
from streamfie.kernels.parsing import Batch
from streamfie.kernels.text import MAX_NUMBER, field_number, split_fields

FAULTS = (
    "",
    "too few columns",
    "the index or the count is not a whole number",
    "the pattern has a letter that is not a call",
)
SOUND, FEW_COLUMNS, BAD_NUMBER, BAD_LETTER = range(len(FAULTS))


@kernel
def parse_pat(
    batch: Batch,
    out: FragmentArrays,
) -> tuple[int, int]:
    text, rows, fields, _ = batch
    _, offsets, sites, calls, counts, _ = out
    filled = 0
    for row in range(len(rows)):
        if split_fields(text, rows[row, 0], rows[row, 1], fields[:5]) < 4:
            return FEW_COLUMNS, row
        first = field_number(text, fields, 1)
        letters = fields[3] - 1 - fields[2]
        counts[row] = field_number(text, fields, 3)
        if first < 0 or counts[row] < 0 or first + letters > MAX_NUMBER:
            return BAD_NUMBER, row
        for i in range(letters):
            sites[filled] = first + i
            calls[filled] = LETTERS[text[fields[2] + i]]
            if calls[filled] == 0:
                return BAD_LETTER, row
            filled += 1
        offsets[row + 1] = filled
    return SOUND, 0
