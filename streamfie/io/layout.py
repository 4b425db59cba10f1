"""Find a table in a file as people save it: its separator, its header and its first row."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from streamfie.errors import InputError
from streamfie.io import bgzf

MAX_LINE_BYTES = 1 << 24
HEAD_LINES = 200
HEAD_BYTES = 1 << 18
MOST_TITLE_LINES = 50
SEPARATORS = ("\t", ";", ",", "|", " ")
NOT_DATA = re.compile(
    rb"""["']?#|"?track\W+(?:\w+=|$)|"?browser\W+(?:position|hide|pack|dense|full)|[\s,;|"]*$"""
)
NUMBER = re.compile(r"[-+]?\d[\d.,' \u00a0\u202f]*(?:[eE][-+]?\d+)?%?")


def has_coordinate(fields: Sequence[str]) -> bool:
    """Whether a row of a genomic table holds data. Generous, so that a bad first row is no title."""
    return any(NUMBER.fullmatch(field) for field in fields[1:3])


def _has_coordinate_under(header: Sequence[str], fields: Sequence[str]) -> bool:
    """The same where a header says which columns are the start and end."""
    own = [field for name, field in zip(header, fields, strict=False) if plain_name(name) in ("start", "end")]
    return has_coordinate(["", *own])


def plain_name(name: str) -> str:
    """A header cell without its case, comment mark and punctuation."""
    return re.sub(r"[\s_.#-]", "", name).casefold()


@dataclass(frozen=True)
class Layout:
    """What the first lines of a file say about its table."""

    path: str
    separator: str
    header: tuple[str, ...]  # empty if there is none
    first_line: int  # lines before this one are titles, comments and the header
    rows: tuple[tuple[str, ...], ...]  # the first data rows
    text_columns: tuple[int, ...] = (0,)  # never read as numbers
    only_columns: tuple[int, ...] = ()  # if given, the others are not converted
    is_ragged: bool = False  # whether rows may lack their last cells

    @cached_property
    def width(self) -> int:
        return len(self.header) or max(len(_without_empty_end(row)) for row in self.rows)

    def column(self, *names: str) -> int | None:
        """The first column headed by one of these plain names."""
        return next((i for i, name in enumerate(self.header) if plain_name(name) in names), None)


def decode(path: str, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path}: this is not UTF-8 text (it holds zero bytes). Save it as UTF-8.")
    return text


def _split(line: str, separator: str) -> tuple[str, ...]:
    if separator == " ":
        line = " ".join(line.split())
    if '"' not in line:
        return tuple(field.strip() for field in line.split(separator))
    try:
        return tuple(f.strip() for f in next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return (line,)


def unix_lines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def sniff(
    path: str,
    least_columns: int,
    is_header: Callable[[Sequence[str]], bool] | None = None,
    what: str = "a table",
) -> Layout:
    """Find the separator, header and first row. Without `is_header`, rows begin with coordinates."""
    lines = _first_lines(path)
    # Where the caller knows the header, it may be written as a comment.
    candidates = [
        number
        for number, line in enumerate(lines)
        if line.strip(' \t,;|"') and (is_header or not NOT_DATA.match(line.encode()))
    ]
    for separator in SEPARATORS:
        rows = [_split(line, separator) for line in lines]
        if is_header:
            found = _below_known_header(rows, candidates, least_columns, is_header)
        else:
            found = _from_first_coordinate(rows, candidates, least_columns)
        if found:
            header, first = found
            body = tuple(rows[number] for number in candidates if number >= first)
            return Layout(path, separator, _without_empty_end(header), first + 1, body)
    shown = [line for line in lines[:3] if line.strip()] or [line for line in lines if line.strip()]
    if not shown:
        raise InputError(f"{path}: the file is empty; it should hold {what}.")
    if is_header:
        raise InputError(f"{path}: expected {what}, but found no such header; it begins {shown[0][:80]!r}.")
    raise InputError(
        f"{path}: expected {what}, but found no such rows; it has lines like {shown[-1][:80]!r}."
    )


def _first_lines(path: str) -> list[str]:
    data = unix_lines(bgzf.head(path, HEAD_BYTES))
    if len(data) >= HEAD_BYTES and data.count(b"\n") < 4:  # a very wide table
        data = unix_lines(bgzf.head(path, MAX_LINE_BYTES))
    lines = data.split(b"\n", HEAD_LINES)
    is_last_whole = len(lines) <= HEAD_LINES and len(data) < HEAD_BYTES
    return decode(path, b"\n".join(lines if is_last_whole else lines[:-1])).split("\n")


Row = tuple[str, ...]


def _below_known_header(
    rows: list[Row], candidates: list[int], least_columns: int, is_header: Callable[[Row], bool]
) -> tuple[Row, int] | None:
    """The header, and the number of the first row of data."""
    for number in candidates:
        if len(rows[number]) >= least_columns and is_header(rows[number]):
            return rows[number], number + 1
    return None


def _from_first_coordinate(
    rows: list[Row], candidates: list[int], least_columns: int
) -> tuple[Row, int] | None:
    """The same where data begin with the first row that has a coordinate. The header may be empty."""
    naming_coordinates = (
        row for row in rows[:MOST_TITLE_LINES] if {"start", "end"} <= set(map(plain_name, row))
    )
    header = next(naming_coordinates, ())
    is_data = partial(_has_coordinate_under, header) if header else has_coordinate
    data_rows = [number for number in candidates if is_data(rows[number])]
    if not any(len(rows[number]) >= least_columns for number in data_rows):
        return None
    first = data_rows[0]  # even if it is cut short, it is no title
    if header and header in rows[:first]:
        return header, first
    if first - 1 in candidates and _has_values_like(rows[first - 1], rows[first]):
        first -= 1  # a row with a bad coordinate, which gets its error
    width = len(_without_empty_end(rows[first]))
    above = [row for row in map(_without_empty_end, rows[:first]) if _may_head(row, width)]
    return above[-1] if above else (), first


def _has_values_like(row: Row, data: Row) -> bool:
    """Whether a row has numbers just where a row of data has them, after the coordinates."""
    is_number, in_data = ([bool(NUMBER.fullmatch(cell)) for cell in cells[3:]] for cells in (row, data))
    return is_number == in_data and any(in_data) and row[0] == data[0]


def _without_empty_end(row: tuple[str, ...]) -> tuple[str, ...]:
    while row and not row[-1]:
        row = row[:-1]
    return row


def _may_head(row: tuple[str, ...], width: int) -> bool:
    return len(row) >= max(width, 2) and not row[0].startswith("track") and not has_coordinate(row)
