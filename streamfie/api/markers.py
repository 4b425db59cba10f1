"""Select markers from genome-wide donors: a matrix of counts, or a sheet of samples."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamfie.atlas import Counts, editing
from streamfie.atlas.formats import export
from streamfie.atlas.loading import read_regions
from streamfie.atlas.markers import Marker, select
from streamfie.core.regions import Regions
from streamfie.engine import cluster, stretches
from streamfie.engine.donor_samples import stored_donors
from streamfie.engine.reading import checked
from streamfie.errors import InputError, UsageError, some
from streamfie.io import files, tsv
from streamfie.io.outputs import ListedOutputs
from streamfie.io.progress import log, track
from streamfie.options import Compute, MarkerOptions, ReadOptions
from streamfie.readers.sheet import Sheet, SheetLike

# As in UXM's smaller atlas.
ENOUGH_MARKERS = 25


@dataclass(frozen=True)
class Selection:
    targets: list[str]
    markers: list[Marker]
    good: list[int]  # for each target, its markers that reach the least gap
    failed: dict[str, str]  # references that could not be read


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
    failed: dict[str, str] = {}
    with contextlib.ExitStack() as stack:
        if matrix:
            cell_types, counts = stretches.from_matrix(files.absolute(matrix))
        elif sheet:
            reading = replace(reading or ReadOptions(), as_counts=True)
            scope = (
                allowed.merged(options.window, options.window) if allowed else stretches.whole_genome(reading)
            )
            pieces = stretches.in_pieces(scope)
            workers = stack.enter_context(cluster.connect(compute or Compute(), client))
            donors = stack.enter_context(
                stored_donors(sheet, pieces, checked(reading, pieces), workers, None, out)
            )
            cell_types = list(donors.by_type)
            counts = stretches.from_donors(donors, pieces)
            failed = donors.failed
        groups = editing.groups_of(options.group, cell_types)
        if len(groups) < 2:
            raise UsageError("Markers tell two or more targets apart, and there is only one.")
        if allowed:
            counts = (stretch.only_within(allowed) for stretch in counts)
        markers = select(track(counts, None, "Selecting", "block"), list(groups.values()), options)
    if not markers:
        raise InputError(
            "No marker was found. Lower --min-depth or --min-gap, or check that --include is of this genome."
        )
    targets = [marker.target for marker in markers if marker.score >= options.min_gap]
    good = [targets.count(target) for target in range(len(groups))]
    enough = min(options.top, ENOUGH_MARKERS)
    if few := [f"{name} ({count})" for name, count in zip(groups, good, strict=True) if count < enough]:
        log.warning("Too few good markers: %s. Group similar types, or add donors.", some(few, 50))
    outputs.publish(_tables(markers, list(groups), cell_types))
    return Selection(list(groups), markers, good, failed)


def _tables(markers: list[Marker], targets: Sequence[str], cell_types: Sequence[str]) -> dict[str, bytes]:
    rows = ((m.contig, m.start, m.end, targets[m.target], m.score, m.site) for m in markers)
    starts, ends = np.array([(m.start, m.end) for m in markers]).T
    loci, places = Regions.of([m.contig for m in markers], np.arange(len(markers)), starts, ends)
    sums = np.empty((2, len(loci), len(cell_types)))
    sums[:, places] = [m.methylated for m in markers], [m.depth for m in markers]
    table = tsv.to_tsv(["chr", "start", "end", "target", "score", "site"], rows)
    return {
        "markers.tsv": table,
        "summed.tsv": export.counts_table(cell_types, Counts(loci, sums[0], sums[1], is_summed=True)),
    }
