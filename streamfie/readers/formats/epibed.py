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
from streamfie.readers.scan import Scan
from streamfie.readers.source import Format, Head, Source

_RUNS = re.compile(rb"(?:[A-Za-z]\d*)+")
LONG_READ_CALLS = 20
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
    is_unstranded = False
    for records in Scan(source, source.regions, select.Extent(select.INTERVAL, 1, 2)).records():
        fragments, _ = PARSER.parse(source, records, is_v2)
        if is_unstranded or (
            len(fragments.sites) > LONG_READ_CALLS * len(fragments) or len(records.data) > 500 * len(records)
        ):
            keys = pack(fragments.per_call(fragments.groups), fragments.sites)
            is_unstranded = is_unstranded or cpgs.are_adjacent(np.unique(keys))
            if is_unstranded:  # `biscuit epiread -M` marks every read +, and puts reverse calls on the G
                listed = cpgs.required(source, "its calls lie on both bases of a CpG")
                fragments.sites[find(listed.keys, keys - 1) >= 0] -= 1
        yield fragments


FORMATS = tuple(
    Format(name, partial(_recognises, is_v2=is_v2), partial(_read, is_v2=is_v2), (".epibed",))
    for name, is_v2 in (("epibed", True), ("epibed_v1", False))
)
