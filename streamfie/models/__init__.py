"""The models: arrays in, arrays out. A new one is a module with a `MODELS` tuple, named below."""

from streamfie.atlas import Atlas
from streamfie.errors import InputError, unknown_name
from streamfie.models import (
    celfie,
    celfie_auto,
    celfie_ish,
    epistate,
    least_squares,
    reatlas,
    uxm,
    uxm_states,
)
from streamfie.models.base import Model

_MODULES = (celfie_auto, uxm_states, epistate, celfie_ish, reatlas, celfie, uxm, least_squares)
# The first that an atlas serves is the default.
MODELS: dict[str, type[Model]] = {model.name: model for module in _MODULES for model in module.MODELS}


def model_named(name: str) -> type[Model]:
    if name.lower() not in MODELS:
        raise unknown_name("model", name, MODELS)
    return MODELS[name.lower()]


def served_by(atlas: Atlas, has_reads: bool = True) -> list[str]:
    return [
        name for name, model in MODELS.items() if model.serves(atlas) and (has_reads or not model.needs_reads)
    ]


def choose(name: str | None, atlas: Atlas, has_reads: bool, joint: bool) -> type[Model]:
    """The named model, or the best one, if it can use this atlas and these samples."""
    able = [other for other in served_by(atlas, has_reads) if MODELS[other].learns_atlas or not joint]
    model = model_named(name) if name else MODELS[able[0]] if able else None
    if model and model.name in able:
        return model
    if model and not model.serves(atlas):
        fault = f"{model.name} cannot use this atlas"
    elif not has_reads and (model.needs_reads if model else not joint):
        fault = f"the store holds counts, not reads, which {model.name if model else 'this atlas'} needs"
    elif model and not model.learns_atlas:
        fault = f"{model.name} does not re-estimate the atlas, as --joint and --unknowns need"
    else:
        fault = "this atlas has no counts for --joint or --unknowns to re-estimate"
    raise InputError(
        f"{fault}. "
        + (f"These models can be used: {', '.join(able)}." if able else "Use an atlas of per-CpG counts.")
    )
