"""`streamfie atlas`: build, inspect and edit atlases."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import streamfie
from streamfie.cli import show
from streamfie.cli.flags import exit_status, path, with_options
from streamfie.errors import UsageError
from streamfie.io.progress import log
from streamfie.options import BuildOptions, Compute, MarkerOptions, ReadOptions, ValidateOptions

if TYPE_CHECKING:
    from streamfie.atlas import Atlas

source = click.argument("source", metavar="ATLAS")
thetas = path("--thetas", "Thetas, if the atlas is an Epistate lambdas table.", "FILE", required=False)
out = path("--out", "The atlas to write, a Parquet file.")
references = path("--samples", "Sheet with the columns sample, path and cell_type.", "SHEET")
regions = path("--regions", "BED file, marker table or atlas.", "FILE")
store = path(
    "--store",
    "Keep the references in this store, so that a later run reads only what changed.",
    required=False,
)


@click.group()
def atlas() -> None:
    """Build, inspect and edit atlases."""


def _say_what_it_serves(made: "Atlas") -> None:
    from streamfie.models import served_by

    log.info(
        "%d cell types, %d markers; it serves %s",
        len(made.cell_types),
        len(made.markers),
        ", ".join(served_by(made)),
    )


def _save(make: Callable[[], "Atlas"], out: str, *inputs: str | None) -> None:
    from streamfie.atlas.formats.parquet import require_room

    require_room(out, inputs)
    made = make()
    streamfie.write_atlas(made, out)
    _say_what_it_serves(made)


@atlas.command()
@references
@regions
@out
@store
@with_options(options=BuildOptions, reading=ReadOptions, compute=Compute)
def build(**given: Any) -> int:
    """Build an atlas for every model from reference samples."""
    made = streamfie.build_atlas(**given)
    _say_what_it_serves(made)
    return exit_status(1, len(made.provenance["failed"]))


@atlas.command()
@references
@regions
@path("--out", "Folder for the tables and the figure.", "DIR")
@store
@with_options(options=ValidateOptions, reading=ReadOptions, compute=Compute)
def validate(**given: Any) -> int:
    """Measure each cell type's error and detection limit, by leaving donors out."""
    found = streamfie.validate_atlas(**given)
    show.validated(found, given["out"])
    return exit_status(1, int(found.donors["flags"].str.starts_with("not read").sum()))


@atlas.command()
@path("--samples", "Sheet with the columns sample, path and cell_type.", "SHEET", required=False)
@path("--matrix", "Or a table with a (methylated, depth) pair for each cell type.", "FILE", required=False)
@path("--include", "Choose only within these regions, such as a capture panel.", "FILE", required=False)
@path("--out", "Folder for markers.tsv and summed.tsv.", "DIR")
@with_options(options=MarkerOptions, reading=ReadOptions, compute=Compute)
def markers(**given: Any) -> int:
    """Choose markers from genome-wide references."""
    chosen = streamfie.select_markers(**given)
    found = [
        sum(marker.target == target for marker in chosen.markers) for target in range(len(chosen.targets))
    ]
    show.table(["target", "markers", "good"], list(zip(chosen.targets, found, chosen.good, strict=True)))
    return exit_status(1, len(chosen.failed))


@atlas.command()
@source
@thetas
@path("--figure", "Also draw the markers as a heat map (.svg, .pdf or .png).", "FILE", required=False)
@with_options()
def summary(source: str, thetas: str | None, figure: str | None) -> None:
    """Show each cell type's markers, and the pairs that are hard to separate."""
    from streamfie.atlas.summary import overview

    loaded = streamfie.read_atlas(source, thetas)
    seen = overview(loaded)
    _say_what_it_serves(loaded)
    show.table(["cell type", "markers where it stands out", "markers without a value"], seen.cell_types)
    click.echo()
    show.table(["hardest to separate", "from", "markers that differ"], seen.hard_pairs[:10])
    if figure:
        from streamfie.results.report.figures import marker_heat_map, save

        save(marker_heat_map(seen, loaded.cell_types), figure)


@atlas.command()
@source
@thetas
@out
@click.option("--cell-types", multiple=True, metavar="A,B", help="Keep only these.")
@click.option("--exclude", multiple=True, metavar="A,B", help="Leave these out.")
@with_options()
def subset(
    source: str, thetas: str | None, out: str, cell_types: tuple[str, ...], exclude: tuple[str, ...]
) -> None:
    """Keep some of the cell types."""
    _save(
        lambda: streamfie.subset_atlas(streamfie.read_atlas(source, thetas), cell_types, exclude), out, source
    )


@atlas.command()
@source
@thetas
@out
@click.option(
    "--group", multiple=True, required=True, metavar="NAME=A,B", help="Pool these; may be repeated."
)
@with_options()
def merge(source: str, thetas: str | None, out: str, group: tuple[str, ...]) -> None:
    """Pool cell types into one."""
    _save(lambda: streamfie.merge_cell_types(streamfie.read_atlas(source, thetas), group), out, source)


@atlas.command()
@source
@click.argument("other", required=False)
@path("--samples", "Or a sheet of the new donors: sample, path and cell_type.", "SHEET", required=False)
@thetas
@out
@store
@with_options(reading=ReadOptions, compute=Compute)
def add(source: str, other: str | None, **given: Any) -> int:
    """Add cell types to ATLAS: those of the atlas OTHER that it lacks, or those of some samples."""
    if (other is None) == (given["samples"] is None):
        raise UsageError("Give the new cell types as either a second atlas or --samples.")
    if other:
        inputs = (source, given["thetas"])
        _save(
            lambda: streamfie.add_cell_types(streamfie.read_atlas(*inputs), streamfie.read_atlas(other)),
            given["out"],
            other,
            *inputs,
        )
        return 0
    made = streamfie.add_to_atlas(atlas=source, **given)
    _say_what_it_serves(made)
    return exit_status(1, len(made.provenance["failed"]))


@atlas.command("import")
@click.argument("tables", nargs=-1, required=True)
@thetas
@path("--regions", "The markers, if a per-CpG table is all there is.", "FILE", required=False)
@out
@with_options()
def import_(tables: tuple[str, ...], thetas: str | None, regions: str | None, out: str) -> None:
    """Make one atlas of published tables, or of a folder that export wrote."""
    _save(lambda: streamfie.import_atlas(tables, thetas, regions), out, *tables, regions)


@atlas.command()
@source
@thetas
@path("--out", "Folder for the tables.", "DIR")
@with_options()
def export(source: str, thetas: str | None, out: str) -> None:
    """Write the tables that CelFiE-ISH, CelFiE and UXM read."""
    written = streamfie.export_atlas(streamfie.read_atlas(source, thetas), out, (source, thetas))
    log.info("Wrote %s", ", ".join(written))


@atlas.command()
@source
@thetas
@click.option("--to", type=click.Choice(["positions", "cpg_indices"]), required=True)
@path("--cpgs", "wgbstools CpG dictionary, or a whole CpG list.", "FILE", required=False)
@path("--fasta", "Or the genome.", "FILE", required=False)
@out
@with_options()
def convert(source: str, thetas: str | None, to: str, cpgs: str | None, fasta: str | None, out: str) -> None:
    """Move an atlas between genomic positions and CpG indices."""
    _save(lambda: streamfie.convert_atlas(streamfie.read_atlas(source, thetas), to, cpgs, fasta), out, source)


COMMANDS = (atlas,)
