"""Look after a store: verify it, clean it, and remove samples."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

from streamfie.engine import cluster
from streamfie.errors import InputError, unknown_name
from streamfie.io import files
from streamfie.io.progress import track
from streamfie.options import Compute
from streamfie.store import Store, Stored


def verify(store: Store, compute: Compute, client: Any = None) -> dict[str, str]:
    """Read every stored page against its checksum. Returns what is wrong, by sample."""
    regions = store.regions()
    entries = store.entries()
    faults = {
        name: entry.record.failure
        for name, entry in entries.items()
        if not entry.stored and store.path in entry.record.failure
    }
    stored = [entry.stored for entry in entries.values() if entry.stored]
    with cluster.connect(compute, client) as workers:
        outcomes = workers.each(_verify_sample, stored, regions.digest() if regions else "")
        return faults | {
            sample.receipt.sample: failure.message
            for sample, failure in track(outcomes, len(stored), "Verifying")
            if failure
        }


def _verify_sample(sample: Stored, regions: str) -> None:
    found = sum(float(rows.counts.sum()) for rows in sample.row_groups())
    if abs(found - sample.receipt.fragments) > 1e-9 * found:
        raise InputError(
            f"{sample.path} holds {found:g} fragments, and its receipt says {sample.receipt.fragments:g}."
        )
    if sample.receipt.inputs["regions"] != regions:
        raise InputError("it was read over other regions than the store now has. Ingest it again.")


def clean(store: Store, older_than: float) -> list[str]:
    """Delete what killed runs left behind. A newer temporary file may belong to a live run."""
    stale = []
    for path in store.leftovers():
        with contextlib.suppress(FileNotFoundError):  # a live run has just finished with it
            if time.time() - files.modified(path) >= older_than:
                files.remove(path)
                stale.append(path)
    return stale


def remove(store: Store, samples: Sequence[str]) -> None:
    known = store.entries()
    for sample in samples:
        if sample not in known:
            raise unknown_name("sample", sample, known)
    for sample in samples:
        store.remove(sample)
