"""Read the rows of a table whose `Layout` is known. Every table that streamfie reads passes through here."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamfie.errors import InputError
from streamfie.io import bgzf
from streamfie.io.layout import MAX_LINE_BYTES, NOT_DATA, NUMBER, Layout, decode, unix_lines
from streamfie.io.tsv import to_tsv

CHUNK_BYTES = 1 << 22
BLOCK_BYTES = 1 << 19
MISSING = ("", ".", "-", "NA", "na", "N/A", "n/a", "#N/A", "nan", "NaN", "NAN", "null", "NULL", "None")
_MAY_BEGIN_NOT_DATA = np.frombuffer(b"#\"'tb \t\r\n,;|", np.uint8)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' \u00a0\u202f])\d{3}(?:\1\d{3})*")


@dataclass(frozen=True)
class Table:
    """Rows of a file, which know their line numbers (0 where unknown)."""

    layout: Layout
    cells: pa.Table
    lines: np.ndarray

    def __len__(self) -> int:
        return self.cells.num_rows

    def error(self, row: int, fault: str) -> InputError:
        place = f", line {self.lines[row]}" if self.lines[row] else ""
        return InputError(f"{self.layout.path}{place}: {fault}")

    def require(self, holds: np.ndarray, fault: Callable[[int], str]) -> None:
        if not holds.all():
            row = int(np.argmin(holds))
            raise self.error(row, fault(row))

    def _column(self, column: int) -> pa.ChunkedArray:
        if column >= self.layout.width:
            raise self.error(0, f"column {column + 1} is needed, but there are only {self.layout.width}.")
        return self.cells[str(column)]

    def text(self, column: int) -> list[str]:
        return ["" if cell is None else str(cell).strip() for cell in self._column(column).to_pylist()]

    def categories(self, column: int) -> tuple[list[str], np.ndarray]:
        """The distinct texts of a column, and each row's place among them."""
        encoded = self._column(column).combine_chunks().dictionary_encode(null_encoding="encode")
        names = ["" if name is None else str(name).strip() for name in encoded.dictionary.to_pylist()]
        return names, encoded.indices.to_numpy()

    def numbers(self, column: int, most: float = np.inf) -> np.ndarray:
        """Values from 0 to `most`, NaN where missing."""
        values = self._floats(column, whole=False, small=most <= 100)
        allowed = "a finite value, 0 or more" if most == np.inf else f"a value from 0 to {most:g}"
        self.require(
            np.isnan(values) | (np.isfinite(values) & (values >= 0) & (values <= most)),
            lambda row: f"column {column + 1} holds {values[row]:g}, where {allowed} is needed.",
        )
        return values

    def integers(self, column: int, missing: int | None = None) -> np.ndarray:
        """Coordinates and other whole numbers below 2³¹."""
        values = self._floats(column, whole=True, small=False)
        absent = np.isnan(values) & (missing is not None)
        self.require(
            absent | ((values >= 0) & (values < 2**31 - 1) & (values == np.floor(values))),
            lambda row: (
                f"column {column + 1} holds {self.text(column)[row] or 'no value'}, where a whole number "
                "from 0 to 2,147,483,646 is needed."
            ),
        )
        return np.where(absent, missing or 0, values).astype(np.int64)

    def _floats(self, column: int, whole: bool, small: bool) -> np.ndarray:
        cells = self._column(column)
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return cells.to_numpy().astype(np.float64, copy=False)
        texts = self.text(column)
        # One cell such as 0,25 shows that the commas of this column are decimal ones.
        decimal = small or any("," in text and not _GROUPED.match(text) for text in texts)
        values = np.empty(len(texts))
        for row, text in enumerate(texts):
            try:
                values[row] = _written_number(text, whole, decimal)
            except ValueError as error:
                raise self.error(row, f"column {column + 1} holds {text[:40]!r}, {error}") from None
        return values


def _written_number(text: str, whole: bool, decimal_comma: bool) -> float:
    if text in MISSING:
        return np.nan
    if (not NUMBER.fullmatch(text) and not re.fullmatch(r"\.\d+", text)) or text.endswith("%"):
        raise ValueError("where a plain number is needed.")
    if grouped := _GROUPED.fullmatch(text):
        if whole or grouped[1] not in ".," or text.count(grouped[1]) > 1:
            return float(text.replace(grouped[1], ""))
        if grouped[1] == "," and not decimal_comma:
            raise ValueError("where the comma may mark thousands or decimals. Save plain numbers.")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError("where a plain number is needed. Save it without thousands separators.") from None


def chunks(layout: Layout) -> Iterator[Table]:
    """The table in bounded pieces."""
    line = 1
    for data in line_chunks(layout.path):
        table, line = parse(layout, data, line)
        if len(table):
            yield table


