"""Have htslib decode the CRAM or SAM records on the regions into an uncompressed BAM file."""

import bisect
import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamfie.core.ragged import offsets_of, run_edges
from streamfie.core.regions import Regions, contig_key
from streamfie.errors import InputError
from streamfie.io import bgzf, files
from streamfie.readers.fasta import open_fasta
from streamfie.readers.index import find_indexes
from streamfie.readers.scan import SLACK
from streamfie.readers.source import Source

if TYPE_CHECKING:
    import pysam

# The end of the container that closes a CRAM file, in versions 2.1 and 3, and its size in 3.
_CRAM_ENDINGS = (bytes.fromhex("0606010001000100"), bytes.fromhex("0606010001000100ee63014b"))
EOF_BYTES = 38
MOST_CONTAINER_HEADER_BYTES = 200
BYTES_PER_RECORD = 50


class _Slice(NamedTuple):
    """A line of a .crai file."""

    contig: int
    start: int
    span: int
    container: int
    offset: int
    size: int


def _slices(index: str) -> list[_Slice]:
    try:
        return [_Slice(*map(int, line.split())) for line in b"".join(bgzf.stream(index)).splitlines()]
    except (TypeError, ValueError) as error:
        raise InputError(f"{index}: the index is damaged. Index the file again.") from error


def _records_by_contig(index: str, names: Sequence[str]) -> Counter[str]:
    """About, since the index has only sizes. Empty if X or Y shares a slice, whose size then says nothing."""
    slices = [own for own in _slices(index) if 0 <= own.contig < len(names)]
    sharers = Counter((own.container, own.offset) for own in slices)
    counts: Counter[str] = Counter()
    for own in slices:
        if sharers[own.container, own.offset] == 1:
            counts[names[own.contig]] += own.size // BYTES_PER_RECORD
        elif contig_key(names[own.contig]) in ("X", "Y"):
            return Counter()
    return counts


def _is_cram(source: Source) -> bool:
    return source.head.data[:4] == b"CRAM"


def _sound_index(source: Source) -> str | None:
    """htslib only warns of a cut CRAM file, and does not notice a stale index."""
    with files.open_input(source.path) as file:
        size = file.size()
        if not file.read_at(EOF_BYTES, max(size - EOF_BYTES, 0)).endswith(_CRAM_ENDINGS):
            raise InputError(
                f"{source.path}: the file is truncated (it lacks CRAM's end-of-file marker). Copy it again."
            )
    for index in (path for path in find_indexes(source.path) if files.split(path)[1].endswith(".crai")):
        end = max((own.container + own.offset + own.size for own in _slices(index)), default=None)
        if end is None:
            return None
        if not 0 <= size - EOF_BYTES - end + 8 <= MOST_CONTAINER_HEADER_BYTES:
            raise InputError(
                f"{source.path}: the index {index} does not match the file: it is stale. Index it again."
            )
        return index
    return None


@contextlib.contextmanager
def _opened(
    source: Source, fasta: str | None, index: str | None, scratch: str
) -> Iterator["pysam.AlignmentFile"]:
    import pysam

    pysam.set_verbosity(0)
    # htslib would fetch a remote index into the working folder, and reuse it for any file of that name.
    path = files.local_copy(source.path, scratch)
    index = index and files.local_copy(index, scratch)
    try:
        with pysam.AlignmentFile(
            path,
            reference_filename=fasta,
            index_filename=index,
            check_sq=False,
            format_options=["decode_md=0"],  # nothing reads the MD and NM tags, which take time to rebuild
        ) as file:
            yield file
    except (OSError, ValueError) as error:
        raise InputError(
            f"{source.path} cannot be decoded ({error}). It is corrupt, or it is a CRAM file and --fasta "
            "is not the reference that it was written with."
        ) from error


def _fetched(file: "pysam.AlignmentFile", spans: Regions, index: str) -> Iterator["pysam.AlignedSegment"]:
    """A fetch decodes whole slices, so spans that share a slice share a fetch."""
    slice_starts: dict[int, list[int]] = {}
    for own in _slices(index):
        slice_starts.setdefault(own.contig, []).append(own.start)
    for contig, number in enumerate(spans.contig_ids(file.references)):
        starts = spans.start[spans.contig == number]
        ends = spans.end[spans.contig == number]
        slice_of = np.sort(slice_starts.get(contig, [])).searchsorted
        done = 0
        for first, stop in (
            run_edges(offsets_of(slice_of(starts[1:]) > slice_of(ends[:-1]))) if len(starts) else ()
        ):
            reads = file.fetch(tid=contig, start=int(starts[first]), stop=int(ends[stop - 1]))
            # A read that starts before the last fetch's end came with that one.
            yield from (read for read in reads if read.reference_start >= done)
            done = int(ends[stop - 1])


def to_bam(source: Source, path: str, scratch: str) -> Counter[str]:
    """Returns how many records the whole file has on each contig."""
    import pysam

    fasta = source.options.fasta
    index = None
    if _is_cram(source):
        if not fasta:
            raise InputError(f"{source.path}: a CRAM file needs its reference. Give --fasta.")
        with open_fasta(fasta, scratch) as reference:
            fasta = os.fsdecode(reference.filename)
            index = _sound_index(source)
    if not index:
        source.account.note("no index, so the whole file was scanned")
    with (
        _opened(source, fasta if _is_cram(source) else None, index, scratch) as file,
        pysam.AlignmentFile(path, "wb0", template=file) as out,
    ):
        numbers = source.regions.contig_ids(file.references).tolist()
        spans = source.regions.merged(SLACK, SLACK)
        starts = spans.start_keys().tolist()
        ends = spans.furthest_ends().tolist()
        counts = [0] * file.nreferences
        for read in _fetched(file, spans, index) if index else file.fetch(until_eof=True):
            if read.reference_id < 0:
                out.write(read)
                continue
            counts[read.reference_id] += 1
            base = numbers[read.reference_id] << 32
            span = bisect.bisect_left(ends, base + read.reference_start)
            if span < len(starts) and starts[span] <= base + (read.reference_end or read.reference_start):
                out.write(read)
            else:
                source.account.dropped["outside the regions"] += 1
        if index:
            return _records_by_contig(index, file.references)
        return Counter(dict(zip(file.references, counts, strict=True)))


def has_records(source: Source) -> bool:
    return bool(source.account.dropped["outside the regions"]) or (
        _is_cram(source) and _sound_index(source) is not None
    )
