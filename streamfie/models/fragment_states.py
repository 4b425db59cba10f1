"""The default for reads: whole fragments, in states on which each cell type has its own weights.

Two stand-ins, alike at every marker, take fragments that have lost more methylation than any mixture of
the cell types explains: one is half methylated, and one wholly unmethylated.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np

from streamfie.atlas import Atlas, Classes, Counts
from streamfie.atlas.rates import typical_of
from streamfie.core.fragments import MISSING, Fragments
from streamfie.core.ragged import offsets_of
from streamfie.core.regions import Regions
from streamfie.kernels.states import StateTables, state_likelihoods
from streamfie.models import states
from streamfie.models.base import ClassRule, Model, as_read, padded, padded_width
from streamfie.models.loci import Located, Loci, place_runs
from streamfie.models.patterns import Patterns
from streamfie.models.profiles import Profiles, is_unlike_every_type
from streamfie.models.states import HALF_METHYLATED, STATES, WHOLLY_UNMETHYLATED, Merged
from streamfie.models.uxm import UXM_PAPER
from streamfie.options import FitOptions

STAND_INS = {"half methylated": HALF_METHYLATED, "unmethylated": WHOLLY_UNMETHYLATED}


class StateModel(Model):
    """Subclasses say where the weights come from."""

    gives_origins = gives_intervals = True
    by_region = ("weights", "unevenness")
    loci: Loci

    def set_weights(self, weights: np.ndarray, unevenness: np.ndarray, cpg_rates: np.ndarray) -> None:
        """weights: (regions, cell types, states). The others are those of `Profiles`, with only uneven regions' CpGs."""
        methylation = 1 - (weights @ STATES.astype(weights.dtype))[self.used]
        self.stand_ins = tuple(
            name for name, state in STAND_INS.items() if is_unlike_every_type(1 - STATES[state], methylation)
        )
        n_types = len(self.cell_types)
        n_columns = n_types + len(self.stand_ins)
        self.weights = np.empty((len(weights), len(STATES), padded_width(n_columns)), np.float32)
        self.weights[:, :, :n_types] = weights.transpose(0, 2, 1)
        self.weights[:, :, n_types:n_columns] = np.eye(len(STATES))[
            :, [STAND_INS[name] for name in self.stand_ins]
        ]
        self.weights[:, :, n_columns:] = self.weights[:, :, [n_columns - 1]]
        blank = ((0, 0), (0, len(self.stand_ins)))
        self.is_even = unevenness.max(axis=1) == 0
        self.unevenness = padded(np.pad(unevenness.astype(np.float32), blank))
        self.cpg_rates = padded(np.pad(cpg_rates, blank, mode="edge"))
        self.loci_left_out = offsets_of(np.diff(self.loci.offsets) * self.is_even)

    def allowing_for(self, conversion_failure: float) -> Self:
        own = super().allowing_for(conversion_failure)
        own.cpg_rates = as_read(self.cpg_rates, conversion_failure)
        return own

    def locate(self, rows: Fragments) -> Located:
        return self.loci.locate(rows, self.min_cpgs)

    def _patterns(self, located: Located, merged: Merged) -> Patterns:
        tables = StateTables(self.weights, self.is_even, self.unevenness, self.cpg_rates, self.loci_left_out)
        width = self.weights.shape[2]
        likelihoods = np.empty((len(merged.rows), width), np.float32)
        log_scales = merged.log_scales.copy()
        scratch = np.empty((2, width))
        state_likelihoods(located, merged.rows, merged.chances, tables, scratch, likelihoods, log_scales)
        regions = located.regions[merged.rows]
        rows = located.rows[merged.rows]
        return Patterns(likelihoods, merged.counts, regions, rows, float(merged.counts @ log_scales))

    def block(self, samples: Iterable[Fragments], first_region: int, stop_region: int) -> Patterns:
        (rows,) = samples
        located = self.locate(rows)
        return self._patterns(located, Merged.of(located, self.is_even, self.conversion_failure))

    def origins(self, rows: Fragments, proportions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        located = self.locate(rows)
        merged = Merged.of(located, self.is_even, self.conversion_failure)
        return located.rows, self._patterns(located, merged).posteriors(proportions)[merged.places]


class FragmentStates(StateModel):
    """Weights from per-CpG counts, refined by the reference reads if streamfie built the atlas."""

    name = "fragment-states"
    method = "is a likelihood for whole fragments, each in one of seven states of methylation"
    needs = Counts

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        self.loci, runs = place_runs(atlas, regions, coordinates)
        self.used = np.diff(self.loci.offsets) > 0
        weights = np.empty((len(regions), len(self.cell_types), len(STATES)), np.float32)
        unevenness = np.empty(weights.shape[:2], np.float32)
        cpg_rates = []
        learnt = regions.rows_in((atlas.states or atlas).markers)
        for run in runs:
            profiles = Profiles.of(run.methylated, run.depth, run.n_cpgs, options.atlas_prior)
            derived = states.weights_from_rates(profiles.rates)
            if atlas.states:
                derived = states.refined(derived, atlas.states.of_rows(learnt[run.regions]))
            weights[run.regions] = derived
            unevenness[run.regions] = profiles.unevenness
            cpg_rates.append(profiles.cpg_rates[np.repeat(unevenness[run.regions].any(axis=1), run.n_cpgs)])
        self.set_weights(weights, unevenness, np.concatenate(cpg_rates))
        if atlas.donors:
            self.donor_leaks = atlas.donors.reads


class UxmStates(StateModel):
    """Weights from a table of U fractions, refined for the cell types whose reads streamfie has seen."""

    name = "uxm-states"
    method = "is a likelihood for whole fragments, built on the U fractions of UXM"
    citation = UXM_PAPER
    needs = Classes
    takes_prior = False
    # Sorted cells are impure, and all of a type's markers share that error, so no misfit shows it.
    unseen_misfit = 0.1**2

    def __init__(self, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> None:
        super().__init__(atlas, regions, coordinates, options)
        classes = atlas.part(Classes)
        rows = regions.rows_in(classes.markers)
        fractions = classes.fractions[rows]
        typical = typical_of(fractions)
        self.used = (rows >= 0) & ~np.isnan(typical)
        fractions = np.where(np.isnan(fractions), np.nan_to_num(typical)[:, None], fractions)
        self.class_rule = ClassRule(classes.min_cpgs, classes.is_m_class[rows])
        weights = states.weights_from_fractions(fractions, self.class_rule.is_m_class)
        if atlas.states:
            weights = states.refined_in_class(weights, atlas.states.at(regions), self.class_rule.is_m_class)
        # The table has no CpGs, so one locus takes all of a marker's calls.
        self.loci = Loci(offsets_of(self.used), np.zeros(self.used.sum(), np.int32), is_summed=True)
        self.set_weights(weights, np.zeros(fractions.shape), np.zeros((0, len(self.cell_types))))
        measured = regions.measured_in(coordinates)
        self.own_starts = measured.own_starts(self.used)
        self.has_overlaps = bool((self.own_starts > measured.start)[self.used].any())

    def locate(self, rows: Fragments) -> Located:
        if self.has_overlaps:
            is_shared = rows.sites < rows.per_call(self.own_starts[rows.groups])
            rows = replace(rows, calls=np.where(is_shared, np.uint8(MISSING), rows.calls))
        return super().locate(rows)


MODELS = (FragmentStates, UxmStates)
