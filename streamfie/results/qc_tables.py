"""The samples' QC as three tables."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from streamfie.core.qc import FILTERS, LENGTH_STEP, Qc
from streamfie.io import tsv
from streamfie.quality.qc import filters, lengths, m_bias, sex
from streamfie.quality.qc.conversion import Conversion
from streamfie.results.frames import Row, Schema, frame_of, parse_rows

if TYPE_CHECKING:
    import polars as pl

SAMPLES = "qc.tsv"
M_BIAS = "m_bias.tsv"
LENGTHS = "fragment_lengths.tsv"
_FILTER_COLUMNS = {reason: "dropped_" + re.sub(r"\W+", "_", reason.lower()) for reason in FILTERS}
SCHEMAS: dict[str, Schema] = {
    SAMPLES: {
        "sample": str,
        "dropped_share": float,
        "conversion_failure": float,
        "fragment_length": int,
        "long_fragment_share": float,
        "sex": str,
        "suggested_trim": str,
        "masked_cpgs": int,
        "low_quality_calls": float,
        **dict.fromkeys(_FILTER_COLUMNS.values(), float),
    },
    M_BIAS: {
        "sample": str,
        "mate": int,
        "position": int,
        "calls": int,
        "methylation": float,
    },
    LENGTHS: {"sample": str, "length": int, "share": float},
}


@dataclass(frozen=True)
class QcTables:
    rows: Mapping[str, list[Row]]  # by file name

    @staticmethod
    def of(measured: Mapping[str, Qc]) -> "QcTables":
        def table(rows_of: Callable[[Qc], Iterator[Row]]) -> list[Row]:
            return [(name, *map(tsv.as_written, row)) for name, qc in measured.items() for row in rows_of(qc)]

        return QcTables({SAMPLES: table(_summary), M_BIAS: table(_m_bias), LENGTHS: table(_lengths)})

    @staticmethod
    def parse(contents: Mapping[str, bytes]) -> "QcTables":
        """A file that is absent gives a table with no rows."""
        return QcTables(
            {
                name: parse_rows(contents[name], schema) if name in contents else []
                for name, schema in SCHEMAS.items()
            }
        )

    def frame(self, name: str) -> "pl.DataFrame":
        return frame_of(self.rows[name], SCHEMAS[name])

    def records(self, name: str) -> list[dict[str, Any]]:
        return [dict(zip(SCHEMAS[name], row, strict=True)) for row in self.rows[name]]

    def files(self) -> dict[str, bytes]:
        """Those that have rows."""
        return {name: tsv.to_tsv(list(SCHEMAS[name]), rows) for name, rows in self.rows.items() if rows}


def _summary(qc: Qc) -> Iterator[tuple[object, ...]]:
    conversion = Conversion.of(qc)
    yield (
        filters.dropped_share(qc),
        conversion and conversion.failure,
        qc.median_length,
        lengths.long_share(qc),
        sex.sex_of(qc),
        m_bias.suggested_trim(qc),
        qc.masked_cpgs,
        qc.low_quality_calls / qc.calls if qc.calls else None,
        *(qc.filtered.get(reason, 0) / qc.records if qc.records else None for reason in FILTERS),
    )


def _m_bias(qc: Qc) -> Iterator[tuple[object, ...]]:
    """Positions count from 1 at the 5' end, and from -1 at the 3' end. The middle of a longer read is left out."""
    for mate, ends in enumerate(qc.m_bias, 1):
        five, three = (by_distance[:-1] for by_distance in ends)
        positions = [*range(1, len(five) + 1), *range(-len(three), 0)]
        for position, (calls, methylated, *_) in zip(positions, five + three[::-1], strict=True):
            if calls:
                yield mate, position, int(calls), round(methylated / calls, 4)


def _lengths(qc: Qc) -> Iterator[tuple[object, ...]]:
    return ((number * LENGTH_STEP, share) for number, share in enumerate(qc.length_shares) if share)
