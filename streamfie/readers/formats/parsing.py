"""Run a format's parsing kernel over selected records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.kernels.parsing import Batch
from streamfie.readers.scan import Records
from streamfie.readers.source import Source

MAX_FIELDS = 16


@dataclass(frozen=True)
class Parser:
    kernel: Callable[..., tuple[int, int]]  # as `kernels.parsing` describes
    name_of: Callable[[bytes], bytes]  # takes a read's name from its record
    # The texts for the kernel's numbers. Number 0 of each means that all is well.
    faults: Sequence[str]
    drop_reasons: Sequence[str] = ("",)

    def parse(self, source: Source, records: Records, *settings: object) -> tuple[Fragments, np.ndarray]:
        """The records that the kernel keeps, and every record's drop reason. The kernel gets the `settings` too."""
        out = Fragments.blank(len(records), 2 * len(records.data))
        out.counts[:] = 1
        reasons = np.zeros(len(records), np.uint8)
        batch = Batch(records.data, records.rows, np.empty(MAX_FIELDS, np.int64), reasons)
        fault, row = self.kernel(batch, out.arrays, *settings)
        if fault:
            raise records.error(row, self.faults[fault])
        out = replace(out, groups=records.rows[:, 2].astype(np.int32)).rows(0, len(records))
        dropped = np.bincount(reasons, minlength=len(self.drop_reasons)).tolist()
        source.account.dropped.update(dict(zip(self.drop_reasons[1:], dropped[1:], strict=True)))
        if names := source.names:
            name_of = self.name_of if names.column is None else column(names.column)
            out.mates[:] = [
                names.key(name_of(records.record(i)), key) for i, key in enumerate(out.mates.tolist())
            ]
        if reasons.any():  # a dropped row has no calls
            kept = reasons == 0
            offsets = out.offsets[np.append(True, kept)]
            out = Fragments(
                out.groups[kept], offsets, out.sites, out.calls, out.counts[kept], out.mates[kept]
            )
        return out, reasons


def column(number: int) -> Callable[[bytes], bytes]:
    """Takes a read's name from a line."""
    return lambda line: (line.split(b"\t")[number:] or [b"."])[0]
