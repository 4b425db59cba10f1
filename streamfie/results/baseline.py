"""A baseline: all that is kept of healthy controls, in one Parquet file that never changes."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfie.core import hashing
from streamfie.errors import InputError
from streamfie.io import files
from streamfie.io.outputs import require_free_file
from streamfie.options import ReadOptions
from streamfie.quality.baseline.background import Background
from streamfie.quality.baseline.contrast import Contrast
from streamfie.store.schema import Receipt

FORMAT_VERSION = 1
# With fewer, the controls' spread is so uncertain that an excess must be over a tenth larger to be found.
ENOUGH_CONTROLS = 20
# These change which calls are kept, and with that a marker's mean.
CALL_FILTERS = ("trim", "min_mapq", "min_base_quality", "keep_duplicates", "mod_threshold")
METADATA_KEY = b"streamfie_baseline"
# One row. The first four have a value for each marker. The others are flattened, control by control.
SCHEMA = pa.schema(
    (name, pa.list_(pa.int64() if name == "regions" else pa.float64()))
    for name in ("regions", "rates", "sampling", "lasting", "shares", "gram", "projections", "dispersion")
)


@dataclass(frozen=True)
class BaselineRecord:
    """In a baseline's footer: what it was made from, and so what it may be used with."""

    version: str
    model: str
    assay: str
    options: dict[str, Any]  # those of the fit that differ from their default, less the groups
    atlas_fingerprint: str
    regions_fingerprint: str
    cell_types: list[str]
    groups: list[str]  # as NAME=A,B; they serve a fit that names none
    controls: dict[str, str]  # a fingerprint of each one's stored rows
    outliers: dict[str, str]  # left out, and how each differs
    failed: dict[str, str]  # left out, and why each could not be fitted
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True, eq=False)
class Baseline:
    record: BaselineRecord
    background: Background = field(repr=False)
    shares: np.ndarray = field(
        repr=False
    )  # (controls, cell types and unexplained), as the model estimates them
    contrasts: list[Contrast] = field(repr=False)  # of each control with the others

    def arrays(self) -> dict[str, np.ndarray]:
        contrasts = {
            name: np.array([vars(own)[name] for own in self.contrasts]) for name in vars(self.contrasts[0])
        }
        every = {**vars(self.background), "shares": self.shares, **contrasts}
        return {name: values.ravel() for name, values in every.items()}

    @cached_property
    def digest(self) -> str:
        return hashing.digest(asdict(self.record), *(values.tobytes() for values in self.arrays().values()))


def assay_of(receipt: Receipt) -> str:
    """All that a store knows of how a sample was measured."""
    assay = f"TAPS {receipt.kind}" if receipt.options.get("taps") else receipt.kind
    usual = ReadOptions()
    filters = [
        f"--{name.replace('_', '-')} {receipt.options[name]}"
        for name in CALL_FILTERS
        if receipt.options.get(name, getattr(usual, name)) != getattr(usual, name)
    ]
    return " with ".join(filter(None, [assay, " ".join(filters)]))


def require_room(path: files.PathLike, inputs: Collection[files.PathLike | None]) -> None:
    """Refuse to write a baseline over an input, or over anything but a baseline."""
    require_free_file(path, inputs, read_baseline)


def write_baseline(baseline: Baseline, path: files.PathLike) -> None:
    require_room(path, ())
    about = json.dumps({"record": asdict(baseline.record), "fingerprint": baseline.digest})
    columns = {name: [values] for name, values in baseline.arrays().items()}
    with files.replacing(files.absolute(path)) as partial:
        pq.write_table(
            pa.table(columns, SCHEMA.with_metadata({METADATA_KEY: about})), partial, compression="zstd"
        )


def read_baseline(path: files.PathLike) -> Baseline:
    """Load a file that `build_baseline` wrote."""
    path = files.absolute(path)
    content = files.read_bytes(path)
    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read()
        about = json.loads((table.schema.metadata or {})[METADATA_KEY])
        if about["record"]["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} is a baseline from a later release. Upgrade streamfie.")
        baseline = _assemble(BaselineRecord(**about["record"]), table)
        if baseline.digest != about["fingerprint"]:
            raise ValueError("it does not match its fingerprint")
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a baseline, or is damaged ({error!r}). Make one with `streamfie baseline`."
        ) from error
    return baseline


def _assemble(record: BaselineRecord, table: pa.Table) -> Baseline:
    regions, rates, sampling, lasting, *by_control = (
        table[name][0].values.to_numpy() for name in SCHEMA.names
    )
    shares, grams, projections, dispersions = (
        values.reshape(len(record.controls), -1) for values in by_control
    )
    contrasts = [
        Contrast(gram.reshape(len(own), -1), own, float(dispersion[0]))
        for gram, own, dispersion in zip(grams, projections, dispersions, strict=True)
    ]
    return Baseline(record, Background(regions, rates, sampling, lasting), shares, contrasts)
