"""Refuse alignments whose bases contradict the genome, or the chemistry that was assumed."""

import numpy as np

from streamfie.errors import InputError
from streamfie.kernels import bam
from streamfie.kernels.bam_calls import CROSSED, INTACT
from streamfie.readers import cpgs
from streamfie.readers.source import Source

# Nearly all reads show a listed CpG's other base. At the wrong place, a quarter do.
LEAST_INTACT = 0.6
LEAST_CPGS = 30
LEAST_BASES = 500
# TAPS leaves about 40% of the Cs and Ts outside CpGs as C, and bisulfite a few.
LEAST_C_FOR_TAPS = 0.1
# Unconverted DNA shows a T at this many CpGs at most, through variants and errors.
MOST_T_WITHOUT_CONVERSION = 0.03
KINDS_OF_READ = ("forward reads", "reverse reads", "forward second mates", "reverse second mates")


def check_genome(source: Source, by_kind: np.ndarray) -> None:
    """by_kind: as `Tally.cpgs`. Each kind is judged on its own, since an aligner may get only one wrong."""
    is_judged = by_kind[:, CROSSED] >= LEAST_CPGS
    is_wrong = is_judged & (by_kind[:, INTACT] < LEAST_INTACT * by_kind[:, CROSSED])
    if is_wrong.any() and (is_judged & ~is_wrong).any():
        kind = int(is_wrong.argmax())
        raise InputError(
            f"{source.path}: its {KINDS_OF_READ[kind]} show a CpG at only "
            f"{by_kind[kind, INTACT] / by_kind[kind, CROSSED]:.0%} of the sites that they cross, though other reads "
            "match the genome. Its aligner writes a dialect that streamfie does not read. Give its per-CpG counts."
        )
    crossed, intact = by_kind.sum(axis=0).tolist()
    if crossed >= LEAST_CPGS and intact < LEAST_INTACT * crossed:
        raise cpgs.mismatch(
            source,
            f"the reads show a CpG at only {intact / crossed:.0%} of {crossed:,} listed sites that they cross, so the "
            "likely cause is another genome build, or a list that is shifted by one base",
        )


def check_chemistry(source: Source, totals: np.ndarray) -> None:
    others = totals[bam.OTHER_C] + totals[bam.OTHER_T]
    calls = totals[bam.CALLED_C] + totals[bam.CALLED_T]
    if others < LEAST_BASES:
        return
    unconverted = totals[bam.OTHER_C] / others
    evidence = f"{unconverted:.0%} of its Cs and Ts outside CpGs are C"
    if source.options.taps and unconverted < LEAST_C_FOR_TAPS:
        raise InputError(f"{source.path} is bisulfite-converted, not TAPS: {evidence}. Leave out --taps.")
    if unconverted <= bam.MOST_C_AMONG_PYRIMIDINES or calls < LEAST_CPGS:
        return
    converted = totals[bam.CALLED_T] / calls
    if converted < MOST_T_WITHOUT_CONVERSION:
        raise InputError(
            f"{source.path} is not bisulfite-converted: {evidence}, and so are its CpGs. It shows no methylation."
        )
    if not source.options.taps:
        raise InputError(
            f"{source.path} looks like TAPS: {evidence}, yet {converted:.0%} of its CpGs are converted. Give --taps."
        )
