"""What a store holds. `schemas/` is generated from these declarations."""

import json
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from streamfie.core import hashing
from streamfie.core.qc import Qc

FORMAT_VERSION = 2
UNKNOWN_SHEET = "?"
RECEIPT_KEY = b"streamfie.receipt"

FRAGMENTS = pa.schema(
    [
        pa.field("sample", pa.string(), nullable=False),
        pa.field("region", pa.int32(), nullable=False),
        pa.field("sites", pa.list_(pa.field("element", pa.int32(), nullable=False)), nullable=False),
        pa.field("pattern", pa.string(), nullable=False),
        pa.field("count", pa.float64(), nullable=False),
    ]
)

REGIONS = pa.schema(
    [
        pa.field("region", pa.int32(), nullable=False),
        pa.field("contig", pa.string(), nullable=False),
        *(pa.field(name, pa.int64(), nullable=False) for name in ("start", "end", "start_cpg", "end_cpg")),
    ]
)


@dataclass(frozen=True)
class Manifest:
    """manifest.json: marks a folder as a store."""

    format: str
    format_version: int


@dataclass(frozen=True)
class Receipt:
    """In the footer of a sample's Parquet file, so that data and receipt are committed as one."""

    sample: str
    inputs: dict[str, str]  # fingerprints of what the rows depend on: files, regions, options, release
    paths: list[str]
    options: dict[str, Any]
    formats: list[str]
    kind: str
    coordinates: str
    kept: int  # records with a call in a region
    dropped: dict[str, int]  # all other records that were read, by reason
    fragments: float  # after joining mates, once for each region reached
    regions_covered: int
    absent_contigs: dict[str, int]  # marker contigs with no reads, and how many regions they hold
    notes: list[str]
    row_groups: list[list[int]]  # first region, region after the last, rows, sites
    # Format 1 lacks these three.
    qc: Qc = field(default_factory=Qc)
    probes: list[str] = field(default_factory=list)  # a fingerprint of each file, wherever it lies
    rows: str = ""  # a fingerprint of the stored rows

    @staticmethod
    def from_json(text: bytes) -> "Receipt":
        fields = json.loads(text)
        return Receipt(**fields | {"qc": Qc(**fields.get("qc", {}))})

    @property
    def content(self) -> str:
        """The same for two samples that hold the same rows."""
        return self.rows or hashing.digest(self.inputs, self.fragments, self.row_groups)


@dataclass(frozen=True)
class Record:
    """samples/KEY.json: what the latest ingest knew of a sample."""

    sample: str
    metadata: dict[str, str] = field(default_factory=dict)
    failure: str = ""
    keeps_data: bool = False  # the failure was not in the files' content, so earlier data still stand
    # Where the stored data were last seen. Format 1 lacks these three.
    paths: list[str] = field(default_factory=list)
    sheet: str = UNKNOWN_SHEET  # empty for a loose file
    is_archived: bool = False  # a nightly run has found its files gone
