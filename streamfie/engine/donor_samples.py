"""Reference samples: a sheet with cell types, read into a store."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from streamfie.core.fragments import READS, REGION_COUNTS, Fragments
from streamfie.core.ragged import run_edges
from streamfie.core.regions import Regions
from streamfie.engine.cluster import Failure, Workers
from streamfie.engine.planning import Plan
from streamfie.engine.reading import carry_out
from streamfie.errors import InputError, StreamfieError, some
from streamfie.io import files, owners
from streamfie.io.progress import track
from streamfie.models.tally import Tally
from streamfie.options import ReadOptions
from streamfie.readers.cohort import read_sheet
from streamfie.readers.sheet import Sheet
from streamfie.store import Store, Stored

# Memory for each stored site while a run of regions is summarised, copies included.
BYTES_PER_SITE = 150
Summed = TypeVar("Summed", bound=Tally)


@dataclass(frozen=True)
class DonorSamples:
    by_type: dict[str, list[Stored]]  # in the sheet's order
    coordinates: str
    failed: dict[str, str]


@contextlib.contextmanager
def stored_donors(
    sheet: Sheet,
    regions: Regions,
    options: ReadOptions,
    workers: Workers,
    store: files.PathLike | None,
    beside: str,
) -> Iterator[DonorSamples]:
    """Without a `store` to keep, one is made next to the path `beside`, where workers can see it, and then removed."""
    cohort = read_sheet(sheet, required=("cell_type",))
    if len({sample.metadata["cell_type"] for sample in cohort}) < 2:
        raise InputError(f"{sheet} names only one cell type. A reference needs two or more.")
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
        if any(receipt.kind == REGION_COUNTS for receipt in receipts):
            raise InputError(
                f"{sheet} lists counts that are summed over windows. Use `streamfie atlas import` for a matrix."
            )
        if len({receipt.coordinates for receipt in receipts}) > 1:
            raise InputError(
                f"{sheet} mixes pat or beta files with files that have positions. Give the CpG dictionary with --cpgs."
            )
        yield DonorSamples(donors, receipts[0].coordinates, failed)


def over_donors(
    summarise: Callable[..., Summed], donors: DonorSamples, markers: Regions, workers: Workers
) -> Summed:
    """Apply `tally` or `summarise` to runs of regions that fit the workers' memory, and join the results."""
    sites = np.zeros(len(markers))
    for stored in itertools.chain(*donors.by_type.values()):
        for first, stop, _, n_sites in stored.receipt.row_groups:
            sites[first:stop] += n_sites / (stop - first)
    size = min(workers.memory / BYTES_PER_SITE, sites.sum() / workers.count + 1)
    runs = run_edges((np.cumsum(sites) - sites) // size)
    shared = (summarise, donors, markers.measured_in(donors.coordinates))
    done = dict(track(workers.each(_summarise_run, runs, shared), len(runs), "Summarising", "block"))
    for outcome in done.values():
        if isinstance(outcome, Failure):
            raise StreamfieError(outcome.message)
    parts = [done[run] for run in runs]
    return replace(
        parts[0], **{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])}
    )


def _summarise_run(run: tuple[int, int], shared: tuple[Callable[..., Tally], DonorSamples, Regions]) -> Tally:
    summarise, donors, regions = shared
    reads = []
    counts = []
    for own in donors.by_type.values():
        reads.append(Fragments.concat([one.between(*run) for one in own if one.receipt.kind == READS]))
        counts.append(Fragments.concat([one.between(*run) for one in own if one.receipt.kind != READS]))
    return summarise(reads, counts, regions, *run)
