"""Which files make up which sample: from a sample sheet, or from the files' names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from streamfie import files, tables
from streamfie.errors import InputError, UsageError
from streamfie.progress import log
from streamfie.readers import index, samples_in

MAX_NAME_LENGTH = 1000
_SUFFIXES = re.compile(
    r"(\.(epireads?|epibed|pat|bam|cram|sam|l?beta|bed|bedgraph|bedmethyl|bismark(\.zero)?\.cov|(zero\.)?cov"
    r"|(CpG|CX)_report|txt|tsv|csv|gz|bgz))+$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sample:
    name: str
    paths: tuple[str, ...]
    metadata: dict[str, str] = field(default_factory=dict)
    snps: str | None = None


def name_of(path: str) -> str:
    """A file's name, less its format's suffixes."""
    name = files.split(path)[1]
    return _SUFFIXES.sub("", name) or name


def without_companions(paths: Sequence[str]) -> list[str]:
    """A pattern such as `reads/*` also matches indexes and checksums."""
    return [path for path in paths if not path.endswith((*index.SUFFIXES, ".gzi", ".md5"))]


def gather(paths: Sequence[str], sheet: str | None) -> list[Sample]:
    """The samples of a sheet, then those of loose files."""
    samples = {sample.name: sample for sample in read_sheet(sheet)} if sheet else {}
    for path in paths:
        for name in samples_in(path) or [name_of(path)]:
            known = samples.setdefault(name, Sample(name, (path,)))
            if path not in known.paths:
                raise InputError(
                    f"{known.paths[0]} and {path} both give the sample name {name!r}. List them in a sample "
                    "sheet (--samples): under one name if they are lanes of one sample, else under two."
                )
    if not samples:
        raise UsageError("There is nothing to read. Give input files, or a sample sheet with --samples.")
    return list(samples.values())


def read_columns(path: str, required: Sequence[str]) -> tuple[tables.Table, dict[str, list[str]]]:
    """A table of text with these columns, in any case and order. Other columns keep their names."""
    wanted = {tables.plain_name(name): name for name in required}
    layout = tables.sniff(
        path,
        max(len(required), 2),
        lambda row: wanted.keys() <= set(map(tables.plain_name, row)),
        f"a table with the columns {', '.join(required)}",
    )
    table = tables.read(replace(layout, text_columns=tuple(range(layout.width)), is_ragged=True))
    body = b"".join(tables.line_chunks(path)).decode().split("\n")[layout.first_line - 1 :]
    for line in (
        line
        for line in body
        if line.startswith("#") and layout.separator.strip(" ") and layout.separator in line
    ):
        log.warning("%s: the row %r begins with #, so it is skipped as a comment", path, line[:60])
    columns: dict[str, list[str]] = {}
    for number, cell in enumerate(layout.header):
        name = wanted.get(tables.plain_name(cell), cell)
        if name in columns:
            raise InputError(f"{path}: two columns are headed {name!r}. Rename one.")
        if name:
            columns[name] = table.text(number)
    return table, columns


def read_sheet(path: str, required: Sequence[str] = ()) -> list[Sample]:
    """Rows with the same sample are lanes, and add up."""
    table, columns = read_columns(path, ("sample", "path", *required))
    variants = columns.pop(next((name for name in columns if name.lower() == "snps"), ""), [""] * len(table))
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
        file = files.absolute(written, files.split(path)[0])
        known = samples.get(name, Sample(name, ()))
        if os.path.realpath(file) in map(os.path.realpath, known.paths):
            raise table.error(
                row, f"{written} is listed twice for {name!r}, which would double its reads. Remove one row."
            )
        for column in required:
            if (
                not columns[column][row]
                or known.metadata.get(column, columns[column][row]) != columns[column][row]
            ):
                raise table.error(row, f"{name!r} needs one {column}, the same on all its rows.")
        metadata = dict(known.metadata)
        for column, cells in columns.items():
            values = [value for value in (metadata.get(column), cells[row]) if value]
            metadata[column] = "; ".join(dict.fromkeys("; ".join(values).split("; ")))
        snps = files.absolute(variants[row], files.split(path)[0]) if variants[row] else known.snps
        if known.snps not in (None, snps):
            raise table.error(row, f"{name!r} has two different snps files. Give one.")
        samples[name] = Sample(name, (*known.paths, file), metadata, snps)
    return list(samples.values())


def read_metadata(path: str) -> dict[str, dict[str, str]]:
    """Each sample's other columns, from a sheet that needs no paths."""
    _, columns = read_columns(path, ("sample",))
    names = columns.pop("sample")
    kept = {column: cells for column, cells in columns.items() if column.lower() not in ("path", "snps")}
    return {name: {column: cells[row] for column, cells in kept.items()} for row, name in enumerate(names)}
