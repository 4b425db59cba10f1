"""bedMethyl. Its writers agree on the first eleven columns, which end with depth and percent, and on no others."""

import re
from collections.abc import Sequence

import numpy as np

from streamfie.io.layout import Layout
from streamfie.io.tables import Table
from streamfie.readers.count_columns import (
    are_numbers,
    by_text,
    count,
    fit_percent,
    fraction_of_depth,
    is_reverse,
    require_percent,
    starts_and_spans,
)
from streamfie.readers.count_tables import CountFormat, Rows

CODE, SCORE, STRAND, DEPTH, PERCENT = 3, 4, 5, 9, 10
MOST_SCORE = 1000
MODBAM2BED_WIDTHS = (14, 16)
_5MC_CODES = ("M", "C", "27551", "5MC", "MODC")
_MODBAM2BED_CODE = re.compile(r"5(MC|HMC|FC|CAC|HMU|FU|CAU|OXOG)|6MA|XAO|MOD[ACGTUN]")


def _matches(row: Sequence[str], layout: Layout) -> bool:
    return (
        layout.width >= 11
        and row[STRAND] in ("+", "-", ".")
        and are_numbers(row[1], row[2], row[6], row[DEPTH])
    )


def _decode(table: Table) -> Rows:
    first_row = table.layout.rows[0]
    percent = table.numbers(PERCENT, most=100)
    is_cpg: np.ndarray | bool = by_text(table, CODE, lambda code: code.partition(",")[0] in _5MC_CODES)
    if table.layout.width >= 13 and are_numbers(*first_row[11:13]):
        counts = _modbam2bed(table, percent) if _is_modbam2bed(table, percent) else _modkit(table, percent)
    elif table.layout.width == 14:
        counts = _gembs(table, percent)
        is_cpg = by_text(table, 11, "CG".__eq__)
    elif _MODBAM2BED_CODE.fullmatch(first_row[CODE].upper()):
        counts = fraction_of_depth(percent / 100, _called_depth(table))
    else:  # ENCODE's own, whose fourth column is any name
        counts = fraction_of_depth(percent / 100, count(table, DEPTH))
        is_cpg = True
    start, _ = starts_and_spans(table, (1, 2))
    return Rows(start - is_reverse(table, STRAND), *counts, is_cpg, may_be_other=True)


def _other_modifications(table: Table) -> np.ndarray | int:
    return count(table, 15) if table.layout.width == 16 else 0


def _is_modbam2bed(table: Table, percent: np.ndarray) -> bool:
    """It has canonical and then modified, and modkit the reverse. The percentage shows which."""
    twelfth = count(table, 11)
    thirteenth = count(table, 12)
    as_modkit = fit_percent(percent, twelfth, count(table, DEPTH)).sum()
    as_modbam2bed = fit_percent(percent, thirteenth, twelfth + thirteenth + _other_modifications(table)).sum()
    if as_modkit == as_modbam2bed:
        return table.layout.width in MODBAM2BED_WIDTHS
    return bool(as_modbam2bed > as_modkit)


def _modbam2bed(table: Table, percent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    canonical = count(table, 11)
    modified = count(table, 12)
    called = canonical + modified + _other_modifications(table)
    require_percent(table, percent, modified, called, "Columns 12 and 13 should be canonical and modified.")
    return called - canonical, canonical


def _called_depth(table: Table) -> np.ndarray:
    """modbam2bed's depth includes reads with no call. Its score is the thousandths that have one, rounded down."""
    depth = count(table, DEPTH)
    score = np.minimum(np.nan_to_num(table.numbers(SCORE)), MOST_SCORE)
    is_encodes_score = (score == np.minimum(depth, MOST_SCORE)).all()
    return depth if is_encodes_score else np.ceil(depth * score / MOST_SCORE)


def _modkit(table: Table, percent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each code has a row, with the same depth. The 5mC row alone gives 5mC and 5hmC together."""
    depth = count(table, DEPTH)
    modified = count(table, 11)
    canonical = count(table, 12)
    table.require(
        modified + canonical <= depth,
        lambda row: (
            f"{modified[row]:g} modified and {canonical[row]:g} canonical exceed the depth of {depth[row]:g}."
        ),
    )
    require_percent(table, percent, modified, depth, "Columns 12 and 13 should be modified and canonical.")
    return depth - canonical, canonical


def _gembs(table: Table, percent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ENCODE's 14 columns end with two contexts and a quality. The percentage is rounded down."""
    is_cut = (percent > 0) & (percent < 100) & (percent % 1 == 0)
    return fraction_of_depth((percent + 0.495 * is_cut) / 100, count(table, DEPTH))


FORMATS = (CountFormat("bedmethyl", _matches, _decode, (".bedmethyl",), cpg_rows="5mC").format(),)
