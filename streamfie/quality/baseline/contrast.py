"""Explain a sample's difference from the controls as a change in its cell types.

It is a weighted least-squares fit, with no bounds, so that healthy samples scatter evenly around 0. A `Contrast`
holds its normal equations, from which the change in any group of cell types follows.
"""

from dataclasses import dataclass

import numpy as np

from streamfie.atlas.rates import typical_of
from streamfie.models.profiles import is_unlike_every_type
from streamfie.models.simplex import TIE_BREAKER, least_error_mixture
from streamfie.quality.baseline.background import Background, Observed

# Tumours lose and gain methylation in ways that no atlas lists, and both lead towards this rate.
HALF_METHYLATED = 0.5


@dataclass(frozen=True)
class Changes:
    """In the share of each group of cell types, and last in the share that is unexplained."""

    estimates: np.ndarray
    variances: np.ndarray  # from this sample's markers alone


@dataclass(frozen=True)
class Contrast:
    """The columns are the cell types, the median type if it is unlike them all, and half-methylated DNA."""

    gram: np.ndarray
    projections: np.ndarray
    dispersion: float  # of what no change explains, over what the controls led one to expect; at least 1

    @staticmethod
    def of(sample: Observed, background: Background, columns: np.ndarray) -> "Contrast":
        """columns: by region, from `columns_of`."""
        observations = sample.observations[background.regions]
        weights = observations / (background.sampling + background.lasting * observations)
        design = np.nan_to_num(columns[background.regions]) - background.rates[:, None]
        differences = sample.rates[background.regions] - background.rates
        weighted = design.T * weights
        gram = weighted @ design
        projections = weighted @ differences
        residuals = differences - design @ np.linalg.solve(_with_prior(gram), projections)
        freedom = max(int(np.count_nonzero(weights)) - len(gram), 1)
        return Contrast(gram, projections, max(float(weights @ residuals**2) / freedom, 1.0))

    def changes(self, groups: np.ndarray) -> Changes:
        """groups: (groups, cell types), 1 for each member."""
        n_types = groups.shape[1]
        columns = np.arange(len(self.gram))
        # Half-methylated DNA would take much of a known tumour's signal, so it is fitted only for its own row.
        is_fitted = columns < columns[-1]
        members = np.pad(groups, ((0, 0), (0, len(columns) - n_types)))
        shares = self._healthy_shares()
        # DNA that is added dilutes the rest, so a change in share is its own coefficient less that dilution.
        targets = members - np.outer(members @ shares, is_fitted)
        covariance = np.pad(np.linalg.inv(_with_prior(self.gram[:-1, :-1])), (0, 1))
        pulls = targets @ covariance
        for row in np.flatnonzero(groups.sum(axis=1) > 1):
            pulls[row] = (pulls[row] + self._pull_as_one(groups[row], targets[row])) / 2
        pulls = np.vstack([pulls, self._pull_of_unexplained(n_types)])
        variances = (pulls @ _with_prior(self.gram) * pulls).sum(axis=1)
        # A real tumour differs from the atlas's at many markers alike. Unsquared, that shows as blood cell types.
        return Changes(pulls @ self.projections, self.dispersion**2 * variances)

    def _healthy_shares(self) -> np.ndarray:
        """The mixture that is nearest to the controls, with no half-methylated DNA."""
        gram = self.gram[:-1, :-1]
        shares, _ = least_error_mixture(gram / (gram.diagonal().max() + TIE_BREAKER))
        return np.append(shares, 0)

    def _pull_as_one(self, members: np.ndarray, target: np.ndarray) -> np.ndarray:
        """If a group's members rise together. That is less noisy, but less true of one member rising alone."""
        each_type = np.eye(len(self.gram), len(members))
        together = each_type @ members / members.sum()
        return self._pull_within(np.column_stack([each_type[:, members == 0], together]), target)

    def _pull_of_unexplained(self, n_types: int) -> np.ndarray:
        each = np.eye(len(self.gram))
        return self._pull_within(each[:, [*range(n_types), -1]], each[-1])

    def _pull_within(self, directions: np.ndarray, target: np.ndarray) -> np.ndarray:
        """What turns the projections into an estimate of `target`, if the columns change only in these directions."""
        gram = directions.T @ _with_prior(self.gram) @ directions
        return directions @ np.linalg.solve(gram, target @ directions)


def _with_prior(gram: np.ndarray) -> np.ndarray:
    """No share changes by more than about 1. So a type that the markers cannot show has that much variance."""
    return gram + np.eye(len(gram))


def columns_of(rates: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """rates: the atlas's, as (regions, cell types)."""
    typical = typical_of(rates)
    stands_apart = is_unlike_every_type(typical[is_used], rates[is_used])
    return np.column_stack([rates, *[typical] * stands_apart, np.full(len(rates), HALF_METHYLATED)])
