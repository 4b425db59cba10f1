"""The samples' QC as three tables."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from streamfie.core.qc import FILTERS, LENGTH_STEP, Qc
from streamfie.io import tsv
from streamfie.quality.qc import filters, lengths, m_bias, sex
from streamfie.quality.qc.conversion import Conversion

_FILTER_COLUMNS = {reason: "dropped_" + re.sub(r"\W+", "_", reason.lower()) for reason in FILTERS}
SCHEMAS: dict[str, dict[str, type[pl.DataType]]] = {
    "qc.tsv": {
        "sample": pl.String,
        "dropped_share": pl.Float64,
        "conversion_failure": pl.Float64,
        "fragment_length": pl.Int64,
        "long_fragment_share": pl.Float64,
        "sex": pl.String,
        "suggested_trim": pl.String,
        "masked_cpgs": pl.Int64,
        "low_quality_calls": pl.Float64,
        **dict.fromkeys(_FILTER_COLUMNS.values(), pl.Float64),
    },
    "m_bias.tsv": {
        "sample": pl.String,
        "mate": pl.Int64,
        "position": pl.Int64,
        "calls": pl.Int64,
        "methylation": pl.Float64,
    },
    "fragment_lengths.tsv": {"sample": pl.String, "length": pl.Int64, "share": pl.Float64},
}


@dataclass(frozen=True)
class QcTables:
    samples: pl.DataFrame
    m_bias: pl.DataFrame
    lengths: pl.DataFrame

    @staticmethod
    def of(measured: Mapping[str, Qc]) -> "QcTables":
        tables = []
        for rows_of, schema in zip((_summary, _m_bias, _lengths), SCHEMAS.values(), strict=True):
            rows = [(name, *map(tsv.as_written, row)) for name, qc in measured.items() for row in rows_of(qc)]
            tables.append(pl.DataFrame(rows, schema, orient="row"))
        return QcTables(*tables)

    @staticmethod
    def parse(contents: Mapping[str, bytes]) -> "QcTables":
        """A file that is absent gives a table with no rows."""
        return QcTables(
            *(
                pl.read_csv(contents[name], separator="\t", schema=schema)
                if name in contents
                else pl.DataFrame([], schema)
                for name, schema in SCHEMAS.items()
            )
        )

    def files(self) -> dict[str, bytes]:
        """Those that have rows."""
        tables = zip(SCHEMAS, (self.samples, self.m_bias, self.lengths), strict=True)
        return {name: tsv.frame_to_tsv(table) for name, table in tables if len(table)}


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
