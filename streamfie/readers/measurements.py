"""QC measurements as they add up, from batch to batch and from lane to lane."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from streamfie.core import qc
from streamfie.core.regions import contig_key

# Longer fragments count as this long.
LONGEST_FRAGMENT = 100_000
# Even RRBS, which follows CpG islands, covers no autosome this many times as densely as another.
MOST_UNEVENNESS = 15


class Measurements:
    def __init__(self) -> None:
        self.records = 0
        self.filtered: Counter[str] = Counter()
        self.calls = 0
        self.low_quality_calls = 0
        self.masked_cpgs: int | None = None
        self.cytosines = np.zeros((2, 3, 2), np.int64)
        self.m_bias = np.zeros((2, 2, qc.M_BIAS_DISTANCES, qc.M_BIAS_SUMS))
        self.trims: list[int] = []
        self.lengths = np.zeros(0)  # the weight of each
        self.has_long_reads = False
        self.chromosomes: dict[str, list[int]] = {}
        self.is_panel = False
        self.numbering_shift = 0

    def add_filtered(self, records: int, dropped: Mapping[str, int]) -> None:
        self.records += records - sum(dropped.get(reason, 0) for reason in qc.NOT_MOLECULES)
        self.filtered.update({reason: dropped.get(reason, 0) for reason in qc.FILTERS})

    def add_lengths(self, lengths: np.ndarray, weights: np.ndarray | None = None) -> None:
        counted = np.bincount(np.minimum(lengths, LONGEST_FRAGMENT), weights, len(self.lengths)).astype(float)
        counted[: len(self.lengths)] += self.lengths
        self.lengths = counted

    def add_chromosomes(self, contigs: Iterable[tuple[str, int, int]]) -> None:
        """Each contig's name, records and bases. An autosome with no records was not sequenced, or was left out."""
        found: dict[str, list[int]] = {}
        densities = []
        for name, records, bases in contigs:
            key = contig_key(name)
            if key.isdecimal() and records:
                densities.append(records / bases)
            if key in ("X", "Y") or (key.isdecimal() and records):
                totals = found.setdefault("autosomes" if key.isdecimal() else key, [0, 0])
                totals[0] += records
                totals[1] += bases
        self.is_panel |= max(densities, default=0) > MOST_UNEVENNESS * min(densities, default=0)
        for kind, (records, bases) in found.items():
            other_records, other_bases = self.chromosomes.get(kind, (0, 0))
            self.chromosomes[kind] = [records + other_records, max(bases, other_bases)]

    def summary(self) -> qc.Qc:
        median = None
        shares = []
        if self.lengths.any():
            cumulative = np.cumsum(self.lengths) / self.lengths.sum()
            median = int(np.searchsorted(cumulative, 0.5))
            bins = np.minimum(np.arange(len(self.lengths)) // qc.LENGTH_STEP, qc.LENGTH_BINS - 1)
            shares = (np.bincount(bins, self.lengths, qc.LENGTH_BINS) / self.lengths.sum()).round(6).tolist()
        return qc.Qc(
            records=self.records,
            filtered=dict(+self.filtered),
            calls=self.calls,
            low_quality_calls=self.low_quality_calls,
            masked_cpgs=self.masked_cpgs,
            cytosines=self.cytosines.tolist() if self.cytosines.any() else [],
            m_bias=self.m_bias.round(1).tolist() if self.m_bias.any() else [],
            trims=self.trims,
            median_length=median,
            length_shares=shares,
            has_long_reads=self.has_long_reads,
            chromosomes=self.chromosomes,
            is_panel=self.is_panel,
            numbering_shift=self.numbering_shift,
        )
