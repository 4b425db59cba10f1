"""Move an atlas between files and between coordinate systems."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfie.atlas import PARTS, Atlas, Counts
from streamfie.atlas.formats import export, published
from streamfie.atlas.loading import read_atlas, read_regions
from streamfie.atlas.summary import cpgs_in
from streamfie.core.ragged import LOW_BITS, find, pack
from streamfie.core.regions import CPG_INDICES, NO_INDEX, POSITIONS, Regions
from streamfie.errors import InputError, UsageError, redacted, some
from streamfie.io import files
from streamfie.io.outputs import ListedOutputs
from streamfie.io.progress import log
from streamfie.options import ReadOptions
from streamfie.readers import cpgs
from streamfie.readers.source import Head, Source


def export_atlas(
    atlas: Atlas, out: files.PathLike, inputs: Sequence[files.PathLike | None] = ()
) -> list[str]:
    """Write every part of an atlas as the published tables, in the folder `out`. Returns their names.

    inputs: the files that it was read from, which must not be replaced.
    """
    if atlas.coordinates != POSITIONS:
        raise InputError(
            "The published tables cannot say that CpGs are indices. Run `streamfie atlas convert --to positions` first."
        )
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
    own: dict[str, str] = {}
    if len(paths) == 1 and (names := [name for name in files.list_folder(paths[0]) if export.is_own(name)]):
        own = {name: files.join(paths[0], name) for name in names}
        regions, thetas = own.pop(export.REGIONS, None), own.pop(export.THETAS, None)
        extras = (export.PERCENT_U, export.UXM_DEPTHS, export.STATES, export.DONORS)
        paths = [path for name, path in own.items() if name not in extras]
    parts = [read_atlas(path, thetas if thetas and published.holds_lambdas(path) else None) for path in paths]
    if thetas and not any(part.epistates for part in parts):
        raise UsageError("--thetas goes with an Epistate lambdas table, and none was given.")
    atlas = replace(parts[0], provenance={"imported": redacted(paths)})
    for path, part in zip(paths[1:], parts[1:], strict=True):
        if part.cell_types != atlas.cell_types:
            raise InputError(
                f"{path} and {paths[0]} differ in their cell types, or in their order. Import tables of one atlas."
            )
        for name in (name for name in PARTS if getattr(part, name)):
            if getattr(atlas, name):
                raise InputError(
                    f"{path} holds {name}, and so does an earlier table. Give one table of each kind."
                )
            atlas = replace(atlas, **{name: getattr(part, name)})
    tabled = atlas.classes or atlas.epistates
    atlas = replace(
        atlas, markers=read_regions(regions) if regions else tabled.markers if tabled else atlas.markers
    )
    if export.STATES in own:
        atlas = replace(atlas, states=export.read_states(own[export.STATES], len(atlas.cell_types)))
    if export.DONORS in own:
        atlas = replace(atlas, donors=export.read_donors(own[export.DONORS], atlas.cell_types))
    if (depths := own.get(export.UXM_DEPTHS)) and atlas.classes:
        atlas = replace(
            atlas, classes=replace(atlas.classes, depth=published.read_depths(depths, atlas.classes))
        )
    return _with_state_sites(atlas)


def _with_state_sites(atlas: Atlas) -> Atlas:
    """Thetas have no positions of their own; per-CpG counts over the same CpGs do."""
    counts, states = atlas.counts, atlas.epistates
    if counts and states and states.sites is None and not counts.is_summed:
        rows, lengths = cpgs_in(counts.loci, states.markers)
        if (lengths == np.diff(states.offsets)).all():
            return replace(atlas, epistates=replace(states, sites=counts.loci.start[rows]))
    return atlas


class _Dictionary:
    def __init__(self, markers: Regions, options: ReadOptions) -> None:
        listed = cpgs.given(Source(Head(""), "", markers, options), numbered=True)
        if listed is None:
            raise UsageError("Give the CpG dictionary with --cpgs, or the genome with --fasta.")
        self.markers, self.path, self.positions = markers, options.cpgs or options.fasta, listed.keys
        self.indices = listed.index_keys

    def _contigs(self, regions: Regions) -> np.ndarray:
        return self.markers.contig_ids(regions.contigs)[regions.contig]

    def moved(self, regions: Regions, repeats: np.ndarray | int, sites: np.ndarray, to: str) -> np.ndarray:
        """Sites, of which each region has `repeats`, in the other coordinates."""
        source, target = (self.indices, self.positions) if to == POSITIONS else (self.positions, self.indices)
        places = find(source, pack(np.repeat(self._contigs(regions), repeats), sites))
        if (places < 0).any():
            raise InputError(
                f"{self.path} lacks {(places < 0).sum():,} of the atlas's {len(sites):,} CpGs "
                f"(such as {some(sites[places < 0])}). "
                f"It is of another genome build, or the atlas is already in {to.replace('cpg_', 'CpG ')}."
            )
        return target[places] & LOW_BITS

    def numbered(self, regions: Regions) -> Regions:
        first, stop = (
            np.searchsorted(self.positions, pack(self._contigs(regions), edge))
            for edge in (regions.start, regions.end)
        )
        indices, held = np.append(self.indices & LOW_BITS, 0), stop > first
        return replace(
            regions,
            start_cpg=np.where(held, indices[first], NO_INDEX),
            end_cpg=np.where(held, indices[stop - 1] + 1, NO_INDEX),
        )

    def placed(self, regions: Regions) -> Regions:
        """Regions whose start and end are indices, as positions."""
        first, last = (self.moved(regions, 1, edge, POSITIONS) for edge in (regions.start, regions.end - 1))
        return replace(regions, start=first, end=last + 2, start_cpg=regions.start, end_cpg=regions.end)


def convert_atlas(atlas: Atlas, to: str, cpgs: str | None = None, fasta: str | None = None) -> Atlas:
    """Move an atlas's CpGs to `positions` or to `cpg_indices`. Markers then carry both."""
    if to == CPG_INDICES == atlas.coordinates:
        return atlas
    # CelFiE-ISH's tables for pat input have indices throughout, and nothing in them says so.
    is_all_indices = to == POSITIONS == atlas.coordinates
    scope = (
        replace(atlas.markers, start=atlas.markers.start * 0, end=atlas.markers.end * 0 + 2**31 - 8)
        if is_all_indices
        else atlas.markers
    )
    dictionary = _Dictionary(
        scope, ReadOptions(cpgs=cpgs and files.absolute(cpgs), fasta=fasta and files.absolute(fasta))
    )
    if is_all_indices:
        log.info("Taking every coordinate of the atlas as a CpG index")
    move_regions = dictionary.placed if is_all_indices else dictionary.numbered
    counts, states, classes = atlas.counts, atlas.epistates, atlas.classes
    if counts and counts.is_summed:
        counts = replace(counts, loci=move_regions(counts.loci))
    elif counts:
        sites = dictionary.moved(counts.loci, 1, counts.loci.start, to)
        counts = Counts(replace(counts.loci, start=sites, end=sites + 1), counts.methylated, counts.depth)
    if states:
        moved = (
            None
            if states.sites is None
            else dictionary.moved(states.markers, np.diff(states.offsets), states.sites, to)
        )
        states = replace(states, markers=move_regions(states.markers), sites=moved)
    if classes:
        classes = replace(classes, markers=move_regions(classes.markers))
    return replace(
        atlas,
        markers=move_regions(atlas.markers),
        counts=counts,
        epistates=states,
        classes=classes,
        coordinates=to,
        states=atlas.states and replace(atlas.states, markers=move_regions(atlas.states.markers)),
    )
