"""Read all the files of one sample into pieces, grouped by region."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamfie.errors import InputError
from streamfie.fragments import MISSING, REGION_COUNTS, Fragments
from streamfie.options import ReadOptions
from streamfie.readers import cpgs, recognise
from streamfie.readers.pieces import Clipper, join_mates
from streamfie.readers.sheet import Sample
from streamfie.readers.source import FIRST_REACH, Account, Format, Head, ReachExceeded, ReadNames, Source
from streamfie.readers.spool import Spool
from streamfie.regions import LOW_BITS, POSITIONS, Regions, find, pack

# Joining and collapsing hold several copies of a batch.
COPIES_OF_A_BATCH = 24
LEAST_SHARE_ON_LIST = 0.5
LEAST_EVIDENCE = 10


@dataclass(frozen=True)
class Reading:
    """A sample that has been read. `batches` can be run through once."""

    formats: list[str]
    kind: str
    coordinates: str
    regions: Regions  # in the units of the sites
    account: Account
    batches: Iterator[Fragments]


def read_sample(
    sample: Sample, regions: Regions, options: ReadOptions, memory: int, names: ReadNames | None = None
) -> Reading:
    sources = [Source(Head(path), sample.name, regions, options, names=names) for path in sample.paths]
    formats = [recognise(source.head, options.format) for source in sources]
    reach = FIRST_REACH
    while True:
        try:
            return _read(
                [replace(source, reach=reach, account=Account()) for source in sources], formats, memory
            )
        except ReachExceeded as longer:
            reach = min(4 * longer.span, 2**30)


def _read(sources: list[Source], formats: list[Format], memory: int) -> Reading:
    coordinates, regions = POSITIONS, sources[0].regions
    clipper, spool, total = Clipper(regions), Spool(len(regions), memory // COPIES_OF_A_BATCH), Account()
    listed = cpgs.given(sources[0]) if formats[0].kind != REGION_COUNTS else None
    for number, (source, entry) in enumerate(zip(sources, formats, strict=True)):
        evidence = _Evidence(source, listed)
        for fragments in entry.read(source):
            pieces, used = (
                (fragments, len(fragments)) if entry.kind == REGION_COUNTS else clipper.clip(fragments)
            )
            source.account.kept += used
            source.account.dropped["no call in a region"] += len(fragments) - used
            evidence.add(pieces)
            # Read names may repeat from lane to lane.
            pieces.mates[pieces.mates != 0] += np.uint64(number << 32)
            spool.add(pieces)
        evidence.check()
        total.kept += source.account.kept
        total.dropped += source.account.dropped
        for note in source.account.notes:
            total.note(note)
    if not total.kept:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in total.dropped.most_common())
        raise InputError(
            f"{', '.join(source.path for source in sources)}: no reads with a call on the regions"
            f"{f' (dropped: {reasons})' if reasons else ''}. Check the file, and that the regions are for its genome build."
        )
    if listed:
        spool.add(clipper.clip(_as_uncalled_rows(listed.keys))[0])
    names = list(dict.fromkeys(entry.name for entry in formats))
    return Reading(names, formats[0].kind, coordinates, regions, total, map(join_mates, spool.batches()))


def _as_uncalled_rows(keys: np.ndarray) -> Fragments:
    contigs, first = np.unique(keys >> 32, return_index=True)
    calls = np.full(len(keys), MISSING)
    return Fragments.of(contigs, np.append(first, len(keys)), keys & LOW_BITS, calls, np.zeros(len(contigs)))


class _Evidence:
    """Compares a spread of a file's sites with the reference's CpGs."""

    SITES_PER_BATCH = 2000

    def __init__(self, source: Source, listed: cpgs.CpGs | None) -> None:
        self.source, self.listed = source, listed
        self.keys = [np.empty(0, np.int64)]

    def add(self, pieces: Fragments) -> None:
        if self.listed:
            calls = np.arange(0, len(pieces.sites), len(pieces.sites) // self.SITES_PER_BATCH + 1)
            regions = pieces.groups[np.searchsorted(pieces.offsets, calls, side="right") - 1]
            self.keys.append(pack(self.source.regions.contig[regions], pieces.sites[calls]))

    def check(self) -> None:
        keys = np.unique(np.concatenate(self.keys))
        if self.listed and len(keys) >= LEAST_EVIDENCE:
            share = np.mean(find(self.listed.keys, keys) >= 0)
            if share < LEAST_SHARE_ON_LIST:
                hint = cpgs.shift_hint(keys, self.listed.keys)
                raise cpgs.mismatch(
                    self.source, f"only {share:.0%} of {len(keys):,} sites checked are CpGs there{hint}"
                )
