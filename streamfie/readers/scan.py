"""Stream the records near the regions: through the index if there is one, else the whole file."""

import contextlib
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamfie.core.ragged import offsets_of, pack, run_edges
from streamfie.core.regions import Regions
from streamfie.errors import InputError
from streamfie.io import bgzf, files
from streamfie.io.remote import ReadAhead
from streamfie.kernels import seek, select
from streamfie.kernels.inflate import Decompressor
from streamfie.kernels.select import AT, BLOCK, FILLED, NEXT_BLOCK
from streamfie.readers.contigs import LAST_POSITION, Contigs, require_common_contig
from streamfie.readers.index import Index, find_indexes, read_index
from streamfie.readers.source import WHOLE_CONTIG, LookBackTooShort, Source
from streamfie.readers.visits import further_back, ranges_of, visits_of

MAX_RECORD_BYTES = 1 << 24
MANY_CONTIGS = 1000
MAX_CONTIGS = 200_000
BATCH_BYTES = 1 << 21
BATCH_RECORDS = 1 << 15
# Below this size, reading everything is about as quick as seeking, and checks every block.
WHOLE_SCAN_BYTES = 1 << 21
# A pat row may begin anywhere before a region, which only a whole scan rules out. That takes a blink up to 16 MiB.
PAT_SCAN_FACTOR = 8
# A row of more CpGs shows a file of long reads, which is scanned whole.
SHORT_READ_CPGS = 500
# Covers 1-based columns, and calls made on the G.
SLACK = 2
# Skipping must know how long a read can be. That is taken as twice the longest in so much of the file's start, or near
# a region, and so many bases more. Past the last figure it is a file of long reads, and nothing is skipped.
SAMPLED_BYTES = 1 << 20
SPARE_SPAN = 200
LONGEST_SHORT_READ = 4000
TOO_LONG = "over twice as long as the file's other records"


@dataclass(frozen=True)
class Records:
    """Selected records, valid until the next batch. Rows are (start, stop, contig, line or 0)."""

    path: str
    data: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def record(self, row: int) -> bytes:
        return self.data[self.rows[row, 0] : self.rows[row, 1]].tobytes()

    def error(self, row: int, fault: str) -> InputError:
        return line_error(self.path, self.rows[row, 3], self.record(row), fault)


def line_error(path: str, line: int, text: bytes, fault: str) -> InputError:
    place = f", line {line}" if line else ""
    return InputError(
        f"{path}{place}: {fault}, in {text[:200].decode(errors='replace')!r}. Mend or remake the file."
    )


