"""BISCUIT's epiBED, versions 1 and 2."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.ragged import find, pack
from streamfie.kernels import epibed, select
from streamfie.readers import cpgs
from streamfie.readers.formats.parsing import Parser, column
from streamfie.readers.scan import Records, Scan
from streamfie.readers.source import Format, Head, Source

_RUNS = re.compile(rb"(?:[A-Za-z]\d*)+")
ROWS_CHECKED = 2000
PARSER = Parser(epibed.parse_epibed, column(3), epibed.FAULTS, epibed.DROP_REASONS)


def _recognises(head: Head, is_v2: bool) -> bool:
    return head.mostly(
        lambda row: (
            len(row) in ((9,) if is_v2 else (7, 8))
            and row[5] in (b"+", b"-")
            and row[4].isdigit()
            and _RUNS.fullmatch(row[6])
        )
    )


def _read(source: Source, is_v2: bool) -> Iterator[Fragments]:
    scan = Scan(source, source.regions, select.Extent(select.INTERVAL, 1, 2)).limiting_spans()
    is_unstranded = False
    for records in scan.records():
        fragments, _ = PARSER.parse(source, records, is_v2)
        is_unstranded = is_unstranded or _has_calls_on_g(source, records, fragments)
        if is_unstranded:
            listed = cpgs.required(source, "its calls lie on both bases of a CpG")
            fragments.sites[find(listed.keys, _keys(fragments) - 1) >= 0] -= 1
        yield fragments
    scan.count_chromosomes()


def _keys(fragments: Fragments) -> np.ndarray:
    return pack(fragments.per_call(fragments.groups), fragments.sites)


def _has_calls_on_g(source: Source, records: Records, fragments: Fragments) -> bool:
    """`biscuit epiread -M` marks every read +, and leaves the calls of reverse ones on the G."""
    if b"\t-\t" in records.data[: records.rows[:ROWS_CHECKED][-1, 1]].tobytes():
        return False
    keys = np.unique(_keys(fragments.rows(0, min(len(fragments), ROWS_CHECKED))))
    if listed := cpgs.given(source):
        # With all of its calls on the G, the file may as well count from 1.
        on_c = np.count_nonzero(find(listed.keys, keys) >= 0)
        on_g = np.count_nonzero(find(listed.keys, keys - 1) >= 0)
        return bool(not listed.are_indices and on_c > 0 and on_g > cpgs.MOST_ADJACENT * on_c)
    return cpgs.are_adjacent(keys)


FORMATS = tuple(
    Format(name, partial(_recognises, is_v2=is_v2), partial(_read, is_v2=is_v2), (".epibed",))
    for name, is_v2 in (("epibed", True), ("epibed_v1", False))
)
