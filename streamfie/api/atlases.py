"""Move an atlas between files and between coordinate systems."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streamfie.atlas import Atlas
from streamfie.atlas.formats import export, published
from streamfie.atlas.loading import read_atlas, read_regions
from streamfie.core.regions import CPG_INDICES, POSITIONS
from streamfie.errors import InputError, UsageError, redacted
from streamfie.io import files
from streamfie.io.outputs import ListedOutputs
from streamfie.io.progress import log
from streamfie.options import ReadOptions
from streamfie.readers.dictionary import Dictionary


def export_atlas(
    atlas: Atlas, out: files.PathLike, inputs: Sequence[files.PathLike | None] = ()
) -> list[str]:
    """Write every part of an atlas as the published tables, in the folder `out`. Returns their names.

    inputs: the files that it was read from, which must not be replaced.
    """
    contents = export.tables_of(atlas)
    outputs = ListedOutputs(files.absolute(out), inputs, "tables")
    # Importing the folder would take any table of these names for a part of this atlas.
    outputs.require_free(list(filter(export.is_own, files.list_folder(outputs.folder))))
    outputs.publish(contents)
    return list(contents)


def import_atlas(
    tables: Sequence[files.PathLike],
    thetas: files.PathLike | None = None,
    regions: files.PathLike | None = None,
) -> Atlas:
    """One atlas from published tables of the same cell types, or from a folder that `export_atlas` wrote."""
    paths = [files.absolute(path) for path in tables]
    if len(paths) == 1 and any(map(export.is_own, files.list_folder(paths[0]))):
        return _import_folder(paths[0])
    return _import_tables(paths, thetas, regions)


def _import_tables(paths: list[str], thetas: files.PathLike | None, regions: files.PathLike | None) -> Atlas:
    atlases = [_read_table(path, thetas) for path in paths]
    if thetas and not any(atlas.epistates for atlas in atlases):
        raise UsageError("--thetas goes with an Epistate lambdas table, and none was given.")
    parts: dict[str, Any] = {}
    for path, atlas in zip(paths, atlases, strict=True):
        if atlas.cell_types != atlases[0].cell_types:
            raise InputError(
                f"{path} and {paths[0]} differ in their cell types, or in their order. Import tables of one atlas."
            )
        for part in atlas.parts:
            if parts.setdefault(part.name, part) is not part:
                raise InputError(
                    f"{path} holds {part.name}, and so does an earlier table. Give one table of each kind."
                )
    coordinates = next((atlas for atlas in atlases if atlas.counts), atlases[0]).coordinates
    atlas = replace(atlases[0], coordinates=coordinates, provenance={"imported": redacted(paths)}, **parts)
    if regions:
        atlas = replace(atlas, markers=read_regions(regions))
    elif by_marker := atlas.classes or atlas.epistates:
        atlas = replace(atlas, markers=by_marker.markers)
    return _with_theta_sites(atlas)


def _read_table(path: str, thetas: files.PathLike | None) -> Atlas:
    if files.split(path)[1] == export.COUNTS_BY_INDEX:
        return replace(published.read(path, None), coordinates=CPG_INDICES)
    return read_atlas(path, thetas if thetas and published.holds_lambdas(path) else None)


def _import_folder(folder: str) -> Atlas:
    paths = {name: files.join(folder, name) for name in files.list_folder(folder) if export.is_own(name)}
    extras = (
        export.REGIONS,
        export.THETAS,
        export.PERCENT_U,
        export.UXM_DEPTHS,
        export.STATES,
        export.DONORS,
    )
    tables = [path for name, path in paths.items() if name not in extras]
    if not tables:
        raise InputError(
            f"{folder} has no table of counts, lambdas or UXM fractions. Export the atlas again."
        )
    atlas = _import_tables(tables, paths.get(export.THETAS), paths.get(export.REGIONS))
    if export.STATES in paths:
        atlas = replace(atlas, states=export.read_states(paths[export.STATES], len(atlas.cell_types)))
    if export.DONORS in paths:
        atlas = replace(atlas, donors=export.read_donors(paths[export.DONORS], atlas.cell_types))
    if export.UXM_DEPTHS in paths and atlas.classes:
        depth = published.read_depths(paths[export.UXM_DEPTHS], atlas.classes)
        atlas = replace(atlas, classes=replace(atlas.classes, depth=depth))
    return atlas


def _with_theta_sites(atlas: Atlas) -> Atlas:
    """Thetas have no positions of their own; per-CpG counts over the same CpGs do."""
    if not atlas.counts or atlas.counts.is_summed or not atlas.epistates or atlas.epistates.sites is not None:
        return atlas
    rows, n_cpgs = atlas.counts.rows_within(atlas.epistates.markers.measured_in(atlas.coordinates))
    if (n_cpgs != atlas.epistates.n_cpgs).any():
        return atlas
    return replace(atlas, epistates=replace(atlas.epistates, sites=atlas.counts.loci.start[rows]))


def convert_atlas(atlas: Atlas, to: str, cpgs: str | None = None, fasta: str | None = None) -> Atlas:
    """Move an atlas's CpGs to `positions` or to `cpg_indices`. Markers then carry both."""
    if to == CPG_INDICES == atlas.coordinates:
        return atlas
    # CelFiE-ISH's tables for pat input have indices throughout, and nothing in them says so.
    is_all_indices = to == POSITIONS == atlas.coordinates
    genome = ReadOptions(cpgs=cpgs and files.absolute(cpgs), fasta=fasta and files.absolute(fasta))
    dictionary = Dictionary.load(genome, atlas.markers, to, is_all_indices)
    if is_all_indices:
        log.info("Taking every coordinate of the atlas as a CpG index")
    moved = atlas.with_each_part(lambda part: part.moved(dictionary))
    return replace(moved, markers=dictionary.regions(atlas.markers), coordinates=to)
