"""Where a sample sheet's cells come from: a file, or a data frame."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamfie.errors import InputError, UsageError
from streamfie.io import files, tables
from streamfie.io.layout import plain_name, sniff
from streamfie.io.progress import log
from streamfie.options import Frame

FRAME = "the data frame"


@dataclass(frozen=True)
class Sheet:
    """A sample sheet: a file, or a polars or pandas frame with the same columns."""

    path: str | None
    frame: Frame | None = None

    @staticmethod
    def of(given: "SheetLike") -> "Sheet":
        if isinstance(given, str | os.PathLike):
            return Sheet(files.absolute(given))
        if not hasattr(given, "columns"):
            raise UsageError(f"A sample sheet is a path or a data frame, not a {type(given).__name__}.")
        return Sheet(None, given)

    def __str__(self) -> str:
        return self.path or FRAME

    @property
    def folder(self) -> str:
        """Where relative paths start."""
        return files.split(self.path)[0] if self.path else ""

    def read(self, required: Sequence[str]) -> "Columns":
        """These columns may have any case and order. The others keep their names."""
        wanted = {plain_name(name): name for name in required}
        headings, cells, places = _file_cells(self.path, wanted) if self.path else _frame_cells(self.frame)
        columns: dict[str, list[str]] = {}
        for heading, own in zip(headings, cells, strict=True):
            name = wanted.get(plain_name(heading), heading)
            if name in columns:
                raise InputError(f"{self}: two columns are headed {name!r}. Rename one.")
            if name:
                columns[name] = own
        if lacking := [name for name in required if name not in columns]:
            raise InputError(f"{self} has no column {lacking[0]!r}. It needs {', '.join(required)}.")
        return Columns(columns, [f"{self}, {place}" for place in places])


SheetLike = files.PathLike | Frame


@dataclass(frozen=True)
class Columns:
    cells: dict[str, list[str]]
    places: list[str]  # of the rows, for messages

    def error(self, row: int, fault: str) -> InputError:
        return InputError(f"{self.places[row]}: {fault}")


# The headings, each column's cells, and each row's place.
_Cells = tuple[Sequence[str], list[list[str]], list[str]]


def _file_cells(path: str, wanted: Mapping[str, str]) -> _Cells:
    layout = sniff(
        path,
        len(wanted),
        lambda row: wanted.keys() <= set(map(plain_name, row)),
        f"a table with the columns {', '.join(wanted.values())}",
    )
    table = tables.read(replace(layout, text_columns=tuple(range(layout.width)), is_ragged=True))
    for line in b"".join(tables.line_chunks(path)).decode().split("\n")[layout.first_line - 1 :]:
        if line.startswith("#") and layout.separator != " " and layout.separator in line:
            log.warning("%s: the row %r begins with #, so it is skipped as a comment", path, line[:60])
    cells = [table.text(column) for column in range(layout.width)]
    return layout.header, cells, [f"line {line}" for line in table.lines]


def _frame_cells(frame: Any) -> _Cells:
    def text(value: object) -> str:
        written = str(value).strip()
        is_missing = value is None or (not isinstance(value, str) and written in ("nan", "<NA>", "NaT"))
        return "" if is_missing else written

    cells = [[text(value) for value in frame[heading]] for heading in frame.columns]
    return list(map(str, frame.columns)), cells, [f"row {row + 1}" for row in range(len(frame))]
