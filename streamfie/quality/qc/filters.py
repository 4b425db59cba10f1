"""How much the filters on alignments dropped."""

from streamfie.core.qc import FILTERS, Qc

# Duplicates alone take up to a third of a sound library of plasma.
MOST_DROPPED = 0.5
LEAST_RECORDS = 20


def dropped_share(qc: Qc) -> float | None:
    return sum(qc.filtered.values()) / qc.records if qc.records else None


def flags(qc: Qc) -> list[str]:
    found = []
    share = dropped_share(qc) or 0
    if qc.records >= LEAST_RECORDS and share > MOST_DROPPED:
        reason = max(qc.filtered, key=lambda reason: qc.filtered[reason])
        found.append(
            f"most reads dropped: {share:.0%} of those on the regions, {qc.filtered[reason] / qc.records:.0%} as "
            f"'{reason}'. {FILTERS[reason]}"
        )
    if qc.calls >= LEAST_RECORDS and qc.low_quality_calls > MOST_DROPPED * qc.calls:
        found.append(
            f"most calls dropped: {qc.low_quality_calls / qc.calls:.0%} have a low base quality. "
            "To keep them, lower --min-base-quality"
        )
    return found
