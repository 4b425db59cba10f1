"""The models: arrays in, arrays out. A new one is a module with a `MODELS` tuple, named below."""

from streamfie.atlas import Atlas
from streamfie.errors import InputError, UsageError, unknown_name
from streamfie.models import (
    celfie,
    celfie_ish,
    epistate,
    fragment_states,
    least_squares,
    marker_rates,
    reatlas,
    uxm,
)
from streamfie.models.base import Model

_MODULES = (fragment_states, marker_rates, epistate, celfie_ish, reatlas, celfie, uxm, least_squares)
MODELS: dict[str, type[Model]] = {model.name: model for module in _MODULES for model in module.MODELS}
# A sample's default is the first of these that can use the atlas and its kind of input.
DEFAULTS = ("fragment-states", "uxm-states", "epistate", "marker-rates")
JOINT_DEFAULT = "celfie"


def model_named(name: str) -> type[Model]:
    if name.lower() == "celfie-auto":
        raise UsageError("The model celfie-auto is gone. Name no model, to get the default, and fit again.")
    if name.lower() not in MODELS:
        raise unknown_name("model", name, MODELS)
    return MODELS[name.lower()]


def served_by(atlas: Atlas, has_reads: bool = True) -> list[str]:
    return [
        name for name, model in MODELS.items() if model.serves(atlas) and (has_reads or not model.needs_reads)
    ]


def choose(name: str | None, atlas: Atlas, has_reads: bool, joint: bool) -> type[Model]:
    """The named model, or the default, if it can use this atlas and this kind of sample."""
    able = [other for other in served_by(atlas, has_reads) if MODELS[other].learns_atlas or not joint]
    model = model_named(name) if name else None
    wanted = [model.name] if model else [JOINT_DEFAULT] if joint else DEFAULTS
    if chosen := [other for other in wanted if other in able]:
        return MODELS[chosen[0]]
    if model and not model.serves(atlas):
        fault = f"{model.name} cannot use this atlas"
    elif not has_reads and (model.needs_reads if model else not joint):
        fault = f"the sample holds counts, not reads, which {model.name if model else 'this atlas'} needs"
    elif model and not model.learns_atlas:
        fault = f"{model.name} does not re-estimate the atlas, as --joint and --unknowns need"
    else:
        fault = "this atlas has no counts for --joint or --unknowns to re-estimate"
    raise InputError(
        f"{fault}. "
        + (f"These models can be used: {', '.join(able)}." if able else "Use an atlas of per-CpG counts.")
    )
