"""CelFiE-ISH: given its cell type, a fragment's calls are independent, at the atlas's rates."""

from collections.abc import Iterable

import numpy as np

from streamfie.atlas import Atlas, Counts
from streamfie.core.fragments import Fragments
from streamfie.core.regions import Regions
from streamfie.models.base import Model, padded, padded_width
from streamfie.models.loci import place_runs, with_prior
from streamfie.models.patterns import Patterns
from streamfie.options import FitOptions

CELFIE_ISH_PAPER = "Unterman et al., Genome Biology 25:151, 2024"


class CelfieIsh(Model):
    name = "celfie-ish"
    method = "fits whole fragments, whose calls are independent given their cell type"
    citation = CELFIE_ISH_PAPER
    needs = Counts
    gives_origins = True
    by_locus = ("rates",)

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        self.loci, runs = place_runs(atlas, regions, coordinates)
        self.used = np.diff(self.loci.offsets) > 0
        self.rates = np.empty((len(self.loci.sites), padded_width(len(self.cell_types))))
        for run in runs:
            _, _, rates = with_prior(run.methylated, run.depth, options.atlas_prior)
            self.rates[run.loci] = padded(rates)

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Patterns:
        (fragments,) = samples
        return Patterns.independent(self.loci.locate(fragments, self.min_cpgs), self.rates)


MODELS = (CelfieIsh,)
