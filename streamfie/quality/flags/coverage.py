"""Could the fit use most of the markers?"""

from streamfie.quality.evidence import Evidence

LEAST_COVERED = 0.5
# At more fragments a region than this, chance would leave only a few percent of them empty.
DEEP_ENOUGH_FOR_ALL = 3
# Thetas without positions lose the markers at which the sample missed a CpG.
LEAST_WITH_EVERY_CPG = 0.8


def flags(evidence: Evidence) -> list[str]:
    receipt = evidence.receipt
    covered = evidence.covered
    usable = int(evidence.expected.used.sum())
    reached = min(receipt.regions_covered, usable)
    if evidence.expected.needs_every_cpg and covered < LEAST_WITH_EVERY_CPG * reached:
        return [
            f"uncovered markers: thetas could be laid on only {covered:,} of {reached:,} (ingest with --cpgs to use all)"
        ]
    is_deep = receipt.fragments / receipt.regions_covered > DEEP_ENOUGH_FOR_ALL
    if covered < LEAST_COVERED * usable and (is_deep or receipt.absent_contigs):
        return [f"uncovered markers: only {covered:,} of {usable:,} could be used"]
    return []
