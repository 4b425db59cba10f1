"""Select markers from genome-wide donors: a matrix of counts, or a sheet of samples."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamfie.atlas import Counts, editing
from streamfie.atlas.formats import export
from streamfie.atlas.loading import read_regions
from streamfie.atlas.markers import Groups, Marker, Stretch, select
from streamfie.core.fragments import REGION_COUNTS
from streamfie.core.regions import POSITIONS, Regions
from streamfie.engine import cluster, stretches
from streamfie.engine.donor_samples import read_donors, stored_donors
from streamfie.engine.reading import checked
from streamfie.errors import InputError, UsageError, some
from streamfie.io import files, tsv
from streamfie.io.outputs import ListedOutputs
from streamfie.io.progress import log, track
from streamfie.options import Compute, MarkerOptions, ReadOptions
from streamfie.readers.sample import are_by_index, formats_of
from streamfie.readers.sheet import Sheet, SheetLike

# As in UXM's smaller atlas.
ENOUGH_MARKERS = 25


@dataclass(frozen=True)
class Selection:
    targets: list[str]
    markers: list[Marker]
    good: list[int]  # for each target, its markers that reach the least gap
    failed: dict[str, str]  # references that could not be read


@dataclass(frozen=True)
class _Scope:
    cell_types: list[str]
    counts: Iterator[Stretch]
    failed: dict[str, str]
    blocks: Regions | None = None  # if each is judged whole


def select_markers(
    *,
    out: files.PathLike,
    matrix: files.PathLike | None = None,
    samples: SheetLike | None = None,
    include: files.PathLike | None = None,
    options: MarkerOptions | None = None,
    reading: ReadOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Selection:
    """Write markers.tsv, and summed.tsv with each marker's counts, into the folder `out`."""
    if (matrix is None) == (samples is None):
        raise UsageError("Give the references as either --samples or --matrix.")
    options = options or MarkerOptions()
    out = files.absolute(out)
    allowed = read_regions(include) if include else None
    sheet = None if samples is None else Sheet.of(samples)
    outputs = ListedOutputs(out, (matrix, sheet.path if sheet else None, include), "markers")
    outputs.require_free(("markers.tsv", "summed.tsv"))
    with contextlib.ExitStack() as stack:
        if sheet:
            reading = replace(reading or ReadOptions(), as_counts=True)
            workers = stack.enter_context(cluster.connect(compute or Compute(), client))
            scope = _from_sheet(sheet, allowed, options, reading, workers, out, stack)
        else:
            scope = _Scope(*stretches.from_matrix(files.absolute(matrix or "")), {})
        groups = editing.groups_of(options.group, scope.cell_types)
        if len(groups) < 2:
            raise UsageError("Markers tell two or more targets apart, and there is only one.")
        markers = _choose(scope, allowed, list(groups.values()), options)
    if not markers:
        raise InputError(
            "No marker was found. Lower --min-depth or --min-gap, or check that --include is of this genome. "
            "Among few sites, lower --top too: one that two targets choose goes to neither."
        )
    targets = [marker.target for marker in markers if marker.score >= options.min_gap]
    good = [targets.count(target) for target in range(len(groups))]
    enough = min(options.top, ENOUGH_MARKERS)
    if few := [f"{name} ({count})" for name, count in zip(groups, good, strict=True) if count < enough]:
        log.warning("Too few good markers: %s. Group similar types, or add donors.", some(few, 50))
    outputs.publish(_tables(markers, list(groups), scope.cell_types))
    return Selection(list(groups), markers, good, scope.failed)


def _from_sheet(
    sheet: Sheet,
    allowed: Regions | None,
    options: MarkerOptions,
    reading: ReadOptions,
    workers: cluster.Workers,
    out: str,
    stack: contextlib.ExitStack,
) -> _Scope:
    cohort = read_donors(sheet)
    if any(entry.kind == REGION_COUNTS for entry in formats_of(cohort, reading)):
        raise InputError(
            f"{sheet} lists counts that are summed over windows. Markers are chosen from single CpGs."
        )
    if allowed and are_by_index(cohort, allowed, reading):
        log.info(
            "With no CpG dictionary, the rows of --include are judged whole. Give --cpgs to look within them"
        )
        pieces = allowed
    else:
        within = (
            allowed.merged(options.window, options.window) if allowed else stretches.whole_genome(reading)
        )
        pieces = stretches.in_pieces(within)
    donors = stack.enter_context(stored_donors(cohort, pieces, checked(reading, pieces), workers, None, out))
    if donors.coordinates == POSITIONS:
        return _Scope(list(donors.by_type), stretches.from_donors(donors, pieces), donors.failed)
    least_cpgs = options.block_cpgs if options.method == "haplotype" else 1
    counts = stretches.from_whole_blocks(donors, pieces, least_cpgs)
    return _Scope(list(donors.by_type), counts, donors.failed, blocks=pieces)


def _choose(scope: _Scope, allowed: Regions | None, groups: Groups, options: MarkerOptions) -> list[Marker]:
    counts = track(scope.counts, None, "Selecting", "block")
    if scope.blocks:
        chosen = select(counts, groups, replace(options, block_cpgs=1, window=0))
        return [_as_block(marker, scope.blocks) for marker in chosen]
    if allowed:
        counts = (stretch.only_within(allowed) for stretch in counts)
    return select(counts, groups, options)


def _as_block(marker: Marker, blocks: Regions) -> Marker:
    row = marker.site // stretches.BLOCK_STEP
    start, end, start_cpg, end_cpg = (
        int(column[row]) for column in (blocks.start, blocks.end, blocks.start_cpg, blocks.end_cpg)
    )
    return replace(
        marker,
        start=start,
        end=end,
        site=start,
        cpg_indices=(start_cpg, end_cpg),
        methylated=np.rint(marker.methylated * (end_cpg - start_cpg)),
        depth=np.rint(marker.depth * (end_cpg - start_cpg)),
    )


def _tables(markers: list[Marker], targets: Sequence[str], cell_types: Sequence[str]) -> dict[str, bytes]:
    has_indices = bool(markers[0].cpg_indices)
    # A table with indices is wgbstools', which begins at the 1-based first C.
    rows = (
        (m.contig, m.start + has_indices, m.end, *m.cpg_indices, targets[m.target], m.score, m.site)
        for m in markers
    )
    starts, ends = np.array([(m.start, m.end) for m in markers]).T
    loci, places = Regions.of([m.contig for m in markers], np.arange(len(markers)), starts, ends)
    sums = np.empty((2, len(loci), len(cell_types)))
    sums[:, places] = [m.methylated for m in markers], [m.depth for m in markers]
    header = [*export.BLOCK_HEADER[: 5 if has_indices else 3], "target", "score", "site"]
    return {
        "markers.tsv": tsv.to_tsv(header, rows),
        "summed.tsv": export.counts_table(cell_types, Counts(loci, sums[0], sums[1], is_summed=True)),
    }
