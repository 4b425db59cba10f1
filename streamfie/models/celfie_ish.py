"""CelFiE-ISH: given its cell type, a fragment's calls are independent, at the atlas's rates."""

from collections.abc import Iterable

import numpy as np

from streamfie.atlas import Atlas, Counts
from streamfie.core.fragments import Fragments
from streamfie.core.regions import Regions
from streamfie.models.base import Model, padded
from streamfie.models.loci import place_counts, with_prior
from streamfie.models.patterns import Patterns
from streamfie.options import FitOptions

CELFIE_ISH_PAPER = "Unterman et al., Genome Biology 25:151, 2024"


class CelfieIsh(Model):
    name = "celfie-ish"
    method = "fits whole fragments, whose calls are independent given their cell type"
    citation = CELFIE_ISH_PAPER
    needs = Counts
    gives_origins = True

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        self.loci, counts = place_counts(atlas, regions, coordinates)
        self.used = np.diff(self.loci.offsets) > 0
        _, _, rates = with_prior(counts.methylated, counts.depth, options.atlas_prior)
        self.rates = padded(rates)

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Patterns:
        (fragments,) = samples
        return Patterns.independent(self.loci.locate(fragments, self.min_cpgs), self.rates)


MODELS = (CelfieIsh,)
