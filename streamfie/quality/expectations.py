"""What the atlas says of a store's regions, whatever the model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfie.atlas import Atlas
from streamfie.atlas.rates import pooled_where_missing
from streamfie.core.regions import POSITIONS, Regions
from streamfie.models.base import ClassRule, Model
from streamfie.quality.intervals import confusability_of


@dataclass(frozen=True)
class Expectations:
    cell_types: tuple[str, ...]
    regions: Regions
    used: np.ndarray  # the regions that the model can use
    rates: np.ndarray  # (regions, cell types): about the mean methylation
    distinctness: np.ndarray  # (regions, cell types): squared distance from the usual rate
    site_keys: np.ndarray | None  # packed by region, if the atlas has positions
    n_cpgs: np.ndarray | None  # by region, if the atlas says that and no more
    has_edges_on_cpgs: bool  # whether to check that regions begin and end on the sample's CpGs
    needs_every_cpg: bool
    class_rule: ClassRule | None  # if the rates are shares of fragments, and not of calls

    @staticmethod
    def of(atlas: Atlas, model: Model, regions: Regions, coordinates: str) -> "Expectations":
        """coordinates: of the samples' sites."""
        part = atlas.part(model.needs)
        keys = None
        for other in (part, atlas.counts):
            if keys is None and other and atlas.coordinates == coordinates:
                keys = other.site_keys(regions, coordinates)
        rates = pooled_where_missing(part.marker_rates(regions, atlas.coordinates))
        return Expectations(
            cell_types=atlas.cell_types,
            regions=regions,
            used=model.used,
            rates=rates,
            distinctness=part.distinctness(regions, atlas.coordinates, rates),
            site_keys=keys,
            n_cpgs=part.cpgs_per_region(regions),
            has_edges_on_cpgs=part.has_edges_on_cpgs and coordinates == POSITIONS and keys is None,
            needs_every_cpg=part.needs_every_cpg,
            class_rule=model.class_rule,
        )

    @cached_property
    def confusability(self) -> np.ndarray:
        return confusability_of(self.rates[self.used & ~np.isnan(self.rates[:, 0])])
