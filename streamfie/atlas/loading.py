"""Open whatever was given as --atlas or --regions."""

import os
from dataclasses import replace

import pyarrow as pa

from streamfie.atlas import MAX_CELL_TYPES, Atlas
from streamfie.atlas.formats import export, parquet, published
from streamfie.core.regions import Regions
from streamfie.errors import InputError
from streamfie.io import files, region_tables, tables
from streamfie.io.layout import sniff

MAX_REGIONS = 5_000_000


def _is_parquet(path: str) -> bool:
    with files.open_input(path) as file:
        return file.read_at(4, 0) == parquet.MAGIC


def read_atlas(path: files.PathLike, thetas: files.PathLike | None = None) -> Atlas:
    """Load a published table or streamfie's own atlas. An Epistate lambdas table needs its `thetas`."""
    path = files.absolute(path)
    folder, name = files.split(path)
    if name == export.COUNTS_BY_INDEX:
        raise InputError(
            f"{path} has CpG indices, and needs its markers. Run `streamfie atlas import {folder}`."
        )
    if _is_parquet(path):
        atlas = parquet.read(path)
    else:
        atlas = published.read(path, files.absolute(thetas) if thetas else None)
    pa.default_memory_pool().release_unused()
    if len(atlas.cell_types) > MAX_CELL_TYPES:
        raise InputError(f"{path}: {len(atlas.cell_types)} cell types, over the limit of {MAX_CELL_TYPES}.")
    return atlas


def read_regions(source: files.PathLike) -> Regions:
    """The regions of a BED file, a marker table or any atlas, or typed as `chr1:1500-1770`."""
    path = files.absolute(source)
    typed = region_tables.parse_typed(os.fspath(source))
    if typed and not files.exists(path):
        return typed
    if _is_parquet(path):
        return parquet.read_markers(path)
    layout = sniff(path, 3, what="regions (contig, start, end)")
    coordinates = region_tables.coordinate_columns(layout)
    indices = [c for c in (layout.column("startcpg"), layout.column("endcpg")) if c is not None]
    only = (*coordinates, *indices) if layout.header else ()
    found, _ = region_tables.from_table(
        tables.read(replace(layout, text_columns=coordinates[:1], only_columns=only, is_ragged=True))
    )
    if published.is_per_cpg_atlas(layout):
        found = published.markers_of_cpgs(found)
    if len(found) > MAX_REGIONS:
        raise InputError(
            f"{path}: {len(found):,} regions, over the limit of {MAX_REGIONS:,}. Give only the markers."
        )
    return found
