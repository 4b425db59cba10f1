"""Parse epireads: a pattern of letters, with either its sites or only the first."""

import numpy as np

from streamfie.core.fragments import METHYLATED, MISSING, UNMETHYLATED, FragmentArrays
from streamfie.kernels import kernel
from streamfie.kernels.parsing import Batch, mate_key
from streamfie.kernels.text import (
    COMMA,
    DOT,
    field_number,
    first_above,
    read_number,
    split_fields,
)

FAULTS = (
    "",
    "too few columns",
    "the positions are not whole numbers",
    "the pattern and the positions differ in length",
    "the pattern has a letter that is not a call",
    "over 5,000 positions that are out of order",
    "the mate is not 1 or 2",
)
SOUND, FEW_COLUMNS, BAD_POSITION, UNEQUAL, BAD_LETTER, DISORDER, BAD_MATE = range(len(FAULTS))
DROP_REASONS = ("", "no CpG", "not on the CpG list")
KEPT, NO_CPG, OFF_LIST = range(len(DROP_REASONS))
MAX_UNSORTED = 5000

LETTERS = np.zeros(256, np.uint8)
LETTERS[list(b"CcH")] = METHYLATED
LETTERS[list(b"Tt")] = UNMETHYLATED
LETTERS[list(b".-Nn")] = MISSING


@kernel
def _sort_row(sites: np.ndarray, calls: np.ndarray, first: int, stop: int) -> None:
    for i in range(first + 1, stop):
        while i > first and sites[i - 1] > sites[i]:
            sites[i - 1], sites[i] = sites[i], sites[i - 1]
            calls[i - 1], calls[i] = calls[i], calls[i - 1]
            i -= 1


@kernel
def _listed_sites(
    text: np.ndarray, at: int, stop: int, sites: np.ndarray, calls: np.ndarray, first: int, end: int
) -> int:
    in_order = True
    filled = first
    while at <= stop:
        site, at = read_number(text, at, stop)
        if site < 0 or (at < stop and text[at] != COMMA):
            return BAD_POSITION
        if filled == end:
            return UNEQUAL
        in_order &= filled == first or sites[filled - 1] <= site
        sites[filled] = site
        filled += 1
        at += 1
    if filled < end:
        return UNEQUAL
    if not in_order:
        if end - first > MAX_UNSORTED:
            return DISORDER
        _sort_row(sites, calls, first, end)
    return SOUND


@kernel
def parse_epireads(
    batch: Batch,
    out: FragmentArrays,
    is_merged: bool,
    is_listed: bool,
    cpg_keys: np.ndarray,
) -> tuple[int, int]:
    text, rows, fields, drop_reasons = batch
    _, offsets, sites, calls, _, mates = out
    column = 6 if is_merged else 4
    filled = 0
    for row in range(len(rows)):
        offsets[row + 1] = filled
        if split_fields(text, rows[row, 0], rows[row, 1], fields[: column + 3]) < column + 2:
            return FEW_COLUMNS, row
        at = fields[column]
        stop = fields[column + 1] - 1
        letters = fields[column + 2] - 1 - fields[column + 1]
        if stop - at == 1 and text[at] == DOT:
            drop_reasons[row] = NO_CPG
            continue
        for i in range(letters):
            calls[filled + i] = LETTERS[text[stop + 1 + i]]
            if calls[filled + i] == 0:
                return BAD_LETTER, row
        if is_listed:
            fault = _listed_sites(text, at, stop, sites, calls, filled, filled + letters)
            if fault:
                return fault, row
        else:
            site = field_number(text, fields, column)
            if site < 0 or letters == 0:
                return (BAD_POSITION if letters else UNEQUAL), row
            base = rows[row, 2] << 32
            cpg = first_above(cpg_keys, base + site) - 1
            if cpg < 0 or cpg_keys[cpg] != base + site:
                drop_reasons[row] = OFF_LIST
                continue
            # Letters past the end of the loaded list lie beyond every region.
            while cpg + letters > len(cpg_keys) or cpg_keys[cpg + letters - 1] >> 32 != rows[row, 2]:
                letters -= 1
            for i in range(letters):
                sites[filled + i] = cpg_keys[cpg + i] - base
        if not is_merged:
            mate = field_number(text, fields, 2)
            if mate != 1 and mate != 2:
                return BAD_MATE, row
            mates[row] = mate_key(text, fields[1], fields[2] - 1, mate == 2)
        filled += letters
        offsets[row + 1] = filled
    return SOUND, 0
