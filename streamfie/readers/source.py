"""What every reader is given, and the account that it keeps."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from streamfie.core.fragments import READS, Fragments
from streamfie.core.regions import Regions
from streamfie.io import bgzf
from streamfie.io.layout import Layout, sniff
from streamfie.options import ReadOptions
from streamfie.readers.measurements import Measurements

# How many bases left of a region a row may start, until a longer row is seen.
FIRST_LOOK_BACK = 1500
WHOLE_CONTIG = 2**30


class LookBackTooShort(Exception):
    """A row was longer than the look-back. The file must be read again with a longer one."""

    def __init__(self, span: int) -> None:
        self.span = span


@dataclass
class Account:
    """Every record that was read is kept, or dropped for a reason."""

    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add(self, other: "Account") -> None:
        self.kept += other.kept
        self.dropped += other.dropped
        for note in other.notes:
            self.note(note)


class ReadNames:
    """Numbers the reads, so that `Fragments.mates` can lead back to their names."""

    def __init__(self, column: int | None = None) -> None:
        self.column = column  # to take in place of the format's own name column
        self.names: list[bytes] = []
        self.numbers: dict[bytes, int] = {}

    def key(self, name: bytes, mate_key: int) -> int:
        """Like `kernels.parsing.mate_key`, with the name's number in place of its hash."""
        number = self.numbers.setdefault(name, len(self.names)) if mate_key else len(self.names)
        if number == len(self.names):
            self.names.append(name)
        is_second = mate_key & 1
        return 4 * number + 2 + is_second  # the 2 keeps it from being 0, which means no name

    def name(self, key: int) -> str:
        return self.names[(key & 0xFFFFFFFF) >> 2].decode(errors="replace") if key else "."


@dataclass(frozen=True)
class Head:
    """The start of a file, from which its format is recognised."""

    path: str

    @cached_property
    def data(self) -> bytes:
        data = bgzf.head(self.path)
        return data if data.count(b"\n") > 1 or len(data) < 1 << 16 else bgzf.head(self.path, 1 << 24)

    @cached_property
    def lines(self) -> list[bytes]:
        lines = self.data.splitlines(keepends=True)
        return lines if len(self.data) < 1 << 16 or len(lines) == 1 else lines[:-1]

    @cached_property
    def heading_lines(self) -> int:
        """Titles, comments and a header: the leading lines in which no field is a number."""
        for number, line in enumerate(self.lines):
            fields = line.split(b"\t")
            if not line.startswith(b"#") and any(field.strip().isdigit() for field in fields[1:]):
                return number
        return len(self.lines)

    @cached_property
    def rows(self) -> list[list[bytes]]:
        lines = self.lines[self.heading_lines : self.heading_lines + 200]
        return [line.rstrip(b"\r\n").split(b"\t") for line in lines if line.strip() and line[:1] != b"#"]

    @cached_property
    def layout(self) -> Layout:
        """The file as a table that people may have edited."""
        return sniff(self.path, 4, what="reads or counts")

    def mostly(self, matches: Callable[[list[bytes]], object]) -> bool:
        """Whether half of the first rows match, so that one bad row gets an error of its own."""
        rows = self.rows[:20]
        return bool(rows) and 2 * sum(bool(matches(row)) for row in rows) >= len(rows)


@dataclass(frozen=True)
class Source:
    """One input file of one sample."""

    head: Head
    sample: str
    regions: Regions
    options: ReadOptions
    look_back: int = FIRST_LOOK_BACK
    longest_span: int = 0  # that an earlier attempt met
    account: Account = field(default_factory=Account)
    measured: Measurements = field(default_factory=Measurements)  # the lanes of a sample share it
    names: "ReadNames | None" = None  # if the reads' names are wanted

    @property
    def path(self) -> str:
        return self.head.path


@dataclass(frozen=True)
class Format:
    """A file format. `read` yields batches by contig, with the sites of each row in order."""

    name: str
    recognises: Callable[[Head], bool]
    read: Callable[[Source], Iterator[Fragments]]
    suffixes: tuple[str, ...]  # left out of a sample's name
    kind: str = READS
    samples: Callable[[Head], list[str]] | None = None  # for a file that holds several
    counts_cpgs: bool = False  # whether its sites are CpG indices, unless a dictionary is given
    has_common_suffixes: bool = False  # ordinary words, which stay in the name of a file of any other format
    is_alignment: bool = False  # it has the filters, and applies --taps itself
