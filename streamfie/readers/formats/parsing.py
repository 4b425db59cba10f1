"""Run a format's parsing kernel over selected records."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.kernels.parsing import Batch
from streamfie.readers.scan import Records
from streamfie.readers.source import Source

MAX_FIELDS = 16


def parse(
    source: Source,
    records: Records,
    kernel: Callable[..., tuple[int, int]],
    settings: tuple[object, ...],
    faults: Sequence[str],
    drop_reasons: Sequence[str],
    name_of: Callable[[bytes], bytes],
) -> tuple[Fragments, np.ndarray]:
    """The records that the kernel keeps, and why each other was dropped. Fault 0 and reason 0 mean that all is well."""
    out = Fragments.blank(len(records), 2 * len(records.data))
    out.counts[:] = 1
    batch = Batch(
        records.data, records.rows, np.empty(MAX_FIELDS, np.int64), np.zeros(len(records), np.uint8)
    )
    fault, row = kernel(batch, out.arrays, *settings)
    if fault:
        raise records.error(row, faults[fault])
    out = replace(out, groups=records.rows[:, 2].astype(np.int32)).rows(0, len(records))
    dropped = np.bincount(batch.drop_reasons, minlength=len(drop_reasons)).tolist()
    for reason, count in zip(drop_reasons[1:], dropped[1:], strict=True):
        source.account.dropped[reason] += count
    if source.names is not None:
        name_of = name_of if source.names.column is None else column(source.names.column)
        out.mates[:] = [
            source.names.key(name_of(records.record(i)), key) for i, key in enumerate(out.mates.tolist())
        ]
    if batch.drop_reasons.any():  # a dropped row has no calls
        kept = batch.drop_reasons == 0
        offsets = out.offsets[np.append(True, kept)]
        out = Fragments(out.groups[kept], offsets, out.sites, out.calls, out.counts[kept], out.mates[kept])
    return out, batch.drop_reasons


def column(number: int) -> Callable[[bytes], bytes]:
    """Takes a read's name from a line."""
    return lambda line: (line.split(b"\t")[number:] or [b"."])[0]
