"""What every sample of one fit shares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamfie.atlas import Atlas, editing
from streamfie.atlas.summary import inseparable
from streamfie.core.regions import Regions
from streamfie.engine.cluster import Workers, bytes_of
from streamfie.engine.outcome import Estimate
from streamfie.errors import InputError, some
from streamfie.models.base import Model, Statistics
from streamfie.models.solver import FLOOR, AlternatingAscent, Ascent, Move, Problem
from streamfie.options import FitOptions
from streamfie.quality.expectations import Expectations
from streamfie.store import Stored

# Log-likelihood left to gain. Re-estimating the atlas gains slowly, long after the proportions have settled.
TOLERANCE = 1e-4
LEARNING_TOLERANCE = 1e-2
MOST_PAIRS_FLAGGED = 5
# What a fit takes beside its resident blocks: for the block in hand, for the flags, and for the rates being learnt.
BYTES_PER_ROW = 500
BYTES_PER_SITE = 20
COPIES_OF_MARKER_RATES = 6
COPIES_OF_LEARNT_RATES = 2
OVERHEAD = 1.1


@dataclass(frozen=True)
class Solution:
    """Where a solver stopped. A joint fit has a row for each sample, and any other has one."""

    proportions: np.ndarray  # (samples, cell types and then stand-ins)
    statistics: Statistics
    rounds: int
    converged: bool

    @staticmethod
    def of(ascent: Ascent) -> "Solution":
        return Solution(ascent.proportions, ascent.statistics, ascent.rounds, ascent.converged)


@dataclass(frozen=True)
class Fitting:
    """All that a worker needs to fit any sample."""

    model: Model
    options: FitOptions
    groups: np.ndarray  # (reported names, cell types): which cell types each name sums
    expected: Expectations
    flags: tuple[str, ...]  # those that the atlas gives every sample
    atlas_bytes: int  # which the client holds

    @staticmethod
    def of(model: Model, atlas: Atlas, regions: Regions, coordinates: str, options: FitOptions) -> "Fitting":
        if not model.used.any():
            raise InputError(
                f"The atlas has nothing that {model.name} can use in the store's regions (the atlas begins "
                f"{_first_few(atlas.markers)}; the store begins {_first_few(regions)}). They may be of different "
                "genome builds, or differ by one base. Ingest with the atlas as --regions."
            )
        groups = editing.membership(options.group, model.cell_types)
        flags = [
            f"{atlas.cell_types[a]} and {atlas.cell_types[b]} are not separable: only their sum is known"
            for a, b in inseparable(atlas.part(model.needs))
            if not (groups[:, a] @ groups[:, b])
        ]
        expected = Expectations.of(atlas, model, regions, coordinates)
        return Fitting(model, options, groups, expected, tuple(flags[:MOST_PAIRS_FLAGGED]), bytes_of(atlas))

    def make_room(
        self, workers: Workers, samples: Sequence[Stored], needs_whole_model: bool = True
    ) -> Workers:
        """The workers, with the memory that is left to fit these samples in."""
        held = bytes_of(self.expected)
        if needs_whole_model or not workers.are_elsewhere:
            held += bytes_of(self.model) * (1 + COPIES_OF_LEARNT_RATES * self.model.learns_atlas)
        if not workers.are_elsewhere:
            held += self.atlas_bytes
        blocks = (group for sample in samples for group in sample.receipt.row_groups)
        largest = max(
            (BYTES_PER_ROW * rows + BYTES_PER_SITE * sites for _, _, rows, sites in blocks), default=0
        )
        least = largest + COPIES_OF_MARKER_RATES * self.expected.rates.nbytes
        return workers.beside(
            int(held * OVERHEAD), least, f"{self.model.name} with this atlas and these samples"
        )

    def no_calls(self) -> InputError:
        return InputError(
            f"no fragment has {self.model.min_cpgs} or more calls on the atlas's markers. "
            "Check that the sample, the regions and the atlas are of one genome build."
        )

    def ascent(self, problem: Problem, start: Move) -> Ascent:
        learns = self.model.learns_atlas
        tolerance = self.options.tolerance
        if tolerance is None:
            tolerance = LEARNING_TOLERANCE if learns else TOLERANCE
        kind = AlternatingAscent if learns else Ascent
        return kind(problem, start, self.options.solver == "em", tolerance)

    def estimate(
        self,
        sample: str,
        shares: np.ndarray,
        solution: Solution,
        row: int,
        flags: Sequence[str],
        unexplained: float,
    ) -> Estimate:
        """Without intervals. row: the sample's, in the solution."""
        unknown = (np.nan,) * len(self.groups)
        return Estimate(
            sample,
            model=self.model.name,
            fragments=float(solution.statistics.fragments[row]),
            log_likelihood=float(solution.statistics.log_likelihood[row]),
            rounds=solution.rounds,
            converged=solution.converged,
            regions_covered=int(solution.statistics.covered[row]),
            unexplained=unexplained,
            flags="; ".join([*flags, *self.flags]),
            proportion=tuple((self.groups @ without_floor(shares)).tolist()),
            ci_low=unknown,
            ci_high=unknown,
            detected=(None,) * len(unknown),
            detection_limit=unknown,
            sampling_error=unknown,
        )


def without_floor(shares: np.ndarray) -> np.ndarray:
    """The solver keeps absent types just above 0."""
    return np.where(abs(shares) < 10 * FLOOR, 0, shares)


def _first_few(regions: Regions) -> str:
    return some(map(regions.label, range(min(2, len(regions)))))
