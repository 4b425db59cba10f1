"""Sample QC: what an ingest's measurements say of the library. No atlas or fit is needed."""

from collections.abc import Mapping

from streamfie.core.qc import Qc
from streamfie.quality.qc import conversion, filters, lengths, m_bias, sex


def qc_flags(qc: Qc, metadata: Mapping[str, str]) -> list[str]:
    """Each names its fault, and says what to do."""
    return [
        *sex.flags(qc, metadata),
        *_numbering_flags(qc),
        *conversion.flags(qc),
        *filters.flags(qc),
        *m_bias.flags(qc),
        *lengths.flags(qc),
    ]


def _numbering_flags(qc: Qc) -> list[str]:
    if not qc.numbering_shift:
        return []
    return [
        f"shifted CpG numbering: the methylation fits the markers best if {qc.numbering_shift:+d} is added to the "
        "file's indices. Give the dictionary that made it with --cpgs"
    ]