class Scan:
    """One pass over a text file whose first column is the contig. BAM overrides the last few methods."""

    max_record_bytes = MAX_RECORD_BYTES

    def __init__(self, source: Source, regions: Regions, layout: select.Extent) -> None:
        self.source = source
        self.path = source.path
        self.regions = regions
        self.layout = layout._replace(look_back=max(layout.look_back, source.look_back))
        self.spans = regions.merged(SLACK, SLACK)
        ends = np.stack([self.spans.start_keys(), pack(self.spans.contig, self.spans.end)])
        self.targets = np.concatenate([ends, np.full((2, 1), 2**62)], axis=1)
        self.contigs = Contigs(regions)
        self.state = np.zeros(select.STATE_SIZE, np.int64)
        self.state[[select.STOP_CONTIG, BLOCK]] = -1
        self.buffer = np.empty(4 * bgzf.MAX_BLOCK_BYTES, np.uint8)
        self.scratch = np.empty(bgzf.MAX_BLOCK_BYTES, np.uint8)
        self.out = np.empty(BATCH_BYTES, np.uint8)
        self.rows = np.empty((BATCH_RECORDS, 4), np.int64)
        self.raw = np.frombuffer(b"", np.uint8)
        self.raw_start = 0
        self.decompressor = Decompressor()
        self.seeks = False
        self.selected = 0
        self.reader: ReadAhead | None = None
        self.index: Index | None = None  # once it is in use

    def limiting_spans(self) -> Self:
        """For a file of reads, which lets an indexed scan skip. A whole scan keeps to the same limit, and so agrees."""
        data = np.frombuffer(bgzf.head(self.path, SAMPLED_BYTES), np.uint8)[:SAMPLED_BYTES]
        longest = max(seek.longest_span(data, self._heading()[0], self.layout), self.source.longest_span)
        if 0 < longest <= LONGEST_SHORT_READ:
            self.layout = self.layout._replace(span_limit=2 * longest + SPARE_SPAN)
        return self

    def records(self) -> Iterator[Records]:
        with files.open_input(self.path) as file:
            blocks = (
                bgzf.Blocks(self.path, file) if bgzf.is_bgzf(file.read_at(bgzf.HEADER_BYTES, 0)) else None
            )
            index = self._sound_index(blocks) if blocks else None
            if not index:
                self.source.account.note("no index, so the whole file was scanned")
            if blocks and index and self._serves(index, blocks.data_end):
                self.index = index
                visits = np.vstack(
                    [np.empty((0, seek.VISIT_COLUMNS), np.int64), *self._visits(index, blocks)]
                )
                with contextlib.ExitStack() as stack:
                    if files.is_remote(self.path):
                        ahead = ReadAhead(file, ranges_of(visits))
                        self.reader = stack.enter_context(contextlib.closing(ahead))
                    yield from self._visit_all(blocks, index, visits)
            else:
                yield from self._read_all(blocks)
        yield from self._flush()
        require_common_contig(self.path, list(self.contigs.numbers), self.regions)
        too_long = int(self.state[select.TOO_LONG])
        outside = int(self.state[select.SEEN]) - self.selected - too_long
        self.source.account.dropped.update({"outside the regions": outside, TOO_LONG: too_long})
        if self.layout.kind == select.SITES and self.state[select.LONGEST] > self.source.look_back:
            raise LookBackTooShort(int(self.state[select.LONGEST]))

    def records_by_contig(self) -> dict[str, int]:
        """In the whole file, once the scan is over."""
        counts = self.contigs.extents[:, select.RECORDS].copy()
        if self.index:
            counts[self._indexed_contigs(self.index)] = [own.records for own in self.index.contigs.values()]
        return {name: int(counts[number]) for name, number in self.contigs.numbers.items()}

    def count_chromosomes(self) -> None:
        """For a format with no header, where a contig is as long as its records show."""
        lengths = self.contigs.extents[:, select.GREATEST] + 1
        if self.index:
            lengths[self._indexed_contigs(self.index)] = [own.length for own in self.index.contigs.values()]
        self.source.measured.add_chromosomes(
            (name, records, int(lengths[self.contigs.numbers[name]]))
            for name, records in self.records_by_contig().items()
        )

    def _serves(self, index: Index, size: int) -> bool:
        kind, start_column, end_column, look_back, _ = self.layout
        if (
            size <= WHOLE_SCAN_BYTES * (PAT_SCAN_FACTOR if kind == select.PATTERN else 1)
            or look_back >= WHOLE_CONTIG
        ):
            return False
        # An index on starts alone would hide long rows of a format that has ends.
        return kind != select.INTERVAL or end_column == start_column or index.end_column == end_column + 1

    def _read_all(self, blocks: bgzf.Blocks | None) -> Iterator[Records]:
        self.state[AT], self.state[select.LINE] = self._heading()
        if blocks:
            yield from self._follow(blocks, bgzf.STREAM_BYTES)
            return
        for piece in bgzf.stream(self.path):
            self._append(piece)
            yield from self._pump()
        yield from self._finish()

    def _visit_all(self, blocks: bgzf.Blocks, index: Index, visits: np.ndarray) -> Iterator[Records]:
        self.seeks = True
        try:
            for first, stop in run_edges(np.cumsum(visits[:, seek.SIZE]) // bgzf.STREAM_BYTES):
                yield from self._visit(blocks, visits[first:stop])
                if self.layout.kind == select.PATTERN and self.state[select.LONGEST] > SHORT_READ_CPGS:
                    raise LookBackTooShort(WHOLE_CONTIG)
        except bgzf.NoBlockError:
            raise self._stale(index) from None

    def _visit(self, blocks: bgzf.Blocks, visits: np.ndarray) -> Iterator[Records]:
        """The kernel makes the visits one after another, and hands back any that it cannot finish alone."""
        pieces = [self._read(blocks, offset, size) for offset, size in ranges_of(visits)]
        visits[:, seek.SIZE] = list(map(len, pieces))
        visits[:, seek.RAW_AT] = offsets_of(visits[:, seek.SIZE])[:-1]
        raw = np.frombuffer(b"".join(pieces), np.uint8)
        number = 0
        while number < len(visits):
            self.state[select.VISIT] = number
            room = seek.Room(self.decompressor.address, self.scratch, np.zeros(1, np.int64), self.buffer)
            status = seek.make_visits(raw, visits, room, self.layout, self._selection())
            number = int(self.state[select.VISIT])
            if status == select.MISLANDED:
                raise bgzf.NoBlockError(self.path)
            if status == select.GUESSED_LATE:
                yield from self._visit(blocks, further_back(visits[number]))
            elif status != select.PASSED:
                self.raw = np.frombuffer(pieces[number], np.uint8)
                self.raw_start = int(visits[number, seek.GUESS])
                yield from self._follow(blocks, bgzf.MAX_BLOCK_BYTES)
            number += 1

    def _visits(self, index: Index, blocks: bgzf.Blocks) -> Iterator[np.ndarray]:
        """In file order."""
        numbers = self._indexed_contigs(index)
        kind = self.layout.kind
        look_back = self.layout.look_back * (kind in (select.PATTERN, select.SITES))
        bounds = np.searchsorted(self.spans.contig, np.arange(len(self.regions.contigs) + 1))
        block_bytes = blocks.size_at(index.middle >> 16)
        entries = zip(numbers, index.contigs.items(), strict=True)
        for contig, (indexed_as, entry) in sorted(entries, key=lambda own: own[1][1].begin):
            own = slice(*bounds[contig : contig + 2]) if contig < len(self.regions.contigs) else slice(0)
            starts = self.spans.start[own]
            ends = self.spans.end[own]
            offsets = entry.first_offsets(starts - look_back, ends)
            starts = starts - (look_back + 1 if kind == select.SITES else self.layout.span_limit)
            if kind == select.PATTERN:  # each contig's first and last index show the numbering
                offsets = np.concatenate([[entry.begin], offsets, entry.offsets[-1:]])
                starts = np.zeros(len(offsets), np.int64)
                ends = np.concatenate([[-1], ends, [LAST_POSITION]])
            if len(offsets):
                yield visits_of(entry, (contig, indexed_as), offsets, starts, ends, block_bytes)

    def _follow(self, blocks: bgzf.Blocks, size: int) -> Iterator[Records]:
        """Read on from block to block, until the visit or the file is over. size: of the next read."""
        loaded_at = -1
        while True:
            status = yield from self._pump()
            offset = int(self.state[NEXT_BLOCK])
            if status == select.PASSED:
                return
            if status == select.MISLANDED:
                raise bgzf.NoBlockError(f"{self.path}: the heading does not end with a line.")
            if offset >= blocks.data_end:
                yield from self._finish()
                return
            if status == select.CORRUPT or (offset == loaded_at and self._has_room(bgzf.MAX_BLOCK_BYTES)):
                raise blocks.fault(offset)
            self._make_room(bgzf.MAX_BLOCK_BYTES)
            self.raw = np.frombuffer(self._read(blocks, offset, size), np.uint8)
            self.raw_start = loaded_at = offset
            size = min(2 * size, bgzf.STREAM_BYTES)

    def _read(self, blocks: bgzf.Blocks, offset: int, size: int) -> bytes:
        return (self.reader or blocks.file).read_at(size, min(offset, blocks.data_end))

    def _selection(self) -> select.Selection:
        return select.Selection(
            self.contigs.lookup, self.contigs.extents, self.targets, self.out, self.rows, self.state
        )

    def _pump(self) -> Generator[Records, None, int]:
        """Run the kernel until it needs more of the file, or the visit is over."""
        while True:
            status = select.pump(
                self.raw,
                self.raw_start,
                self.decompressor.address,
                self.buffer,
                self.layout,
                self._selection(),
            )
            if status == select.NEW_CONTIG:
                self._add_contigs()
            elif status == select.MALFORMED:
                raise self._malformed()
            elif status != select.FULL:
                return status
            elif self.state[select.ROWS]:
                yield from self._flush()
            else:
                self.out = np.empty(2 * len(self.out), np.uint8)

    def _add_contigs(self) -> None:
        """That of the next line. Where there are many, those of all the lines at hand: one by one is slow."""
        unread = self.buffer[self.state[AT] : self.state[FILLED]].tobytes()
        lines = re.finditer(rb"^(?!#)([^\t\n]+)\t.*\n", unread, re.MULTILINE)
        taken = lines if len(self.contigs.numbers) > MANY_CONTIGS else [next(lines)]
        self.contigs.add([line[1].decode(errors="surrogateescape") for line in taken])
        self._require_few(len(self.contigs.numbers))

    def _require_few(self, contigs: int) -> None:
        if contigs > MAX_CONTIGS:
            raise InputError(f"{self.path}: over {MAX_CONTIGS:,} contigs. Check that column 1 is the contig.")

    def _flush(self) -> Iterator[Records]:
        if self.state[select.LONGEST_HELD] > self.layout.span_limit:
            raise LookBackTooShort(int(self.state[select.LONGEST_HELD]))
        rows = self.rows[: self.state[select.ROWS]]
        if len(rows):
            rows[:, 3] *= not self.seeks
            self.selected += len(rows)
            yield Records(self.path, self.out[: self.state[select.BYTES]], rows)
        self.state[select.ROWS] = self.state[select.BYTES] = 0

    def _unread(self) -> bytes:
        return self.buffer[self.state[AT] : self.state[FILLED]][: bgzf.MAX_BLOCK_BYTES].tobytes()

    def _has_room(self, size: int) -> bool:
        return bool(self.state[FILLED] + size <= len(self.buffer))

    def _make_room(self, size: int) -> None:
        if self.state[FILLED] > self.max_record_bytes:
            raise InputError(
                f"{self.path}: a record is longer than the limit of {self.max_record_bytes:,} bytes. "
                "Check that the file is of the format that you expect."
            )
        if not self._has_room(size):
            self.buffer = np.resize(self.buffer, min(2 * len(self.buffer), self.max_record_bytes) + size)

    def _append(self, data: bytes) -> None:
        self._make_room(len(data))
        self.buffer[self.state[FILLED] :][: len(data)] = np.frombuffer(data, np.uint8)
        self.state[FILLED] += len(data)

    def _sound_index(self, blocks: bgzf.Blocks) -> Index | None:
        """The first of the file's indexes that matches it."""
        faults = []
        for path in find_indexes(self.path):
            try:
                return self._matching(read_index(path), blocks)
            except InputError as fault:
                faults.append(fault)
        if faults:
            raise faults[0]
        return None

    def _matching(self, index: Index, blocks: bgzf.Blocks) -> Index:
        """An index matches if it ends where the records do. Timestamps prove nothing."""
        offset, skip = (index.end >> 16, index.end & 0xFFFF) if index.contigs else (0, self._heading()[0])
        rest = b""
        try:
            while len(rest) < skip + 64 and offset not in (blocks.data_end, blocks.file.size()):
                data, offset = blocks.inflate(offset)
                rest += data
        except bgzf.NoBlockError:
            raise self._stale(index) from None
        if len(rest) < skip or not self._is_past_records(rest[skip:]):
            raise self._stale(index)
        return index

    def _stale(self, index: Index) -> InputError:
        return InputError(
            f"{self.path}: the index {index.path} does not match the file: it is stale, or the file is "
            "truncated or corrupt. Check that the file is whole, then index it again."
        )

    # What follows depends on records being lines.

    def _heading(self) -> tuple[int, int]:
        """The bytes and lines before the first record."""
        head = self.source.head
        return sum(map(len, head.lines[: head.heading_lines])), head.heading_lines

    def _finish(self) -> Iterator[Records]:
        if self.state[AT] < self.state[FILLED]:
            self._append(b"\n")
            yield from self._pump()

    def _malformed(self) -> InputError:
        line = 0 if self.seeks else self.state[select.LINE] + 1
        fault = "the coordinates are missing, not whole numbers or reversed"
        return line_error(self.path, line, self._unread().partition(b"\n")[0], fault)

    def _indexed_contigs(self, index: Index) -> list[int]:
        self._require_few(len(index.contigs))
        return self.contigs.add([index.names[number] for number in index.contigs])

    def _is_past_records(self, rest: bytes) -> bool:
        return all(not line.strip() or line.startswith(b"#") for line in rest.splitlines())
