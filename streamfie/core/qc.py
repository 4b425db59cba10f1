"""What an ingest measures of a sample, beside its calls. `quality/qc` says what the measurements mean."""

from dataclasses import dataclass, field

# Records that stand for no molecule of their own, so that dropping them loses nothing.
NOT_MOLECULES = ("unmapped", "secondary", "parent of a duplex read")
# Each filter on alignments, with the way to keep what it drops, or the step to check.
FILTERS = {
    "failed quality control": "Check the step that marked them",
    "duplicate": "For RRBS or amplicons, give --keep-duplicates",
    "not a proper pair": "Check the aligner's limit on fragment length",
    "low mapping quality": "To keep them, lower --min-mapq",
    "low alignment score": "To keep them, give --min-mapq 0",
    "shorter than 10 bases": "Check the trimming before alignment",
    "no usable MM tag": "Align again, with soft clipping and with the MM and ML tags kept",
    "unconverted": "Check the conversion step",
    "wrong strand tag": "Check that the aligner was told if the library is not directional",
}
# The contexts of a cytosine outside CpGs, from the least methylated to the most.
CC, CT, CA = range(3)
# Calls further than this from both ends of their read count as one position.
M_BIAS_DISTANCES = 51
M_BIAS_SUMS = 4
LENGTH_STEP = 10
LENGTH_BINS = 101


@dataclass(frozen=True)
class Qc:
    """Counts from the records on the regions. A field is empty where the format cannot tell."""

    records: int = 0  # the molecules' alignments, before the filters
    filtered: dict[str, int] = field(default_factory=dict)
    calls: int = 0
    low_quality_calls: int = 0
    masked_cpgs: int | None = None
    # Outside CpGs: (in kept or in wholly unconverted reads, context, retained or all).
    cytosines: list[list[list[int]]] = field(default_factory=list)
    # (mate, 5' or 3' end, distance, sums). The sums: calls, methylated, their excess over their sites', its square.
    m_bias: list[list[list[list[float]]]] = field(default_factory=list)
    trims: list[int] = field(default_factory=list)  # that were applied
    median_length: int | None = None
    length_shares: list[float] = field(
        default_factory=list
    )  # in steps of LENGTH_STEP; the last has all longer ones
    has_long_reads: bool = False
    # Records and bases of the whole file, on the autosomes, on X and on Y.
    chromosomes: dict[str, list[int]] = field(default_factory=dict)
    is_panel: bool = False  # the reads lie very unevenly on the autosomes
    numbering_shift: int = 0  # by how many CpGs the methylation lies off the regions, if it clearly does
