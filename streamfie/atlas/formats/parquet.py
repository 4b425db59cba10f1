"""streamfie's own atlas: one Parquet file, with a row for each marker or CpG of each of its parts."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfie.atlas import Atlas, Classes, Counts, Donors, Epistates, States
from streamfie.core.regions import Regions
from streamfie.errors import InputError
from streamfie.io import files
from streamfie.io.outputs import Outputs, fingerprint
from streamfie.io.region_tables import regions_from_arrow, regions_to_arrow

FORMAT_VERSION = 2
METADATA_KEY = b"streamfie.atlas"
MAGIC = b"PAR1"

SCHEMA = pa.schema(
    [
        (
            "part",
            pa.string(),
        ),  # markers, counts, epistates, classes or states; the other parts' columns are null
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


@dataclass(frozen=True)
class _AtlasFile(Outputs):
    """An atlas vouches for itself: it holds a fingerprint of its content."""

    name: str

    def fingerprints(self) -> Mapping[str, str]:
        path = files.join(self.folder, self.name)
        try:
            about, atlas = _read(path)
        except InputError:
            return {}
        is_unchanged = about.get("fingerprint") in (None, atlas.digest())  # format 1 has none
        return {self.name: fingerprint(path)} if is_unchanged else {}


def require_room(path: files.PathLike, inputs: Collection[files.PathLike | None]) -> None:
    """Refuse to write an atlas over an input, or over anything but an atlas."""
    folder, name = files.split(files.absolute(path))
    _AtlasFile(folder, inputs, name).require_free([name])


def write_atlas(atlas: Atlas, path: files.PathLike) -> None:
    """Save an atlas as one Parquet file. It replaces only another atlas."""
    require_room(path, ())
    parts = [_part("markers", atlas.markers, {})]
    if counts := atlas.counts:
        parts.append(
            _part(
                "counts",
                counts.loci,
                {"methylated": _lists(counts.methylated), "depth": _lists(counts.depth)},
            )
        )
    if states := atlas.epistates:
        by_cpg = {"theta_high": states.high, "theta_low": states.low, "sites": states.sites}
        columns = {name: _lists(values, states.offsets) for name, values in by_cpg.items()}
        parts.append(_part("epistates", states.markers, columns | {"lambda": _lists(states.lambdas)}))
    if classes := atlas.classes:
        columns = {"fraction": _lists(classes.fractions), "depth": _lists(classes.depth)}
        parts.append(
            _part(
                "classes",
                classes.markers,
                columns | {"is_m_class": classes.is_m_class, "target": classes.targets.tolist()},
            )
        )
    if atlas.states:
        by_marker = atlas.states.fragments.reshape(len(atlas.states.markers), -1)
        parts.append(_part("states", atlas.states.markers, {"fragments": _lists(by_marker)}))
    about: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "cell_types": atlas.cell_types,
        "coordinates": atlas.coordinates,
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


def _assemble(about: dict[str, Any], tables: list[pa.Table]) -> Atlas:
    parts = {table["part"][0].as_py(): table for table in tables if len(table)}
    counts = states = classes = None
    if table := parts.get("counts"):
        counts = Counts(regions_from_arrow(table), _matrix(table, "methylated"), _matrix(table, "depth"))
    if table := parts.get("epistates"):
        offsets = table["theta_high"].combine_chunks().offsets.to_numpy().copy()
        sites = None if table["sites"].null_count else _flat(table, "sites")
        states = Epistates(
            regions_from_arrow(table),
            _matrix(table, "lambda"),
            offsets,
            _flat(table, "theta_high"),
            _flat(table, "theta_low"),
            sites,
        )
    if table := parts.get("classes"):
        is_m_class, targets = (np.array(table[name].to_pylist()) for name in ("is_m_class", "target"))
        depth = None if table["depth"].null_count else _matrix(table, "depth")
        classes = Classes(
            regions_from_arrow(table),
            _matrix(table, "fraction"),
            is_m_class,
            targets,
            about["min_cpgs"],
            depth,
        )
    in_states = donors = None
    if table := parts.get("states"):
        fragments = _flat(table, "fragments").reshape(len(table), len(about["cell_types"]), -1)
        in_states = States(regions_from_arrow(table), fragments)
    if about.get("donors"):
        donors = Donors(**{kind: np.array(leaks, float) for kind, leaks in about["donors"].items()})
    markers = regions_from_arrow(parts["markers"])
    return Atlas(
        tuple(about["cell_types"]),
        markers,
        counts,
        states,
        classes,
        about["coordinates"],
        about["provenance"],
        in_states,
        donors,
    )
