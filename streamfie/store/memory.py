"""A store that is never written: samples held as arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from streamfie.core import hashing
from streamfie.core.fragments import READS, Fragments
from streamfie.core.ragged import count_runs
from streamfie.core.regions import POSITIONS, Regions
from streamfie.store import Entry, Store, Stored, parquet
from streamfie.store.schema import Receipt, Record


@dataclass(frozen=True)
class _Held(Stored):
    held: list[Fragments]

    def row_groups(self, numbers: Sequence[int] | None = None) -> Iterator[Fragments]:
        return iter(self.held if numbers is None else [self.held[number] for number in numbers])


@dataclass(frozen=True)
class MemoryStore(Store):
    markers: Regions
    samples: Mapping[str, Fragments] = field(repr=False)  # collapsed
    kind: str = READS

    def regions(self) -> Regions:
        return self.markers

    def entries(self) -> dict[str, Entry]:
        digest = self.markers.digest()
        return {name: self._entry_of(name, rows, digest) for name, rows in self.samples.items()}

    def _entry_of(self, name: str, rows: Fragments, regions: str) -> Entry:
        if not rows.counts.any():
            return Entry(Record(name, failure="it has no calls on the regions."), None)
        return Entry(
            Record(name), held(name, rows, self.kind, POSITIONS, regions, hashing.digest(*rows.arrays))
        )


def in_memory(sample: Stored) -> Stored:
    return _Held(sample.path, sample.receipt, list(sample.row_groups()))


def held(
    name: str, rows: Fragments, kind: str, coordinates: str, regions: str = "", content: str = ""
) -> Stored:
    """Collapsed rows as a stored sample. regions, content: their fingerprints, where a fit is to record them."""
    row_groups = list(parquet.cut_row_groups([rows]))
    receipt = Receipt(
        sample=name,
        inputs={"regions": regions},
        rows=content,
        paths=[],
        options={},
        formats=[],
        kind=kind,
        coordinates=coordinates,
        kept=len(rows),
        dropped={},
        fragments=float(rows.counts.sum()),
        regions_covered=count_runs(rows.groups[rows.counts > 0]),
        absent_contigs={},
        notes=[],
        row_groups=[parquet.describe_row_group(group) for group in row_groups],
    )
    return _Held("", receipt, row_groups)
