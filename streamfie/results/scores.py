"""How far estimates are from known proportions."""

from dataclasses import dataclass

import numpy as np

# Shares that differ by less than this are all equal, and correlate with nothing.
LEAST_SPREAD = 1e-12


@dataclass(frozen=True)
class Scores:
    samples: list[tuple[str, float, float, float]]  # sample, RMSE, worst possible RMSE, correlation
    cell_types: list[tuple[str, float, float, float]]  # cell type, mean truth, bias, RMSE

    @staticmethod
    def of(samples: list[str], cell_types: list[str], estimates: np.ndarray, truth: np.ndarray) -> "Scores":
        """Both arrays are (samples, cell types)."""
        all_in_the_rarest = np.eye(len(cell_types))[truth.argmin(axis=1)]
        by_sample = [rmse(estimates, truth), rmse(all_in_the_rarest, truth), _correlations(estimates, truth)]
        by_type = [truth.mean(axis=0), (estimates - truth).mean(axis=0), rmse(estimates, truth, axis=0)]
        return Scores(
            list(zip(samples, *(values.tolist() for values in by_sample), strict=True)),
            list(zip(cell_types, *(values.tolist() for values in by_type), strict=True)),
        )


def rmse(estimate: np.ndarray, truth: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.sqrt(np.mean((estimate - truth) ** 2, axis=axis))


def _correlations(estimates: np.ndarray, truth: np.ndarray) -> np.ndarray:
    ours = estimates - estimates.mean(axis=1, keepdims=True)
    theirs = truth - truth.mean(axis=1, keepdims=True)
    spread = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return np.vecdot(ours, theirs) / np.where(spread > LEAST_SPREAD, spread, np.nan)
