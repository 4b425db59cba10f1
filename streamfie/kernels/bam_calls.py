"""Call methylation in one aligned block: by conversion at listed CpGs, by Bismark's XM, or by MM and ML.

Each function returns how many calls it wrote.
"""

from typing import NamedTuple

import numpy as np

from streamfie.core.fragments import METHYLATED, MISSING, UNMETHYLATED
from streamfie.kernels import kernel
from streamfie.kernels.bam_dialects import strand_bases
from streamfie.kernels.bam_record import C, G, base
from streamfie.kernels.modifications import CERTAIN, KNOWN
from streamfie.kernels.text import first_above

# Evidence on the genome: listed CpGs that reads cross, and those at which they show the CpG's other base.
CROSSED, INTACT = range(2)
POSITION_BITS = 0x7FFFFFFF
LOWER_CASE = 32


class Read(NamedTuple):
    record: np.ndarray
    sequence: int  # where SEQ begins in the record
    qualities: int
    n_bases: int
    is_minus: bool  # whether methylation is read at the G


class Block(NamedTuple):
    """Bases that are aligned without a gap."""

    key: int  # the packed position of the first
    place: int  # its place in SEQ
    size: int


class Calls(NamedTuple):
    """Room for a read's calls."""

    sites: np.ndarray
    calls: np.ndarray
    places: np.ndarray  # in SEQ


@kernel
def is_poor(read: Read, place: int, least_quality: int) -> bool:
    """A read with no qualities has 255 as its first, and anything after that."""
    return read.record[read.qualities + place] < least_quality and read.record[read.qualities] != 255


@kernel
def conversion_calls(read: Read, block: Block, cpg_keys: np.ndarray, out: Calls, evidence: np.ndarray) -> int:
    cytosine, converted, guanine, step = strand_bases(read.is_minus)
    found = 0
    cpg = first_above(cpg_keys, block.key - read.is_minus - 1)
    while cpg < len(cpg_keys) and cpg_keys[cpg] + read.is_minus < block.key + block.size:
        at = block.place + cpg_keys[cpg] + read.is_minus - block.key
        if block.place <= at + step < block.place + block.size:
            evidence[CROSSED] += 1
            evidence[INTACT] += base(read.record, read.sequence, at + step) == guanine
        letter = base(read.record, read.sequence, at)
        out.sites[found] = cpg_keys[cpg] & POSITION_BITS
        out.calls[found] = (
            METHYLATED if letter == cytosine else UNMETHYLATED if letter == converted else MISSING
        )
        out.places[found] = at
        found += 1
        cpg += 1
    return found


@kernel
def xm_calls(read: Read, block: Block, letters: np.ndarray, out: Calls) -> int:
    cytosine, converted, _, step = strand_bases(read.is_minus)
    found = 0
    first_site = (block.key & POSITION_BITS) - read.is_minus - block.place
    for at in range(block.place, block.place + block.size):
        if letters[at] | LOWER_CASE != ord("z") or first_site + at < 0:
            continue
        follows_call = 0 <= at - step < read.n_bases and letters[at - step] | LOWER_CASE == ord("z")
        if follows_call and base(read.record, read.sequence, at) not in (cytosine, converted):
            continue  # a duplex consensus also marks the other strand's cytosine
        out.sites[found] = first_site + at
        out.calls[found] = METHYLATED if letters[at] == ord("Z") else UNMETHYLATED
        out.places[found] = at
        found += 1
    return found


@kernel
def modification_calls(
    read: Read,
    block: Block,
    chances: np.ndarray,
    least_chance: int,
    cpg_keys: np.ndarray,
    out: Calls,
    evidence: np.ndarray,
) -> int:
    found = 0
    stop = block.place + block.size
    for at in range(block.place, stop):
        if not chances[at] & KNOWN:
            continue
        is_minus = base(read.record, read.sequence, at) == G
        site = block.key + at - block.place - is_minus
        other = at - 1 if is_minus else at + 1
        is_cpg = block.place <= other < stop and base(read.record, read.sequence, other) == (
            C if is_minus else G
        )
        if len(cpg_keys):
            cpg = first_above(cpg_keys, site)
            is_listed = cpg > 0 and cpg_keys[cpg - 1] == site
            evidence[CROSSED] += is_listed
            evidence[INTACT] += is_listed and is_cpg
            is_cpg = is_listed
        if is_cpg:
            chance = chances[at] & ~KNOWN
            call = METHYLATED if 2 * chance > CERTAIN else UNMETHYLATED
            out.sites[found] = site & POSITION_BITS
            out.calls[found] = call if max(chance, CERTAIN - chance) >= least_chance else MISSING
            out.places[found] = at
            found += 1
    return found
