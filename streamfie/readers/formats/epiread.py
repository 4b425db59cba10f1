"""BISCUIT's old epireads: merged (a line per fragment) or raw (a line per mate), with or without -A."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from streamfie.core.fragments import Fragments
from streamfie.core.ragged import pack
from streamfie.kernels import epiread, select
from streamfie.readers import cpgs
from streamfie.readers.formats.parsing import Parser, column
from streamfie.readers.scan import Records, Scan
from streamfie.readers.source import Format, Head, LookBackTooShort, Source

_POSITIONS = re.compile(rb"[\d,]+|\.")
_PATTERN = re.compile(rb"[CcTtNn.-]+")
MOST_OFF_LIST = 0.02


def _site_column(is_merged: bool) -> int:
    return 6 if is_merged else 4


def _recognises(head: Head, is_merged: bool, is_listed: bool) -> bool:
    sites = _site_column(is_merged)

    def is_row(row: list[bytes]) -> object:
        return (
            len(row) > sites + 1
            and (row[2].isdigit() if is_merged else row[2] in (b"1", b"2"))
            and row[sites - 1] in (b"+", b"-", b".")
            and _POSITIONS.fullmatch(row[sites])
            and _PATTERN.fullmatch(row[sites + 1])
        )

    rows = [row for row in head.rows if is_row(row) and row[sites] != b"."]
    lists_sites = any(b"," in row[sites] for row in rows) or all(len(row[sites + 1]) == 1 for row in rows)
    return head.mostly(is_row) and lists_sites == is_listed


def _read(source: Source, is_merged: bool, is_listed: bool) -> Iterator[Fragments]:
    keys = np.empty(0, np.int64)
    if not is_listed:
        keys = cpgs.required(source, "its rows give only their first CpG", flank=source.look_back).keys
    layout = select.Extent(select.INTERVAL, 1, 2) if is_merged else select.Extent(select.SITES, 4, 4)
    parser = Parser(
        epiread.parse_epireads, column(3 if is_merged else 1), epiread.FAULTS, epiread.DROP_REASONS
    )
    first_sites = []
    off_list = 0
    scan = Scan(source, source.regions, layout)
    if is_merged:
        scan.limiting_spans()
    for records in scan.records():
        fragments, drop_reasons = parser.parse(source, records, is_merged, is_listed, keys)
        for row in np.flatnonzero(drop_reasons == epiread.OFF_LIST).tolist():
            if is_merged and (span := _span(records, row)) > source.look_back:
                raise LookBackTooShort(span)
            site = int(records.record(row).split(b"\t")[_site_column(is_merged)])
            first_sites.append((int(records.rows[row, 2]), site))
            off_list += 1
        yield fragments
    scan.count_chromosomes()
    if off_list > MOST_OFF_LIST * (source.account.kept + source.account.dropped["no call in a region"]):
        contig, site = np.array(first_sites).T
        shift = cpgs.shift_hint(pack(contig, site), keys)
        raise cpgs.mismatch(source, f"{off_list:,} rows do not begin on a listed CpG{shift}")


def _span(records: Records, row: int) -> int:
    _, start, end, _ = records.record(row).split(b"\t", 3)
    return int(end) - int(start) + 2


def _format(name: str, is_merged: bool, is_listed: bool) -> Format:
    kind: dict[str, Any] = {"is_merged": is_merged, "is_listed": is_listed}
    return Format(name, partial(_recognises, **kind), partial(_read, **kind), (".epiread", ".epireads"))


FORMATS = (
    _format("old_epiread_A", is_merged=True, is_listed=True),
    _format("old_epiread", is_merged=True, is_listed=False),
    _format("raw_epiread_A", is_merged=False, is_listed=True),
    _format("raw_epiread", is_merged=False, is_listed=False),
)
