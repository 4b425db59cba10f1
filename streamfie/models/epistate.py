"""Epistate: a fragment is in a high or a low state, and cell types differ only in how often."""

from collections.abc import Iterable

import numpy as np

from streamfie.atlas import Atlas, Epistates
from streamfie.atlas.rates import pooled_where_missing
from streamfie.core.fragments import Fragments
from streamfie.core.ragged import offsets_of, spans
from streamfie.core.regions import Regions
from streamfie.models.base import EDGE, Model, as_read, padded
from streamfie.models.celfie_ish import CELFIE_ISH_PAPER
from streamfie.models.fragment_states import UxmStates
from streamfie.models.loci import Loci, require_coordinates
from streamfie.models.patterns import Patterns
from streamfie.options import FitOptions


class Epistate(Model):
    name = "epistate"
    method = "fits whole fragments, each in a high or a low state of methylation"
    citation = CELFIE_ISH_PAPER
    needs = Epistates
    takes_prior = False
    by_region = ("weights",)
    gives_origins = gives_intervals = True
    unseen_misfit = UxmStates.unseen_misfit  # the published tables are of the same sorted cells

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        states = atlas.part(Epistates)
        if states.sites is not None:
            require_coordinates(atlas, coordinates)
        rows = regions.rows_in(states.markers)
        lambdas = pooled_where_missing(states.lambdas[rows])
        self.used = (rows >= 0) & ~np.isnan(lambdas[:, 0])
        self.weights = padded(np.stack([lambdas, 1 - lambdas], axis=1))
        self.first_cpg = states.offsets[rows]
        self.n_cpgs = states.n_cpgs[rows] * self.used
        self.thetas = np.clip(np.column_stack([states.high, states.low]), EDGE, 1 - EDGE)
        self.sites = states.sites
        self.is_default = options.model is None  # when it is named, it is exactly the published model
        self.own_starts = regions.measured_in(coordinates).own_starts(self.used)

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Patterns:
        (rows,) = samples
        known = rows.known_sites()
        if self.sites is None:
            # Published thetas have no positions: they can be laid only where every CpG is known.
            known = known.take(known.lengths == self.n_cpgs[known.groups])
        lengths = self.n_cpgs[known.groups]
        cpgs = spans(self.first_cpg[known.groups], lengths)
        regions = np.repeat(known.groups, lengths)
        sites = known.sites if self.sites is None else self.sites[cpgs]
        kept = (sites >= self.own_starts[regions]) & ~np.isnan(self.thetas[cpgs]).any(axis=1)
        loci = Loci(
            offsets_of(np.bincount(regions[kept], minlength=stop_region)), sites[kept].astype(np.int32)
        )
        located = loci.locate(rows, self.min_cpgs)
        thetas = as_read(self.thetas[cpgs[kept]], self.conversion_failure * self.is_default)
        return Patterns.independent(located, thetas, np.float64).mixed(self.weights, located.regions)


MODELS = (Epistate,)
