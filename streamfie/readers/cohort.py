"""Which files make up which sample: from a sample sheet, or from the files' names."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from streamfie.errors import InputError, UsageError
from streamfie.io import files
from streamfie.readers import index, name_of, samples_in
from streamfie.readers.sheet import Sheet

MAX_NAME_LENGTH = 1000
# The words of a column that may differ between the lanes of one sample.
_DESCRIBES_LANES = re.compile(
    r"(?<![a-z])(lanes?|runs?|flow[ _.-]?cells?|read[ _.-]?group|library|barcode|files?|fastq|md5(sum)?|checksum)(?![a-z])"
)
_NO_VALUE = {"", "na", "n/a", "nan"}


@dataclass(frozen=True)
class Sample:
    name: str
    paths: tuple[str, ...]
    metadata: dict[str, str] = field(default_factory=dict)
    snps: str | None = None
    sheet: str = ""  # that lists it; empty for a loose file
    fault: str = ""  # why it must not be read


def without_companions(paths: Sequence[str]) -> list[str]:
    """A pattern such as `reads/*` also matches indexes and checksums."""
    return [path for path in paths if not path.endswith((*index.SUFFIXES, ".gzi", ".md5"))]


def gather(paths: Sequence[str], sheet: Sheet | None) -> list[Sample]:
    """The samples of a sheet, then those of loose files. Some may have a `fault`."""
    samples = {sample.name: sample for sample in _listed(sheet, ())} if sheet else {}
    for path in paths:
        for name in samples_in(path) or [name_of(path)]:
            known = samples.setdefault(name, Sample(name, (path,)))
            if not any(files.is_same(path, own) for own in known.paths):
                fault = (
                    f"{known.paths[0]} and {path} both give the sample name {name!r}. List them in a sample "
                    "sheet (--samples): under one name if they are lanes of one sample, else under two."
                )
                samples[name] = replace(known, fault=fault)
    if not samples:
        raise UsageError("There is nothing to read. Give input files, or a sample sheet with --samples.")
    return list(samples.values())


def require_sound(samples: list[Sample]) -> list[Sample]:
    for sample in samples:
        if sample.fault:
            raise InputError(sample.fault)
    return samples


def read_sheet(sheet: Sheet, required: Sequence[str] = ()) -> list[Sample]:
    """Rows with the same sample are lanes, and add up."""
    return require_sound(_listed(sheet, required))


def _listed(sheet: Sheet, required: Sequence[str]) -> list[Sample]:
    table = sheet.read(("sample", "path", *required))
    columns = table.cells
    folder = sheet.folder
    snps_column = next((name for name in columns if name.lower() == "snps"), "")
    variants = columns.pop(snps_column, [""] * len(table.places))
    samples: dict[str, Sample] = {}
    for row, (name, written) in enumerate(zip(columns.pop("sample"), columns.pop("path"), strict=True)):
        if not name or not written:
            raise table.error(
                row, f"the {'path' if name else 'sample'} is empty. Fill it in, or remove the row."
            )
        if len(name) > MAX_NAME_LENGTH or re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", name):
            raise table.error(
                row, f"the sample name {name[:40]!r} is too long or has control characters. Rename it."
            )
        cells = {column: own[row] for column, own in columns.items()}
        if empty := [column for column in required if not cells[column]]:
            raise table.error(row, f"{name!r} needs one {empty[0]}, the same on all its rows.")
        file = files.absolute(written, folder)
        known = samples.get(name, Sample(name, ()))
        snps = files.absolute(variants[row], folder) if variants[row] else known.snps
        fault = _disagreement(name, known.metadata, cells)
        if any(files.is_same(file, own) for own in known.paths):
            fault = f"{written} is listed twice for {name!r}, which would double its reads. Remove one row."
        if known.snps not in (None, snps):
            fault = f"{name!r} has two different snps files. Give one."
        fault = known.fault or (fault and str(table.error(row, fault)))
        samples[name] = Sample(
            name, (*known.paths, file), _joined(known.metadata, cells), snps, str(sheet), fault
        )
    return list(samples.values())


def _plain(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold()


def _disagreement(name: str, known: Mapping[str, str], cells: Mapping[str, str]) -> str:
    """Why a further row cannot be a lane of this sample, or ''."""
    for column, value in cells.items():
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).lower()
        values = {_plain(value), _plain(known.get(column, ""))} - _NO_VALUE
        if len(values) > 1 and not _DESCRIBES_LANES.search(words):
            return (
                f"{name!r} needs one {column}, the same on all its rows, and has {known[column]!r} and {value!r}. "
                f"If these are two samples, rename one. If they are lanes, call the column 'lane {column}'."
            )
    return ""


def _joined(known: Mapping[str, str], cells: Mapping[str, str]) -> dict[str, str]:
    joined = dict(known)
    for column, value in cells.items():
        before = joined.get(column, "")
        if _plain(before) in _NO_VALUE:
            joined[column] = value or before
        elif _plain(value) not in _NO_VALUE and f"; {_plain(value)}; " not in f"; {_plain(before)}; ":
            joined[column] = f"{before}; {value}"
    return joined


def read_metadata(sheet: Sheet) -> dict[str, dict[str, str]]:
    """Each sample's other columns, from a sheet that needs no paths."""
    table = sheet.read(("sample",))
    columns = table.cells
    names = columns.pop("sample")
    kept = {column: cells for column, cells in columns.items() if column.lower() not in ("path", "snps")}
    metadata: dict[str, dict[str, str]] = {}
    for row, name in enumerate(names):
        known = metadata.get(name, {})
        cells = {column: own[row] for column, own in kept.items()}
        if name and (fault := _disagreement(name, known, cells)):
            raise table.error(row, fault)
        metadata[name] = _joined(known, cells)
    return metadata
