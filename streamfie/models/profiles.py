"""An atlas's counts, read marker by marker: each cell type's mean rate, and how unevenly its CpGs share it."""

from dataclasses import dataclass

import numpy as np

from streamfie.atlas.rates import CLEAR_DIFFERENCE, typical_of
from streamfie.core.ragged import row_sums
from streamfie.models.base import EDGE

# The share of the calls' variance that lies between a marker's CpGs. Blocks that are methylated as a whole
# have about 0.05, so a mean describes them. From 0.2, it hides what the single CpGs show.
EVEN = 0.1
UNEVEN = 0.2
# One or two markers can differ by chance, or by a variant.
LEAST_MARKERS_APART = 3


@dataclass(frozen=True)
class Profiles:
    cpg_rates: np.ndarray  # (loci, cell types)
    rates: np.ndarray  # (regions, cell types); 0.5 where a region has no locus
    unevenness: np.ndarray  # (regions, cell types): from 0 at EVEN to 1 at UNEVEN

    @staticmethod
    def of(methylated: np.ndarray, depth: np.ndarray, n_cpgs: np.ndarray, prior: float) -> "Profiles":
        """Counts are (loci, cell types), and each region has `n_cpgs` loci. prior: --atlas-prior."""
        cpg_rates = _towards_typical(methylated, depth, prior)
        # Every type's mean weighs the CpGs alike, so that gaps in one's coverage do not pass for a difference.
        coverage = depth.sum(axis=1, keepdims=True) + EDGE
        totals = row_sums(coverage, n_cpgs)
        rates = (row_sums(coverage * cpg_rates, n_cpgs) + EDGE**2 / 2) / (totals + EDGE**2)
        return Profiles(cpg_rates, rates, _unevenness(methylated, depth, n_cpgs))


def _towards_typical(methylated: np.ndarray, depth: np.ndarray, prior: float) -> np.ndarray:
    """Rates, pulled towards the median cell type's. A pooled rate would follow the most deeply sequenced."""
    smoothed = np.divide(methylated + 0.5, depth + 1, out=np.full(depth.shape, np.nan), where=depth > 0)
    typical = np.nan_to_num(typical_of(smoothed), nan=0.5)[:, None]
    weight = max(prior, EDGE)
    return np.clip((methylated + weight * typical) / (depth + weight), EDGE, 1 - EDGE)


def _unevenness(methylated: np.ndarray, depth: np.ndarray, n_cpgs: np.ndarray) -> np.ndarray:
    calls = np.maximum(row_sums(depth, n_cpgs), EDGE)
    mean = row_sums(methylated, n_cpgs) / calls
    between = row_sums(methylated**2 / np.maximum(depth, EDGE), n_cpgs) - calls * mean**2
    chi_squared = between / np.maximum(mean * (1 - mean), EDGE**0.5)
    freedom = np.maximum(row_sums((depth > 0).astype(np.int32), n_cpgs) - 1, 0)
    by_chance = freedom + 2 * np.sqrt(2 * freedom)
    return np.clip(((chi_squared - by_chance) / calls - EVEN) / (UNEVEN - EVEN), 0, 1)


def is_unlike_every_type(stand_in: np.ndarray | float, rates: np.ndarray) -> bool:
    """Whether markers tell a stand-in from each cell type. If not, it would take that type's share."""
    is_apart = abs(rates - np.reshape(stand_in, (-1, 1))) >= CLEAR_DIFFERENCE
    return bool(is_apart.sum(axis=0).min() >= LEAST_MARKERS_APART)
