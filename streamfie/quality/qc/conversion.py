"""Failed conversion, from the cytosines outside CpGs that were left as C."""

from dataclasses import dataclass

import numpy as np

from streamfie.core.qc import Qc

# Fewer cytosines cannot tell a good library from a poor one.
LEAST_CYTOSINES = 100
# Good libraries leave up to this much, and so did those behind an atlas. Only what exceeds it is allowed for.
USUAL_FAILURE = 0.005
MOST_FAILURE = 0.008
# Past this, the calls say too little to be corrected.
MOST_ALLOWED_FOR = 0.5
# Standard errors, before a rate is called higher than another.
Z = 3


@dataclass(frozen=True)
class Conversion:
    failure: float  # in all reads
    remaining: float  # once the wholly unconverted reads are dropped
    cytosines: int

    @staticmethod
    def of(qc: Qc) -> "Conversion | None":
        if not qc.cytosines:
            return None
        counts = np.array(qc.cytosines)
        contexts = _without_methylated_contexts(counts[0])
        kept_retained, kept_total = counts[0, contexts].sum(axis=0).tolist()
        retained, total = counts[:, contexts].sum(axis=(0, 1)).tolist()
        if kept_total < LEAST_CYTOSINES:
            return None
        return Conversion(min(retained / total, 1.0), min(kept_retained / kept_total, 1.0), total)


def _without_methylated_contexts(counts: np.ndarray) -> list[int]:
    """Failure is the same in every context. Neurons and stem cells methylate CA, a little CT, and hardly any CC."""
    chosen: list[int] = []
    for context, (retained, total) in enumerate(counts.tolist()):
        so_far_retained, so_far_total = counts[chosen].sum(axis=0).tolist()
        if total and so_far_total:
            pooled = min((retained + so_far_retained) / (total + so_far_total), 1)
            error = np.sqrt(pooled * (1 - pooled) * (1 / total + 1 / so_far_total))
            if retained / total - so_far_retained / so_far_total > Z * error:
                continue
        chosen.append(context)
    return chosen


def excess_failure(qc: Qc) -> float:
    """The chance, beyond the usual, that an unmethylated CpG of a stored fragment reads as methylated."""
    found = Conversion.of(qc)
    if not found or not _is_high(found.remaining, found.cytosines):
        return 0.0
    return min((found.remaining - USUAL_FAILURE) / (1 - USUAL_FAILURE), MOST_ALLOWED_FOR)


def _is_high(rate: float, cytosines: int) -> bool:
    return rate > max(MOST_FAILURE, USUAL_FAILURE + Z * (USUAL_FAILURE / cytosines) ** 0.5)


def flags(qc: Qc) -> list[str]:
    found = Conversion.of(qc)
    if not found or not _is_high(found.failure, found.cytosines):
        return []
    dropped = qc.filtered.get("unconverted", 0) / max(qc.records, 1)
    also = (
        f", and {dropped:.1%} of the reads were dropped as wholly unconverted"
        if dropped >= USUAL_FAILURE
        else ""
    )
    return [
        f"failed conversion: {found.failure:.1%} of the cytosines outside CpGs are unconverted{also}. The default "
        "model allows for that and the others do not. Check the conversion step"
    ]
