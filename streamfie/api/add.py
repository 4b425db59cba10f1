"""Add cell types to an atlas, from their donors' samples."""

from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

from streamfie.api.build import atlas_from, provenance_of
from streamfie.atlas import Atlas, editing
from streamfie.atlas.formats.parquet import require_room, write_atlas
from streamfie.atlas.loading import read_atlas
from streamfie.atlas.summary import standing_of
from streamfie.core.fragments import READS
from streamfie.engine import cluster
from streamfie.engine.donor_samples import DonorSamples, over_donors, read_donors, stored_donors
from streamfie.engine.fitting import Fitting
from streamfie.engine.planning import stamp_files
from streamfie.engine.reading import checked
from streamfie.errors import InputError, some
from streamfie.io import files
from streamfie.io.progress import log
from streamfie.models import choose, served_by
from streamfie.models.new_types import probe_of, shaped_like, tally_new
from streamfie.models.profiles import LEAST_MARKERS_APART
from streamfie.options import BuildOptions, Compute, FitOptions, ReadOptions
from streamfie.quality.checks import checked_subsample
from streamfie.readers.cohort import Sample
from streamfie.readers.sheet import Sheet, SheetLike

NEAREST_NAMED = 3


def add_to_atlas(
    *,
    atlas: files.PathLike | Atlas,
    samples: SheetLike,
    out: files.PathLike,
    thetas: files.PathLike | None = None,
    store: files.PathLike | None = None,
    reading: ReadOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Atlas:
    """Add the cell types of a sheet with the columns sample, path and cell_type, and save the atlas as `out`.

    An atlas whose own donors are still where they were is built again, with all of them. Any other gains columns.
    """
    sheet = Sheet.of(samples)
    require_room(out, (sheet.path, thetas, None if isinstance(atlas, Atlas) else atlas))
    before = atlas if isinstance(atlas, Atlas) else read_atlas(atlas, thetas)
    out = files.absolute(out)
    added = read_donors(sheet, least_types=1)
    names = list(dict.fromkeys(sample.metadata["cell_type"] for sample in added))
    reading = _with_genome_of(before, reading or ReadOptions())
    earlier = _earlier_donors(before, reading, added)
    _require_new(names, before, sheet, may_exist=bool(earlier))
    reading = checked(reading, before.markers)
    with (
        cluster.connect(compute or Compute(), client) as workers,
        stored_donors([*earlier, *added], before.markers, reading, workers, store, out) as donors,
    ):
        if earlier:
            log.info("Building again, from the atlas's %d donors and the %d new", len(earlier), len(added))
            made = atlas_from(donors, before.markers, _recorded(before, BuildOptions), reading, workers)
        else:
            made = _extended(before, donors, reading, workers)
    if lost := [name for name in served_by(before) if name not in served_by(made)]:
        log.warning("The atlas no longer serves %s, which need reads of every cell type", ", ".join(lost))
    write_atlas(made, out)
    for name in names:
        _say_standing(made, name)
    return made


def _recorded(atlas: Atlas, kind: type[Any]) -> Any:
    """The options of this kind with which it was built, or else the defaults."""
    recorded = atlas.provenance.get("options", {})
    return kind(**{own.name: recorded[own.name] for own in fields(kind) if own.name in recorded})


def _with_genome_of(atlas: Atlas, reading: ReadOptions) -> ReadOptions:
    recorded = _recorded(atlas, ReadOptions)
    genome = recorded.cpgs or recorded.fasta
    if reading.cpgs or reading.fasta or not (genome and files.may_be_read(genome)):
        return reading
    return replace(reading, cpgs=recorded.cpgs, fasta=recorded.fasta)


def _earlier_donors(atlas: Atlas, reading: ReadOptions, added: list[Sample]) -> list[Sample]:
    """Those that it was built from, if reading them beside the new ones would give the same again."""
    references = atlas.provenance.get("references", [])
    earlier = [
        Sample(own["sample"], tuple(own["paths"]), {"cell_type": own["cell_type"]}) for own in references
    ]
    recorded = _recorded(atlas, ReadOptions)
    genome = {"cpgs": reading.cpgs, "fasta": reading.fasta}
    obstacles = [
        f"{some(donor.paths)} has moved or changed"
        for donor, own in zip(earlier, references, strict=True)
        if stamp_files(donor)[0] != own["inputs"]["files"]
    ]
    if "edits" in atlas.provenance:
        obstacles.append("its cell types have been edited")
    if asdict(recorded) | genome != asdict(reading) or (
        (recorded.cpgs or recorded.fasta) and not any(genome.values())
    ):
        obstacles.append("they were read with other options, or another genome file")
    if references and obstacles:
        log.info(
            "The atlas cannot be built again from its own donors, since %s. It gains columns", obstacles[0]
        )
        return []
    if repeated := sorted({donor.name for donor in earlier} & {donor.name for donor in added}):
        raise InputError(
            f"{added[0].sheet}: the atlas already has {some(repeated)}. List only the new donors."
        )
    return earlier


def _require_new(names: list[str], atlas: Atlas, sheet: Sheet, may_exist: bool) -> None:
    known = {name.casefold(): name for name in atlas.cell_types}
    for name in names:
        if name.casefold() in known and not (may_exist and name in atlas.cell_types):
            raise InputError(
                f"{sheet}: the atlas already has {known[name.casefold()]}. Give the new type another name; "
                "`streamfie atlas merge` can then pool the two, or `atlas subset` drop the old one."
            )


def _extended(atlas: Atlas, donors: DonorSamples, reading: ReadOptions, workers: cluster.Workers) -> Atlas:
    _require_matching(atlas, donors)
    min_cpgs = atlas.classes.min_cpgs if atlas.classes else BuildOptions.min_cpgs
    summarise = partial(tally_new, min_cpgs=min_cpgs, probe=probe_of(atlas, donors.coordinates))
    tallied = over_donors(summarise, donors, atlas.markers, workers)
    new = shaped_like(atlas, tallied, tuple(donors.by_type), donors.coordinates)
    if (atlas.classes or atlas.epistates) and not donors.have_reads:
        log.warning(
            "Some new types have only counts, so what the atlas needs of reads is estimated from their means"
        )
    provenance = provenance_of(donors, BuildOptions(min_cpgs=min_cpgs), reading)
    made = editing.add_cell_types(atlas, replace(new, provenance=provenance))
    return replace(made, provenance=made.provenance | {"failed": donors.failed})


def _require_matching(atlas: Atlas, donors: DonorSamples) -> None:
    """As a fit would refuse a sample of another genome build."""
    if donors.are_summed and atlas.counts and not atlas.counts.is_summed:
        raise InputError(
            "The new donors' counts are summed over windows, and the atlas's are not. Give per-CpG files."
        )
    options = FitOptions()
    bound = (atlas, atlas.markers, donors.coordinates, options)
    try:
        has_reads = not atlas.counts or any(stored.receipt.kind == READS for stored in donors.each)
        fitting = Fitting.of(choose(None, atlas, has_reads, joint=False)(*bound), *bound)
        for stored in donors.each:
            checked_subsample(stored, fitting.expected, has_unknowns=True)
    except InputError as error:
        raise InputError(f"The new donors do not suit the atlas: {error}") from error


def _say_standing(atlas: Atlas, name: str) -> None:
    standing = standing_of(atlas, name)
    nearest = ", ".join(
        f"{other} (apart at {markers} markers)" for other, markers in standing.nearest[:NEAREST_NAMED]
    )
    if standing.own_markers >= LEAST_MARKERS_APART:
        log.info("%s has %d markers of its own. It is most like %s", name, standing.own_markers, nearest)
    else:
        log.warning(
            "%s has %d markers of its own, which is too few. It will be confused with any type that the atlas lacks, "
            "and with %s. Choose markers for it with `streamfie atlas markers`.",
            name,
            standing.own_markers,
            nearest,
        )