def read(layout: Layout) -> Table:
    return joined(layout, list(chunks(layout)))


def joined(layout: Layout, parts: list[Table]) -> Table:
    if not parts:
        raise InputError(f"{layout.path}: the table has a header but no rows.")
    columns = {name: [part.cells[name] for part in parts] for name in parts[0].cells.column_names}
    for name, pieces in columns.items():
        # Each piece has its own inferred type.
        kinds = {piece.type for piece in pieces}
        common = pa.float64() if kinds <= {pa.int64(), pa.float64(), pa.null()} else pa.string()
        alike = pieces if len(kinds) == 1 else [piece.cast(common, safe=False) for piece in pieces]
        columns[name] = pa.chunked_array([chunk for piece in alike for chunk in piece.chunks])
    return Table(layout, pa.table(columns), np.concatenate([part.lines for part in parts]))


def line_chunks(path: str) -> Iterator[bytes]:
    """A text file in pieces of whole lines, each ending in a line feed."""
    held = bytearray()
    for piece in bgzf.stream(path):
        held += piece
        if len(held) >= CHUNK_BYTES:
            cut = max(held.rfind(b"\n"), held.rfind(b"\r", 0, -1)) + 1
            cut += held[cut - 1 : cut + 1] == b"\r\n"
            if len(held) - cut > MAX_LINE_BYTES:
                raise InputError(f"{path}: a line is longer than the limit of {MAX_LINE_BYTES:,} bytes.")
            if cut:
                yield unix_lines(bytes(memoryview(held)[:cut]))
                del held[:cut]
    if held:
        yield unix_lines(bytes(held) + b"\n" * (held[-1:] != b"\n"))


def parse(layout: Layout, data: bytes, line: int) -> tuple[Table, int]:
    """Parse whole lines, of which the first has this number (0 if unknown). Also returns the next number."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    view = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(view == ord("\n")) + 1
    starts = np.concatenate([[0], ends[:-1]])[: len(ends)]
    numbers = np.arange(line, line + len(ends)) * (line > 0)
    keep = (numbers >= layout.first_line) | (line == 0)
    for i in np.flatnonzero(keep & np.isin(view[starts], _MAY_BEGIN_NOT_DATA)):
        keep[i] = not NOT_DATA.match(data[starts[i] : ends[i]])
    edges = np.flatnonzero(np.diff(keep, prepend=False, append=False)).reshape(-1, 2)
    body = b"".join(data[starts[first] : ends[stop - 1]] for first, stop in edges)
    table = Table(layout, pa.table({}), numbers[keep])
    if body:
        table = replace(table, cells=_cells(table, body))
    return table, line + len(ends)


def _cells(table: Table, body: bytes) -> pa.Table:
    layout = table.layout
    if not body.isascii() or b"\0" in body:
        decode(layout.path, body)
    separator = layout.separator
    if separator == " ":
        body = re.sub(rb"(?m)^ | $", b"", re.sub(rb"[ \t]+", b" ", body))
    try:
        cells = _parse_csv(body, separator, layout)
        if cells.num_rows == len(table.lines):
            return cells
    except pa.ArrowInvalid:
        pass
    return _parse_csv(_squared(table, body), "\t", layout)


def _parse_csv(body: bytes, separator: str, layout: Layout) -> pa.Table:
    names = [str(i) for i in range(layout.width)]
    is_large = len(body) > 2 * BLOCK_BYTES and layout.width < 5000
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(
            column_names=names, block_size=BLOCK_BYTES if is_large else len(body) + 1, use_threads=is_large
        ),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in body),
        pyarrow.csv.ConvertOptions(
            column_types={str(i): pa.string() for i in layout.text_columns},
            include_columns=[str(i) for i in layout.only_columns],
            null_values=MISSING,
            true_values=[],
            false_values=[],
        ),
    )


def _squared(table: Table, body: bytes) -> bytes:
    """Rows of unequal length or with loose quoting, rewritten at the table's width."""
    width = table.layout.width
    ragged = table.layout.is_ragged
    rows = []
    reader = csv.reader(
        io.StringIO(body.decode()), delimiter=table.layout.separator, skipinitialspace=True, strict=True
    )
    try:
        for row in reader:
            is_short = len(row) < width and not ragged
            is_long = any(row[width:]) and (table.layout.header or not ragged)
            if is_short or is_long:
                raise table.error(
                    reader.line_num - 1,
                    f"{len(row)} columns, where the table has {width}. Mend the row, or copy the file again.",
                )
            rows.append((row + [""] * width)[:width])
    except csv.Error as error:
        raise table.error(len(rows), f"cannot split the row ({error}). Check its quotation marks.") from None
    return to_tsv(None, rows)
