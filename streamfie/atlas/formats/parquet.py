"""streamfie's own atlas: one Parquet file, with a row for each marker or CpG of each of its parts."""

import json
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfie.atlas import Atlas, Classes, Counts, Donors, Epistates, States
from streamfie.atlas.parts.counts import are_windows
from streamfie.core.regions import Regions
from streamfie.errors import InputError
from streamfie.io import files
from streamfie.io.outputs import require_free_file
from streamfie.io.region_tables import regions_from_arrow, regions_to_arrow

FORMAT_VERSION = 2
METADATA_KEY = b"streamfie.atlas"
MAGIC = b"PAR1"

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
    about["fingerprint"] = _assemble(about, parts).digest()
    schema = SCHEMA.with_metadata({METADATA_KEY: json.dumps(about)})
    with (
        files.replacing(files.absolute(path)) as partial,
        pq.ParquetWriter(partial, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        for part in parts:
            writer.write_table(part, row_group_size=len(part))


def read(path: str) -> Atlas:
    return _read(path)[1]


def _read(path: str) -> tuple[dict[str, Any], Atlas]:
    try:
        file = pq.ParquetFile(pa.BufferReader(files.read_bytes(path)), page_checksum_verification=True)
        about = json.loads((file.metadata.metadata or {})[METADATA_KEY])
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has atlas format {about['format_version']}, from a later release. Upgrade streamfie."
            )
        return about, _assemble(about, list(map(file.read_row_group, range(file.num_row_groups))))
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is not a streamfie atlas, or is damaged ({error!r}). Copy or build it again."
        ) from error


def _flat(table: pa.Table, name: str) -> np.ndarray:
    return table[name].combine_chunks().values.to_numpy().copy()


def _matrix(table: pa.Table, name: str) -> np.ndarray:
    return _flat(table, name).reshape(len(table), -1)


def _counts(table: pa.Table, about: dict[str, Any]) -> Counts:
    loci = regions_from_arrow(table)
    is_summed = about["is_summed"] if "is_summed" in about else are_windows(loci)  # format 1 does not say
    return Counts(loci, _matrix(table, "methylated"), _matrix(table, "depth"), is_summed)


def _epistates(table: pa.Table, about: dict[str, Any]) -> Epistates:
    return Epistates(
        markers=regions_from_arrow(table),
        lambdas=_matrix(table, "lambda"),
        offsets=table["theta_high"].combine_chunks().offsets.to_numpy().copy(),
        high=_flat(table, "theta_high"),
        low=_flat(table, "theta_low"),
        sites=None if table["sites"].null_count else _flat(table, "sites"),
    )


def _classes(table: pa.Table, about: dict[str, Any]) -> Classes:
    return Classes(
        markers=regions_from_arrow(table),
        fractions=_matrix(table, "fraction"),
        is_m_class=np.array(table["is_m_class"].to_pylist()),
        targets=np.array(table["target"].to_pylist()),
        min_cpgs=about["min_cpgs"],
        depth=None if table["depth"].null_count else _matrix(table, "depth"),
    )


def _states(table: pa.Table, about: dict[str, Any]) -> States:
    fragments = _flat(table, "fragments").reshape(len(table), len(about["cell_types"]), -1)
    return States(regions_from_arrow(table), fragments)


_READERS = {Counts.name: _counts, Epistates.name: _epistates, Classes.name: _classes, States.name: _states}


def _assemble(about: dict[str, Any], tables: list[pa.Table]) -> Atlas:
    by_name = {table["part"][0].as_py(): table for table in tables if len(table)}
    markers = regions_from_arrow(by_name.pop("markers"))
    parts: dict[str, Any] = {name: _READERS[name](table, about) for name, table in by_name.items()}
    if about.get("donors"):
        parts["donors"] = Donors(**{kind: np.array(leaks, float) for kind, leaks in about["donors"].items()})
    return Atlas(
        tuple(about["cell_types"]),
        markers,
        coordinates=about["coordinates"],
        provenance=about["provenance"],
        **parts,
    )
