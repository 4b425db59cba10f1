"""How far estimates are from known proportions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamfie.atlas.rates import ratio
from streamfie.engine.outcome import Estimate

# Shares that differ by less than this are all equal, and correlate with nothing.
LEAST_SPREAD = 1e-12


@dataclass(frozen=True)
class Outcomes:
    """Each array is (samples, cell types), and each property has a value for each cell type."""

    truth: np.ndarray
    estimates: np.ndarray
    low: np.ndarray  # NaN where there is no interval
    high: np.ndarray

    @staticmethod
    def of(fitted: Sequence[Estimate], truth: np.ndarray) -> "Outcomes":
        """Types past those that were fitted have estimates of 0, and no interval."""
        unfitted = ((0, 0), (0, truth.shape[1] - len(fitted[0].proportion)))
        return Outcomes(
            truth=truth,
            estimates=np.pad([own.proportion for own in fitted], unfitted),
            low=np.pad([own.ci_low for own in fitted], unfitted, constant_values=np.nan),
            high=np.pad([own.ci_high for own in fitted], unfitted, constant_values=np.nan),
        )

    @property
    def bias(self) -> np.ndarray:
        return (self.estimates - self.truth).mean(axis=0)

    @property
    def rmse(self) -> np.ndarray:
        return rmse(self.estimates, self.truth, axis=0)

    @property
    def is_detected(self) -> np.ndarray:
        return self.low > 0

    @property
    def coverage(self) -> np.ndarray:
        """How often the interval holds the truth, where the type is present. Where it is absent, that is easy."""
        return self._rate((self.low <= self.truth) & (self.truth <= self.high), self.truth > 0)

    @property
    def false_detections(self) -> np.ndarray:
        """How often it is detected, where it is absent."""
        return self._rate(self.is_detected, self.truth == 0)

    def _rate(self, happens: np.ndarray, could: np.ndarray) -> np.ndarray:
        could = could & ~np.isnan(self.low)
        return ratio((happens & could).sum(axis=0), could.sum(axis=0))


@dataclass(frozen=True)
class Scores:
    samples: list[tuple[str, float, float, float]]  # sample, RMSE, worst possible RMSE, correlation
    cell_types: list[tuple[str, float, float, float]]  # cell type, mean truth, bias, RMSE
    intervals: list[tuple[str, float, float]]  # cell type, coverage, false detections

    @staticmethod
    def of(samples: list[str], cell_types: list[str], outcomes: Outcomes) -> "Scores":
        estimates = outcomes.estimates
        truth = outcomes.truth
        all_in_the_rarest = np.eye(len(cell_types))[truth.argmin(axis=1)]
        by_sample = [rmse(estimates, truth), rmse(all_in_the_rarest, truth), _correlations(estimates, truth)]
        by_type = [truth.mean(axis=0), outcomes.bias, outcomes.rmse]
        return Scores(
            list(zip(samples, *(values.tolist() for values in by_sample), strict=True)),
            list(zip(cell_types, *(values.tolist() for values in by_type), strict=True)),
            list(
                zip(cell_types, outcomes.coverage.tolist(), outcomes.false_detections.tolist(), strict=True)
            ),
        )


def rmse(estimate: np.ndarray, truth: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.sqrt(np.mean((estimate - truth) ** 2, axis=axis))


def _correlations(estimates: np.ndarray, truth: np.ndarray) -> np.ndarray:
    ours = estimates - estimates.mean(axis=1, keepdims=True)
    theirs = truth - truth.mean(axis=1, keepdims=True)
    spread = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return np.vecdot(ours, theirs) / np.where(spread > LEAST_SPREAD, spread, np.nan)
