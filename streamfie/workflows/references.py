"""Reference samples: a sheet with cell types, read into a store."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from streamfie import files
from streamfie.cluster import Workers
from streamfie.errors import InputError, some
from streamfie.fragments import REGION_COUNTS
from streamfie.options import ReadOptions
from streamfie.readers.sheet import read_sheet
from streamfie.regions import Regions
from streamfie.store import Store, Stored
from streamfie.workflows import ingest


@dataclass(frozen=True)
class References:
    donors: dict[str, list[Stored]]  # by cell type, in the sheet's order
    coordinates: str
    failed: dict[str, str]


@contextlib.contextmanager
def stored_references(
    sheet: files.PathLike,
    regions: Regions,
    options: ReadOptions,
    workers: Workers,
    store: files.PathLike | None,
    beside: str,
) -> Iterator[References]:
    """Without a `store` to keep, one is made next to the path `beside`, where workers can see it, and then removed."""
    cohort = read_sheet(files.absolute(sheet), required=("cell_type",))
    if len({sample.metadata["cell_type"] for sample in cohort}) < 2:
        raise InputError(f"{sheet} names only one cell type. A reference needs two or more.")
    scratch = files.join(files.split(beside)[0], f".references-{uuid.uuid4().hex[:12]}")
    try:
        opened = Store.open(store or scratch, create=True)
        ingest.require_same_regions(opened, regions, cohort)
        failed, entries = ingest.update(opened, cohort, regions, options, workers).failed, opened.entries()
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
        yield References(donors, receipts[0].coordinates, failed)
    finally:
        files.remove_folder(scratch)
