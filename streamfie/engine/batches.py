"""Sort a store's samples by the model that each gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamfie import models
from streamfie.atlas import Atlas
from streamfie.core.fragments import READS, REGION_COUNTS
from streamfie.core.regions import Regions
from streamfie.engine.fitting import Fitting
from streamfie.errors import InputError, describe
from streamfie.models.base import Model
from streamfie.options import FitOptions
from streamfie.store import Entry, Stored


@dataclass(frozen=True)
class Batches:
    fittings: list[tuple[Fitting, list[Stored]]]  # one for each model and kind of coordinates
    usable: dict[str, Entry]  # the samples that some model suits
    models: list[str]  # the names of those models
    refused: dict[str, str]  # why each sample that is in no fitting is not

    @staticmethod
    def of(entries: Mapping[str, Entry], atlas: Atlas, regions: Regions, options: FitOptions) -> "Batches":
        stored = {name: entry.stored for name, entry in entries.items() if entry.stored}
        require_usable(atlas, options, list(stored.values()))
        digest = regions.digest()
        refused = {}
        alike: dict[tuple[type[Model], str], list[Stored]] = {}
        for name, entry in entries.items():
            try:
                kind = _model_for(entry, digest, atlas, options)
            except InputError as error:
                refused[name] = describe(error)
            else:
                alike.setdefault((kind, stored[name].receipt.coordinates), []).append(stored[name])
        usable = {name: entry for name, entry in entries.items() if name not in refused}
        fittings = []
        for (kind, coordinates), batch in alike.items():
            try:
                model = kind(atlas, regions, coordinates, options)
            except InputError as error:
                refused |= {own.receipt.sample: describe(error) for own in batch}
            else:
                fittings.append((Fitting.of(model, atlas, regions, coordinates, options), batch))
        if options.is_joint and len(fittings) > 1:
            raise InputError(
                "A joint fit needs all samples in the same coordinates. Ingest pat and beta files with --cpgs."
            )
        names = {kind.name for kind, _ in alike}
        return Batches(fittings, usable, [name for name in models.MODELS if name in names], refused)


def require_usable(atlas: Atlas, options: FitOptions, stored: Sequence[Stored]) -> None:
    """Refuse a fit in which no sample could have a model."""
    has_reads = not stored or any(sample.receipt.kind == READS for sample in stored)
    models.choose(options.model, atlas, has_reads, options.is_joint)


def _model_for(entry: Entry, regions: str, atlas: Atlas, options: FitOptions) -> type[Model]:
    """The model for a sample, by the kinds of atlas and input alone. Raises if it cannot be fitted."""
    if (entry.record.failure and not entry.record.keeps_data) or not entry.stored:
        raise InputError(entry.record.failure)
    receipt = entry.stored.receipt
    if receipt.inputs["regions"] != regions:
        raise InputError("it was read over other regions than the store now has. Ingest it again.")
    kind = models.choose(options.model, atlas, receipt.kind == READS, options.is_joint)
    if receipt.kind == REGION_COUNTS and not (atlas.counts and atlas.counts.is_summed):
        raise InputError(
            "its counts are summed over windows, and the atlas's are not. Use its own matrix as the atlas."
        )
    return kind
