"""The store: a Parquet file for each sample. Every change is one atomic write, so it needs no lock."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfie.core import hashing
from streamfie.core.fragments import Fragments
from streamfie.core.regions import Regions
from streamfie.errors import InputError, describe
from streamfie.io import files
from streamfie.io.region_tables import regions_from_arrow, regions_to_arrow
from streamfie.store import parquet
from streamfie.store.schema import FORMAT_VERSION, REGIONS, Manifest, Receipt, Record

FORMAT = "streamfie-store"


@dataclass(frozen=True)
class Stored:
    """A sample's rows, as a worker reads them."""

    path: str
    receipt: Receipt

    def row_groups(self, numbers: Sequence[int] | None = None) -> Iterator[Fragments]:
        every = range(len(self.receipt.row_groups))
        return parquet.read_row_groups(self.path, self.receipt, every if numbers is None else numbers)

    def between(self, first_region: int, stop_region: int) -> Fragments:
        wanted = [
            i
            for i, (first, stop, *_) in enumerate(self.receipt.row_groups)
            if first < stop_region and stop > first_region
        ]
        return Fragments.concat([rows.between(first_region, stop_region) for rows in self.row_groups(wanted)])


@dataclass(frozen=True)
class Entry:
    """All that the store knows of one sample."""

    record: Record
    stored: Stored | None

    @property
    def name(self) -> str:
        return self.record.sample


def key_of(sample: str) -> str:
    """A safe file name, distinct even where letter case is ignored."""
    return (
        f"{re.sub(r'[^A-Za-z0-9]+', '_', sample)[:40].strip('_') or 'sample'}-{hashing.digest(sample)[:16]}"
    )


@dataclass(frozen=True)
class Store:
    path: str

    @staticmethod
    def open(path: files.PathLike, create: bool = False) -> "Store":
        store = Store(files.absolute(path))
        manifest_path = store.manifest_path
        if create and not any(not name.startswith(".") for name in files.list_folder(store.path)):
            store._write_manifest()
        manifest = files.read_json(manifest_path) if files.exists(manifest_path) else None
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            remedy = (
                "Name a new or empty folder."
                if create
                else "Check the path, or make it with `streamfie ingest`."
            )
            raise InputError(f"{store.path} is not a streamfie store. {remedy}")
        version = manifest.get("format_version")
        if version not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{store.path} has store format {version}, and this release reads up to "
                f"format {FORMAT_VERSION}. Upgrade streamfie."
            )
        if create and version != FORMAT_VERSION:  # later formats only add fields
            store._write_manifest()
        return store

    def _write_manifest(self) -> None:
        files.write_bytes(self.manifest_path, files.json_bytes(asdict(Manifest(FORMAT, FORMAT_VERSION))))

    @property
    def manifest_path(self) -> str:
        return files.join(self.path, "manifest.json")

    def data_path(self, sample: str) -> str:
        return files.join(self.path, "fragments", key_of(sample) + ".parquet")

    def record_path(self, sample: str) -> str:
        return files.join(self.path, "samples", key_of(sample) + ".json")

    @property
    def regions_path(self) -> str:
        return files.join(self.path, "regions.parquet")

    def regions(self) -> Regions | None:
        if not files.exists(self.regions_path):
            return None
        try:
            table = pq.ParquetFile(
                pa.BufferReader(files.read_bytes(self.regions_path)), page_checksum_verification=True
            ).read(use_threads=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{self.regions_path} is damaged ({error}). Delete it and run the ingest again."
            ) from error
        return regions_from_arrow(table)

    def write_regions(self, regions: Regions) -> None:
        with files.replacing(self.regions_path) as partial:
            columns = {"region": np.arange(len(regions), dtype=np.int32), **regions_to_arrow(regions)}
            pq.write_table(pa.table(columns, REGIONS), partial, write_page_checksum=True)

    def leftovers(self) -> list[str]:
        """The temporary files of writes that are under way, or were killed."""
        folders = (self.path, files.join(self.path, "fragments"), files.join(self.path, "samples"))
        return [
            files.join(folder, name)
            for folder in folders
            for name in files.list_folder(folder)
            if name.endswith(files.PARTIAL_SUFFIX)
        ]

    def remove(self, sample: str) -> None:
        for path in (
            self.data_path(sample),
            *(path for path in self.leftovers() if key_of(sample) in path),
            self.record_path(sample),
        ):
            files.remove(path)

    def lacks(self, samples: Sequence[str]) -> list[str]:
        """Those of these samples that have no rows here."""
        present = set(files.list_folder(files.join(self.path, "fragments")))
        return [sample for sample in samples if key_of(sample) + ".parquet" not in present]

    def write_record(self, record: Record) -> None:
        files.write_bytes(self.record_path(record.sample), files.json_bytes(asdict(record)))

    def entries(self) -> dict[str, Entry]:
        """Every sample, in order of name."""
        data, records = (
            {
                name.removesuffix(suffix)
                for name in files.list_folder(files.join(self.path, folder))
                if name.endswith(suffix) and name[0] != "."
            }
            for folder, suffix in (("fragments", ".parquet"), ("samples", ".json"))
        )
        with ThreadPoolExecutor(16 if files.is_remote(self.path) else 1) as pool:
            found = list(pool.map(lambda key: self._entry(key, key in data, key in records), data | records))
        return {
            entry.name: entry
            for entry in sorted(filter(None, found), key=lambda entry: natural_order(entry.name))
        }

    def _entry(self, key: str, has_data: bool, has_record: bool) -> Entry | None:
        try:
            record = (
                Record(**files.read_json(files.join(self.path, "samples", key + ".json")))
                if has_record
                else None
            )
        except (InputError, TypeError):
            record = None  # the next ingest writes it again
        if not record and not has_data:
            return None
        path = files.join(self.path, "fragments", key + ".parquet")
        if record and not has_data:
            lost = f"{path} is missing. Ingest the sample again."
            return Entry(Record(record.sample, record.metadata, record.failure or lost), None)
        try:
            stored = Stored(path, parquet.read_receipt(path))
        except InputError as error:
            return Entry(
                Record(record.sample, record.metadata, describe(error))
                if record
                else Record(key, {}, describe(error)),
                None,
            )
        return Entry(record or Record(stored.receipt.sample), stored)


def natural_order(name: str) -> tuple[list[str], str]:
    """Sorts s2 before s10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)], name
