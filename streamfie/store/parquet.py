"""One sample's Parquet file."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence

import deflate
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfie.core import hashing
from streamfie.core.fragments import Fragments
from streamfie.errors import InputError
from streamfie.io import files
from streamfie.store.schema import FRAGMENTS, RECEIPT_KEY, Receipt

# Row groups are the unit of all sums, so they depend on the data alone. One's likelihoods fit in cache.
ROW_GROUP_ROWS = 1 << 14
_DTYPES = {pa.int32(): np.int32, pa.int64(): np.int64, pa.float64(): np.float64}


def to_arrow(values: np.ndarray) -> pa.Array:
    """Wrap a numeric array. `pa.array` would import pandas where it is installed."""
    values = np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def _table(sample: str, rows: Fragments) -> pa.Table:
    offsets = pa.py_buffer(rows.offsets.astype(np.int32))
    sites = pa.Array.from_buffers(
        FRAGMENTS.field("sites").type, len(rows), [None, offsets], children=[to_arrow(rows.sites)]
    )
    pattern = pa.Array.from_buffers(pa.string(), len(rows), [None, offsets, pa.py_buffer(rows.calls)])
    columns = [pa.repeat(sample, len(rows)), to_arrow(rows.groups), sites, pattern, to_arrow(rows.counts)]
    return pa.Table.from_arrays(columns, schema=FRAGMENTS)


def cut_row_groups(batches: Iterable[Fragments]) -> Iterator[Fragments]:
    """Cut at the first region boundary after each ROW_GROUP_ROWS rows, however the batches were cut."""
    held = Fragments.concat([])
    for batch in batches:
        held = Fragments.concat([held, batch]) if len(held) else batch
        first = 0
        while len(held) - first >= ROW_GROUP_ROWS:
            stop = int(np.searchsorted(held.groups, held.groups[first + ROW_GROUP_ROWS - 1], side="right"))
            yield held.rows(first, stop)
            first = stop
        held = held.rows(first, len(held))
    if len(held):
        yield held


def describe_row_group(rows: Fragments) -> list[int]:
    return [int(rows.groups[0]), int(rows.groups[-1]) + 1, len(rows), len(rows.sites)]


def write_sample(
    path: str, sample: str, batches: Iterable[Fragments], receipt: Callable[..., Receipt]
) -> Receipt:
    """Write collapsed batches. `receipt` is called with the totals, and may raise to leave the old file be."""
    row_groups = []
    checksums = []
    fragments = 0.0
    covered = 0
    with (
        files.replacing(path) as partial,
        pq.ParquetWriter(
            partial,
            FRAGMENTS,
            compression="lz4",
            use_dictionary=["sample"],
            write_statistics=["region"],
            write_page_checksum=True,
            store_schema=False,
            write_batch_size=ROW_GROUP_ROWS,
        ) as writer,
    ):
        for rows in cut_row_groups(batches):
            writer.write_table(_table(sample, rows), row_group_size=len(rows))
            row_groups.append(describe_row_group(rows))
            checksums += [deflate.crc32(np.ascontiguousarray(array)) for array in rows.arrays[:5]]
            fragments += float(rows.counts.sum())
            covered += int(np.count_nonzero(np.diff(rows.groups[rows.counts > 0], prepend=-1)))
        written = receipt(
            fragments=fragments,
            regions_covered=covered,
            row_groups=row_groups,
            rows=hashing.digest(row_groups, checksums),
        )
        writer.add_key_value_metadata({RECEIPT_KEY: json.dumps(written, default=vars)})
    return written


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[pq.ParquetFile, Receipt]]:
    with files.open_input(path) as file:
        try:
            parquet = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=files.is_remote(path))
            yield parquet, Receipt.from_json((parquet.metadata.metadata or {})[RECEIPT_KEY])
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}: this stored sample is damaged ({error}). "
                "Remove it with `streamfie store remove`, and ingest it again."
            ) from error


def read_receipt(path: str) -> Receipt:
    with _opened(path) as (_, receipt):
        return receipt


def read_row_groups(path: str, expected: Receipt, row_groups: Sequence[int]) -> Iterator[Fragments]:
    with _opened(path) as (parquet, receipt):
        if (receipt.inputs, receipt.rows) != (expected.inputs, expected.rows):
            raise InputError(f"{path}: the sample was ingested anew during this run. Run it again.")
        for row_group in row_groups:
            table = parquet.read_row_group(row_group, FRAGMENTS.names[1:], use_threads=False)
            region, sites, pattern, count = (column.combine_chunks() for column in table.columns)
            offsets = _values(sites.offsets).astype(np.int64)
            calls = np.frombuffer(pattern.buffers()[2], np.uint8, offsets[-1]).copy()
            yield Fragments(
                _values(region),
                offsets,
                _values(sites.values),
                calls,
                _values(count),
                np.zeros(len(count), np.uint64),
            )


def _values(array: pa.Array) -> np.ndarray:
    # Copied, since kernels would be compiled a second time for read-only arrays.
    return np.frombuffer(array.buffers()[1], _DTYPES[array.type], len(array)).copy()
