"""Cell type proportions from DNA methylation reads, for whole cohorts.

Names load on first use, so that `streamfie --help` imports neither numba nor Dask.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamfie.api.add import add_to_atlas
    from streamfie.api.arrays import fit_arrays
    from streamfie.api.atlases import convert_atlas, export_atlas, import_atlas
    from streamfie.api.baseline import build_baseline
    from streamfie.api.build import build_atlas
    from streamfie.api.compare import compare
    from streamfie.api.evaluate import evaluate
    from streamfie.api.fit import fit
    from streamfie.api.ingest import ingest
    from streamfie.api.inspection import origin, residuals
    from streamfie.api.markers import select_markers
    from streamfie.api.mix import mix
    from streamfie.api.nightly import run
    from streamfie.api.report import report
    from streamfie.api.simulate import simulate
    from streamfie.api.validate import validate_atlas
    from streamfie.atlas import Atlas
    from streamfie.atlas.editing import add_cell_types, merge_cell_types, subset_atlas
    from streamfie.atlas.formats.parquet import write_atlas
    from streamfie.atlas.loading import read_atlas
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
        ValidateOptions,
    )
    from streamfie.results.baseline import Baseline, read_baseline
    from streamfie.results.tables import Results, read_results
    from streamfie.version import __version__

_HOMES = {
    "Atlas": "atlas",
    "Baseline": "results.baseline",
    "BuildOptions": "options",
    "Compute": "options",
    "Config": "options",
    "FitOptions": "options",
    "InputError": "errors",
    "MarkerOptions": "options",
    "MixOptions": "options",
    "ReadOptions": "options",
    "ReportOptions": "options",
    "Results": "results.tables",
    "SimulationOptions": "options",
    "Slurm": "options",
    "StreamfieError": "errors",
    "UsageError": "errors",
    "ValidateOptions": "options",
    "__version__": "version",
    "add_cell_types": "atlas.editing",
    "add_to_atlas": "api.add",
    "build_atlas": "api.build",
    "build_baseline": "api.baseline",
    "compare": "api.compare",
    "convert_atlas": "api.atlases",
    "evaluate": "api.evaluate",
    "export_atlas": "api.atlases",
    "fit": "api.fit",
    "fit_arrays": "api.arrays",
    "import_atlas": "api.atlases",
    "ingest": "api.ingest",
    "merge_cell_types": "atlas.editing",
    "mix": "api.mix",
    "origin": "api.inspection",
    "read_atlas": "atlas.loading",
    "read_baseline": "results.baseline",
    "read_results": "results.tables",
    "report": "api.report",
    "residuals": "api.inspection",
    "run": "api.nightly",
    "select_markers": "api.markers",
    "simulate": "api.simulate",
    "subset_atlas": "atlas.editing",
    "validate_atlas": "api.validate",
    "write_atlas": "atlas.formats.parquet",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamfie' has no attribute {name!r}")
    return getattr(import_module(f"streamfie.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
