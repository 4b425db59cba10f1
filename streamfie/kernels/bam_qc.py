"""What reads show of their library: cytosines outside CpGs, and methylation along the read."""

from typing import NamedTuple

import numpy as np

from streamfie.core.fragments import METHYLATED, MISSING
from streamfie.core.qc import CA, CC, CT, M_BIAS_DISTANCES
from streamfie.kernels import kernel
from streamfie.kernels.bam_calls import LOWER_CASE, Block, Read, is_poor
from streamfie.kernels.bam_dialects import strand_bases
from streamfie.kernels.bam_record import A, T, base
from streamfie.kernels.text import DOT, first_above

RETAINED, ALL = range(2)
# The weight of the mean at each site: enough for a site with no other call.
PRIOR_CALLS = 0.25


class Genome(NamedTuple):
    """The reference's bases in some disjoint windows, encoded as in SEQ."""

    starts: np.ndarray  # packed
    offsets: np.ndarray  # window i has the bases from offsets[i] to offsets[i + 1]
    bases: np.ndarray


@kernel
def mark_cytosines(read: Read, block: Block, genome: Genome, letters: np.ndarray) -> None:
    """Write what XM would have: z at a CpG's cytosine, and h at any other."""
    cytosine, _, guanine, step = strand_bases(read.is_minus)
    window = first_above(genome.starts, block.key + block.size - 1) - 1
    if window < 0:
        return
    bases = genome.bases[genome.offsets[window] : genome.offsets[window + 1]]
    shift = block.key - block.place - genome.starts[window]  # from a place in SEQ to one in `bases`
    for place in range(max(block.place, 1 - shift), min(block.place + block.size, len(bases) - 1 - shift)):
        at = np.uint64(place + shift)
        letter = ord("z") if bases[np.uint64(place + shift + step)] == guanine else ord("h")
        letters[np.uint64(place)] = letter if bases[at] == cytosine else DOT


@kernel
def count_marked(
    read: Read, letters: np.ndarray, first: int, stop: int, least_quality: int, out: np.ndarray
) -> None:
    """Count the marked cytosines outside CpGs into out[context, RETAINED or ALL]."""
    record, sequence, _, n_bases, is_minus = read
    cytosine, converted, guanine, step = strand_bases(is_minus)
    adenine = T if is_minus else A
    for place in range(max(first, 1), min(stop, n_bases - 1)):
        if letters[place] | LOWER_CASE not in (ord("h"), ord("x")) or is_poor(read, place, least_quality):
            continue
        found = base(record, sequence, place)
        after = base(record, sequence, place + step)
        # A variant can make a CpG, and NOMe-seq methylates GpC on purpose.
        if found not in (cytosine, converted) or guanine in (after, base(record, sequence, place - step)):
            continue
        context = CA if after == adenine else CT if letters[place + step] == DOT else CC
        out[context, RETAINED] += found == cytosine
        out[context, ALL] += 1


@kernel
def count_unmarked(read: Read, first: int, stop: int, least_quality: int, out: np.ndarray) -> None:
    """The same with no reference, where a converted cytosine looks like any T.

    Over both strands, CC and CT are as common as their reverse complements, which conversion leaves alone.
    """
    cytosine, converted, guanine, step = strand_bases(read.is_minus)
    adenine = T if read.is_minus else A
    for place in range(max(first, 1), min(stop, read.n_bases - 1)):
        if is_poor(read, place, least_quality) or is_poor(read, place + step, least_quality):
            continue
        found = base(read.record, read.sequence, place)
        after = base(read.record, read.sequence, place + step)
        out[CT, RETAINED] += found == cytosine and after in (cytosine, converted)
        out[CT, ALL] += after == guanine and found in (adenine, guanine)


@kernel
def count_pyrimidines(read: Read, first: int, stop: int) -> tuple[int, int]:
    """The Cs and the Ts that no G follows."""
    cytosine, converted, guanine, step = strand_bases(read.is_minus)
    n_cytosines = 0
    n_converted = 0
    for place in range(max(first, 1), min(stop, read.n_bases - 1)):
        if base(read.record, read.sequence, place + step) != guanine:
            found = base(read.record, read.sequence, place)
            n_cytosines += found == cytosine
            n_converted += found == converted
    return n_cytosines, n_converted


@kernel
def m_bias_cell(place: int, n_bases: int, is_backward: bool, is_second: bool) -> int:
    """A call's place in a flat table of (mate, nearer end of the read, distance from that end)."""
    from_right = n_bases - 1 - place
    is_three_prime = (from_right < place) != is_backward
    distance = min(place, from_right, M_BIAS_DISTANCES - 1)
    return (2 * is_second + is_three_prime) * M_BIAS_DISTANCES + distance


@kernel
def add_m_bias(
    sites: np.ndarray, calls: np.ndarray, cells: np.ndarray, by_site: np.ndarray, out: np.ndarray
) -> None:
    """Add to out[cell] the calls, the methylated ones, their excess over the site's other calls, and its square.

    In amplicons and RRBS a place in the read is also a place in the genome, which must not pass for a bias.
    by_site: (a power of two, 2) of zeros, as scratch. Sites that collide in it only blur each other.
    """
    mask = len(by_site) - 1
    n_calls = 0
    n_methylated = 0
    for i in range(len(calls)):
        by_site[sites[i] & mask, 0] += calls[i] != MISSING
        by_site[sites[i] & mask, 1] += calls[i] == METHYLATED
        n_calls += calls[i] != MISSING
        n_methylated += calls[i] == METHYLATED
    mean = n_methylated / max(n_calls, 1)
    for i in range(len(calls)):
        if calls[i] != MISSING:
            is_methylated = np.int64(calls[i] == METHYLATED)
            site = by_site[sites[i] & mask]
            excess = is_methylated - (site[1] - is_methylated + PRIOR_CALLS * mean) / (
                site[0] - 1 + PRIOR_CALLS
            )
            out[cells[i], 0] += 1
            out[cells[i], 1] += is_methylated
            out[cells[i], 2] += excess
            out[cells[i], 3] += excess**2
