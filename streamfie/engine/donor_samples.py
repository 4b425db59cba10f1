"""Reference samples: a sheet with cell types, read into a store."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from streamfie.core.fragments import READS, REGION_COUNTS, Fragments
from streamfie.core.ragged import run_edges
from streamfie.core.regions import Regions
from streamfie.engine.cluster import Workers
from streamfie.engine.planning import Plan
from streamfie.engine.reading import carry_out
from streamfie.errors import InputError, some
from streamfie.io import files, owners
from streamfie.models.tally import ByRegion
from streamfie.options import ReadOptions
from streamfie.readers.cohort import Sample, read_sheet
from streamfie.readers.sheet import Sheet
from streamfie.store import Store, Stored

# Memory for each stored site while a run of regions is summarised, copies included.
BYTES_PER_SITE = 150
Summed = TypeVar("Summed", bound=ByRegion)


@dataclass(frozen=True)
class DonorSamples:
    by_type: dict[str, list[Stored]]  # in the sheet's order
    coordinates: str
    failed: dict[str, str]

    @property
    def each(self) -> list[Stored]:
        return list(itertools.chain(*self.by_type.values()))

    @property
    def types(self) -> np.ndarray:
        """The number of each one's cell type."""
        return np.repeat(np.arange(len(self.by_type)), list(map(len, self.by_type.values())))

    @property
    def are_summed(self) -> bool:
        """Whether some have counts only for whole regions, and not for their CpGs."""
        return any(stored.receipt.kind == REGION_COUNTS for stored in self.each)

    @property
    def have_reads(self) -> bool:
        """Whether every cell type has some."""
        has_reads = [any(stored.receipt.kind == READS for stored in own) for own in self.by_type.values()]
        return all(has_reads) and not self.are_summed

    def without(self, left_out: Iterable[Stored]) -> "DonorSamples":
        names = {stored.receipt.sample for stored in left_out}
        kept = {
            name: [stored for stored in own if stored.receipt.sample not in names]
            for name, own in self.by_type.items()
        }
        return replace(self, by_type=kept)


def read_donors(sheet: Sheet, least_types: int = 2) -> list[Sample]:
    cohort = read_sheet(sheet, required=("cell_type",))
    names = list(dict.fromkeys(sample.metadata["cell_type"] for sample in cohort))
    if len(names) < least_types:
        raise InputError(f"{sheet} names only one cell type. A reference needs two or more.")
    spelt: dict[str, str] = {}
    for name in names:
        if spelt.setdefault(name.casefold(), name) != name:
            raise InputError(
                f"{sheet} has the cell types {spelt[name.casefold()]!r} and {name!r}. Spell them alike if they "
                "are one, or rename one."
            )
    return cohort


@contextlib.contextmanager
def stored_donors(
    cohort: Sequence[Sample],
    regions: Regions,
    options: ReadOptions,
    workers: Workers,
    store: files.PathLike | None,
    beside: str,
) -> Iterator[DonorSamples]:
    """Without a `store` to keep, one is made next to the path `beside`, where workers can see it, and then removed."""
    sheet = cohort[-1].sheet
    with owners.scratch_in(files.split(beside)[0]) as scratch:
        opened = Store.open(store or scratch, create=True)
        failed = carry_out(Plan.of(opened, cohort, regions, options), workers).failed
        entries = opened.entries()
        donors: dict[str, list[Stored]] = {}
        for sample in cohort:
            stored = None if sample.name in failed else entries[sample.name].stored
            donors.setdefault(sample.metadata["cell_type"], []).extend([stored] if stored else [])
        if lost := [name for name, own in donors.items() if not own]:
            raise InputError(
                f"No reference of {some(lost)} could be read. Mend those samples, or take them out of {sheet}."
            )
        receipts = [stored.receipt for own in donors.values() for stored in own]
        if len({receipt.coordinates for receipt in receipts}) > 1:
            raise InputError(
                f"{sheet}: some donors have pat or beta files, and others have positions. "
                "Give the CpG dictionary with --cpgs."
            )
        yield DonorSamples(donors, receipts[0].coordinates, failed)


def over_donors(
    summarise: Callable[..., Summed], donors: DonorSamples, markers: Regions, workers: Workers
) -> Summed:
    """Apply a function like `tally` to runs of regions that fit the workers' memory, and join the results."""
    sites = np.zeros(len(markers))
    for stored in donors.each:
        for first, stop, _, n_sites in stored.receipt.row_groups:
            sites[first:stop] += n_sites / (stop - first)
    size = min(workers.memory / BYTES_PER_SITE, sites.sum() / workers.count + 1)
    runs = run_edges((np.cumsum(sites) - sites) // size)
    shared = (summarise, donors, markers.measured_in(donors.coordinates))
    parts = workers.all(_summarise_run, runs, shared, label="Summarising", unit="block")
    return replace(
        parts[0], **{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])}
    )


def _summarise_run(
    run: tuple[int, int], shared: tuple[Callable[..., Summed], DonorSamples, Regions]
) -> Summed:
    summarise, donors, regions = shared
    reads = []
    counts = []
    for own in donors.by_type.values():
        reads.append(Fragments.concat([one.between(*run) for one in own if one.receipt.kind == READS]))
        counts.append(Fragments.concat([one.between(*run) for one in own if one.receipt.kind != READS]))
    return summarise(reads, counts, regions, *run)
