"""A store that is never written: samples held as arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from streamfie.core import hashing
from streamfie.core.fragments import READS, Fragments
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
        return {name: self._held(name, rows, digest) for name, rows in self.samples.items()}

    def _held(self, name: str, rows: Fragments, regions: str) -> Entry:
        if not rows.counts.any():
            return Entry(Record(name, failure="it has no calls on the regions."), None)
        held = list(parquet.cut_row_groups([rows]))
        receipt = Receipt(
            sample=name,
            inputs={"regions": regions},
            rows=hashing.digest(*rows.arrays),
            paths=[],
            options={},
            formats=[],
            kind=self.kind,
            coordinates=POSITIONS,
            kept=len(rows),
            dropped={},
            fragments=float(rows.counts.sum()),
            regions_covered=len(set(rows.groups[rows.counts > 0].tolist())),
            absent_contigs={},
            notes=[],
            row_groups=[parquet.describe_row_group(group) for group in held],
        )
        return Entry(Record(name), _Held("", receipt, held))
