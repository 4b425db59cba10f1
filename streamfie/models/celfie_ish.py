"""CelFiE-ISH: given its cell type, a fragment's calls are independent, at the atlas's rates."""

from collections.abc import Iterable

import numpy as np

from streamfie.atlas import Atlas
from streamfie.core.fragments import Fragments
from streamfie.core.regions import Regions
from streamfie.models.base import Model, padded
from streamfie.models.patterns import Patterns
from streamfie.models.slots import place_counts, with_prior
from streamfie.options import FitOptions


class CelfieIsh(Model):
    name = "celfie-ish"
    part = "counts"
    gives_origins = True

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        self.slots, counts = place_counts(atlas, regions, coordinates)
        self.used = np.diff(self.slots.offsets) > 0
        self.rates = padded(with_prior(counts.methylated, counts.depth, options.atlas_prior)[2])

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Patterns:
        (fragments,) = samples
        return Patterns.independent(self.slots.locate(fragments, self.min_cpgs), self.rates)


MODELS = (CelfieIsh,)
