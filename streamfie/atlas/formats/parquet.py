"""streamfie's own atlas: one Parquet file, with a row for each marker or CpG of each of its parts."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfie.atlas import Atlas, Classes, Counts, Donors, Epistates, States
from streamfie.atlas.parts.counts import Growing, are_windows
from streamfie.core.regions import Regions
from streamfie.errors import InputError
from streamfie.io import files
from streamfie.io.outputs import require_free_file
from streamfie.io.region_tables import regions_from_arrow, regions_to_arrow

FORMAT_VERSION = 2
METADATA_KEY = b"streamfie.atlas"
MAGIC = b"PAR1"
LARGE = ("methylated", "depth", "fragments")
ROWS_AT_ONCE = 8192

SCHEMA = pa.schema(
    [
        # markers, counts, epistates, classes or states; the other parts' columns are null
        ("part", pa.string()),
        ("contig", pa.string()),
        *((name, pa.int64()) for name in ("start", "end", "start_cpg", "end_cpg")),
        # A value for each cell type:
        *((name, pa.large_list(pa.float64())) for name in ("methylated", "depth", "lambda", "fraction")),
        # A value for each CpG of the marker:
        *((name, pa.large_list(pa.float64())) for name in ("theta_high", "theta_low")),
        ("sites", pa.large_list(pa.int64())),
        ("is_m_class", pa.bool_()),
        ("target", pa.string()),
        # A value for each cell type and, within that, each fragment state:
        ("fragments", pa.large_list(pa.float64())),
    ]
)


def _lists(values: np.ndarray | None, offsets: np.ndarray | None = None) -> pa.Array | None:
    if values is None:
        return None
    offsets = np.arange(len(values) + 1) * values.shape[1] if offsets is None else offsets
    return pa.LargeListArray.from_arrays(offsets, values.reshape(-1))


def _part(name: str, regions: Regions, columns: dict[str, Any]) -> pa.Table:
    given = {"part": pa.repeat(name, len(regions)), **regions_to_arrow(regions), **columns}
    nulls = {field.name: pa.nulls(len(regions), field.type) for field in SCHEMA}
    return pa.table(nulls | {name: values for name, values in given.items() if values is not None}, SCHEMA)


def _nullable(values: np.ndarray) -> list[Any]:
    """JSON has no NaN."""
    return np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]


def _is_as_written(path: str) -> bool:
    about, atlas = _read(path)
    return about.get("fingerprint") in (None, atlas.digest())  # format 1 has none


def require_room(path: files.PathLike, inputs: Collection[files.PathLike | None]) -> None:
    """Refuse to write an atlas over an input, or over anything but an atlas."""
    require_free_file(path, inputs, _is_as_written)


def _tables_of(atlas: Atlas) -> Iterator[pa.Table]:
    yield _part("markers", atlas.markers, {})
    if counts := atlas.counts:
        columns = {"methylated": _lists(counts.methylated), "depth": _lists(counts.depth)}
        yield _part(counts.name, counts.loci, columns)
    if epistates := atlas.epistates:
        columns = {
            "lambda": _lists(epistates.lambdas),
            "theta_high": _lists(epistates.high, epistates.offsets),
            "theta_low": _lists(epistates.low, epistates.offsets),
            "sites": _lists(epistates.sites, epistates.offsets),
        }
        yield _part(epistates.name, epistates.markers, columns)
    if classes := atlas.classes:
        columns = {
            "fraction": _lists(classes.fractions),
            "depth": _lists(classes.depth),
            "is_m_class": classes.is_m_class,
            "target": classes.targets.tolist(),
        }
        yield _part(classes.name, classes.markers, columns)
    if states := atlas.states:
        by_marker = states.fragments.reshape(len(states.markers), -1)
        yield _part(states.name, states.markers, {"fragments": _lists(by_marker)})


def write_atlas(atlas: Atlas, path: files.PathLike) -> None:
    """Save an atlas as one Parquet file. It replaces only another atlas."""
    require_room(path, ())
    parts = list(_tables_of(atlas))
    about: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "cell_types": atlas.cell_types,
        "coordinates": atlas.coordinates,
        "is_summed": atlas.counts and atlas.counts.is_summed,
        "min_cpgs": atlas.classes and atlas.classes.min_cpgs,
        "provenance": atlas.provenance,
        "donors": atlas.donors and {kind: _nullable(leaks) for kind, leaks in vars(atlas.donors).items()},
    }
    about["fingerprint"] = _assemble(
        about, (part.to_batches(ROWS_AT_ONCE) for part in parts if len(part))
    ).digest()
    schema = SCHEMA.with_metadata({METADATA_KEY: json.dumps(about)})
    with (
        files.replacing(files.absolute(path)) as partial,
        pq.ParquetWriter(partial, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        for part in parts:
            writer.write_table(part, row_group_size=len(part))


def read(path: str) -> Atlas:
    return _read(path)[1]


def read_markers(path: str) -> Regions:
    """Without the cost of the rest."""
    return _read(path, n_parts=1)[1].markers


def _read(path: str, n_parts: int | None = None) -> tuple[dict[str, Any], Atlas]:
    try:
        file = pq.ParquetFile(pa.BufferReader(files.read_bytes(path)), page_checksum_verification=True)
        if METADATA_KEY not in (file.metadata.metadata or {}):
            raise InputError(
                f"{path} is not a streamfie atlas, but another Parquet file, such as a baseline."
            )
        about = json.loads(file.metadata.metadata[METADATA_KEY])
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has atlas format {about['format_version']}, from a later release. Upgrade streamfie."
            )
        filled = [number for number in range(file.num_row_groups) if file.metadata.row_group(number).num_rows]
        return about, _assemble(
            about, (file.iter_batches(ROWS_AT_ONCE, [number]) for number in filled[:n_parts])
        )
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is not a streamfie atlas, or is damaged ({error!r}). Copy or build it again."
        ) from error


@dataclass(frozen=True)
class _Rows:
    """One part's. The large tables are taken out as they are read, so that they are never held twice."""

    table: pa.Table
    large: dict[str, np.ndarray]

    @staticmethod
    def of(batches: Iterable[pa.RecordBatch]) -> "_Rows":
        rest = []
        large: dict[str, Growing] = {}
        for batch in batches:
            for name in LARGE:
                if name in batch.schema.names and not batch[name].null_count:
                    values = _values(batch[name]).reshape(len(batch), -1)
                    large.setdefault(name, Growing(values.shape[1])).add(values)
            rest.append(batch.select([name for name in batch.schema.names if name not in LARGE]))
        return _Rows(pa.Table.from_batches(rest), {name: own.values for name, own in large.items()})

    @property
    def regions(self) -> Regions:
        return regions_from_arrow(self.table)

    def flat(self, name: str) -> np.ndarray:
        return np.concatenate(list(map(_values, self.table[name].chunks)))

    def matrix(self, name: str) -> np.ndarray:
        return self.flat(name).reshape(len(self.table), -1)


