"""The models: arrays in, arrays out."""

from streamfie.atlas import Atlas
from streamfie.core.registry import named, registered
from streamfie.errors import InputError, UsageError, unknown_name
from streamfie.models.base import Model

# Each is a module of this package, with a `MODELS` tuple.
MODULES = (
    "fragment_states",
    "marker_rates",
    "epistate",
    "celfie_ish",
    "reatlas",
    "celfie",
    "uxm",
    "least_squares",
)
MODELS: dict[str, type[Model]] = registered(__name__, MODULES, "MODELS", required=("method", "needs"))
# Stored results may still name these.
RETIRED = {"celfie-auto": "was the default of release 0.1.0, and is CelFiE for counts"}


def model_named(name: str) -> type[Model]:
    if name.lower() in RETIRED:
        raise UsageError(f"The model {name} is gone. Name no model, to get the default, and fit again.")
    if model := named(name, MODELS):
        return model
    raise unknown_name("model", name, MODELS)


def method_of(name: str) -> str:
    """The rest of a sentence that begins with a model's name, for a paper's methods."""
    if name not in MODELS:
        return RETIRED.get(name, "is not in this release")
    model = MODELS[name]
    return f"{model.method} ({model.citation})" if model.citation else model.method


def default_for(atlas: Atlas, has_reads: bool, joint: bool) -> str:
    """By the kinds of atlas and input alone. docs/accuracy.md has the evidence."""
    if joint:
        return "celfie"
    if has_reads and atlas.counts and atlas.counts.serves_reads:
        return "fragment-states"
    if has_reads and atlas.classes:
        return "uxm-states"
    if has_reads and atlas.epistates:
        return "epistate"
    return "marker-rates"


def served_by(atlas: Atlas, has_reads: bool = True) -> list[str]:
    return [
        name for name, model in MODELS.items() if model.serves(atlas) and (has_reads or not model.needs_reads)
    ]


def choose(name: str | None, atlas: Atlas, has_reads: bool, joint: bool) -> type[Model]:
    """The named model, or the default, if it can use this atlas and this kind of sample."""
    able = [other for other in served_by(atlas, has_reads) if MODELS[other].learns_atlas or not joint]
    model = model_named(name or default_for(atlas, has_reads, joint))
    if model.name in able:
        return model
    if not name and joint:
        fault = "this atlas has no counts for --joint or --unknowns to re-estimate"
    elif not name:
        fault = "the sample holds counts, not reads, which this atlas needs"
    elif not model.serves(atlas):
        fault = f"{model.name} cannot use this atlas"
    elif model.needs_reads and not has_reads:
        fault = f"the sample holds counts, not reads, which {model.name} needs"
    else:
        fault = f"{model.name} does not re-estimate the atlas, as --joint and --unknowns need"
    remedy = f"These models can be used: {', '.join(able)}." if able else "Use an atlas of per-CpG counts."
    raise InputError(f"{fault}. {remedy}")
