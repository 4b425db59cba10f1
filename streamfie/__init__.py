"""Cell type proportions from DNA methylation reads, for whole cohorts.

Names load on first use, so that `streamfie --help` imports neither numba nor Dask.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamfie.errors import InputError, StreamfieError, UsageError
from streamfie.options import (
    BuildOptions,
    Compute,
    Config,
    FitOptions,
    MarkerOptions,
    MixOptions,
    ReadOptions,
    ReportOptions,
    SimulationOptions,
    Slurm,
)
from streamfie.version import __version__

if TYPE_CHECKING:
    from streamfie.api.arrays import fit_arrays
    from streamfie.api.atlases import convert_atlas, export_atlas, import_atlas
    from streamfie.api.build import build_atlas
    from streamfie.api.evaluate import evaluate
    from streamfie.api.fit import fit
    from streamfie.api.ingest import ingest
    from streamfie.api.inspection import origin, residuals
    from streamfie.api.markers import select_markers
    from streamfie.api.mix import mix
    from streamfie.api.nightly import run
    from streamfie.api.report import report
    from streamfie.api.simulate import simulate
    from streamfie.atlas import Atlas
    from streamfie.atlas.editing import add_cell_types, merge_cell_types, subset_atlas
    from streamfie.atlas.formats.parquet import write_atlas
    from streamfie.atlas.loading import read_atlas
    from streamfie.results.tables import Results, read_results

_HOMES = {
    "atlas": ("Atlas",),
    "atlas.editing": ("add_cell_types", "merge_cell_types", "subset_atlas"),
    "atlas.loading": ("read_atlas",),
    "atlas.formats.parquet": ("write_atlas",),
    "results.tables": ("Results", "read_results"),
    "api.arrays": ("fit_arrays",),
    "api.atlases": ("convert_atlas", "export_atlas", "import_atlas"),
    "api.build": ("build_atlas",),
    "api.evaluate": ("evaluate",),
    "api.fit": ("fit",),
    "api.ingest": ("ingest",),
    "api.inspection": ("origin", "residuals"),
    "api.markers": ("select_markers",),
    "api.mix": ("mix",),
    "api.nightly": ("run",),
    "api.report": ("report",),
    "api.simulate": ("simulate",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"streamfie.{module}"), name)
    raise AttributeError(f"module 'streamfie' has no attribute {name!r}")