def _values(lists: pa.LargeListArray) -> np.ndarray:
    return lists.values.to_numpy()[lists.offsets[0].as_py() : lists.offsets[-1].as_py()]


def _counts(rows: _Rows, about: dict[str, Any]) -> Counts:
    loci = rows.regions
    is_summed = about["is_summed"] if "is_summed" in about else are_windows(loci)  # format 1 does not say
    return Counts(loci, rows.large["methylated"], rows.large["depth"], is_summed)


def _epistates(rows: _Rows, about: dict[str, Any]) -> Epistates:
    return Epistates(
        markers=rows.regions,
        lambdas=rows.matrix("lambda"),
        offsets=rows.table["theta_high"].combine_chunks().offsets.to_numpy().copy(),
        high=rows.flat("theta_high"),
        low=rows.flat("theta_low"),
        sites=None if rows.table["sites"].null_count else rows.flat("sites"),
    )


def _classes(rows: _Rows, about: dict[str, Any]) -> Classes:
    return Classes(
        markers=rows.regions,
        fractions=rows.matrix("fraction"),
        is_m_class=np.array(rows.table["is_m_class"].to_pylist()),
        targets=np.array(rows.table["target"].to_pylist()),
        min_cpgs=about["min_cpgs"],
        depth=rows.large["depth"].astype(np.float64) if "depth" in rows.large else None,
    )


def _states(rows: _Rows, about: dict[str, Any]) -> States:
    return States(
        rows.regions, rows.large["fragments"].reshape(len(rows.table), len(about["cell_types"]), -1)
    )


_READERS = {Counts.name: _counts, Epistates.name: _epistates, Classes.name: _classes, States.name: _states}


def _assemble(about: dict[str, Any], groups: Iterable[Iterable[pa.RecordBatch]]) -> Atlas:
    by_name = {rows.table["part"][0].as_py(): rows for rows in map(_Rows.of, groups)}
    markers = by_name.pop("markers").regions
    parts: dict[str, Any] = {name: _READERS[name](rows, about) for name, rows in by_name.items()}
    if about.get("donors"):
        parts["donors"] = Donors(**{kind: np.array(leaks, float) for kind, leaks in about["donors"].items()})
    return Atlas(
        tuple(about["cell_types"]),
        markers,
        coordinates=about["coordinates"],
        provenance=about["provenance"],
        **parts,
    )
