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
    from streamfie.atlas import Atlas
    from streamfie.atlas.editing import add_cell_types, merge_cell_types, subset_atlas
    from streamfie.atlas.loading import read_atlas
    from streamfie.atlas.parquet import write_atlas
    from streamfie.results import Results, read_results
    from streamfie.workflows.arrays import fit_arrays
    from streamfie.workflows.atlases import convert_atlas, export_atlas, import_atlas
    from streamfie.workflows.build import build_atlas
    from streamfie.workflows.evaluate import evaluate
    from streamfie.workflows.fit import fit
    from streamfie.workflows.ingest import ingest
    from streamfie.workflows.inspection import origin, residuals
    from streamfie.workflows.markers import select_markers
    from streamfie.workflows.mix import mix
    from streamfie.workflows.nightly import run
    from streamfie.workflows.report import report
    from streamfie.workflows.simulate import simulate

_HOMES = {
    "atlas": ("Atlas",),
    "atlas.editing": ("add_cell_types", "merge_cell_types", "subset_atlas"),
    "atlas.loading": ("read_atlas",),
    "atlas.parquet": ("write_atlas",),
    "results": ("Results", "read_results"),
    "workflows.arrays": ("fit_arrays",),
    "workflows.atlases": ("convert_atlas", "export_atlas", "import_atlas"),
    "workflows.build": ("build_atlas",),
    "workflows.evaluate": ("evaluate",),
    "workflows.fit": ("fit",),
    "workflows.ingest": ("ingest",),
    "workflows.inspection": ("origin", "residuals"),
    "workflows.markers": ("select_markers",),
    "workflows.mix": ("mix",),
    "workflows.nightly": ("run",),
    "workflows.report": ("report",),
    "workflows.simulate": ("simulate",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"streamfie.{module}"), name)
    raise AttributeError(f"module 'streamfie' has no attribute {name!r}")
