"""Cell type proportions from DNA methylation reads, for whole cohorts.

Names load on first use, so that `streamfie --help` imports neither numba nor Dask.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamfie.errors import InputError, StreamfieError, UsageError
from streamfie.options import Compute, FitOptions, ReadOptions, SimulationOptions
from streamfie.version import __version__

if TYPE_CHECKING:
    from streamfie.workflows.evaluate import evaluate
    from streamfie.workflows.fit import fit
    from streamfie.workflows.ingest import ingest
    from streamfie.workflows.origin import origin
    from streamfie.workflows.simulate import simulate

_MODULES = {
    "evaluate": "workflows.evaluate",
    "fit": "workflows.fit",
    "origin": "workflows.origin",
    "ingest": "workflows.ingest",
    "simulate": "workflows.simulate",
}

__all__ = [
    "Compute",
    "FitOptions",
    "InputError",
    "ReadOptions",
    "SimulationOptions",
    "StreamfieError",
    "UsageError",
    "__version__",
    "evaluate",
    "fit",
    "ingest",
    "origin",
    "simulate",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'streamfie' has no attribute {name!r}")
    return getattr(import_module(f"streamfie.{_MODULES[name]}"), name)
