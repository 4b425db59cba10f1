"""Compare groups of samples, cell type by cell type, with rank tests."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from streamfie.errors import some

MOST_GROUPS = 12
COLUMNS = (
    "column",
    "cell_type",
    "highest_in",
    "lowest_in",
    "median_highest",
    "median_lowest",
    "difference",
    "effect_size",
    "test",
    "p_value",
    "q_value",
)


@dataclass(frozen=True)
class Difference:
    cell_type: str
    highest_in: str  # by mean rank
    lowest_in: str
    median_highest: float
    median_lowest: float
    difference: float  # of the two groups' means
    effect_size: float  # rank-biserial correlation for two groups; epsilon squared for more
    test: str
    p_value: float
    q_value: float  # Benjamini-Hochberg, over the cell types


@dataclass(frozen=True)
class Comparison:
    column: str
    groups: dict[str, np.ndarray]  # each (samples, cell types)
    differences: list[Difference]  # strongest first


def labels_of(values: Sequence[str]) -> list[str]:
    """Each sample's group, or '' for none. Many different numbers are split at their median."""
    values = ["" if value in ("NA", "N/A", "nan") else value for value in values]
    known = [value for value in values if value]
    try:
        median = (
            np.median([float(value.replace(",", ".")) for value in known]) if len(set(known)) > 4 else None
        )
    except ValueError:
        median = None
    if median is None:
        return values
    return [
        value and f"{'up to' if float(value.replace(',', '.')) <= median else 'above'} {median:g}"
        for value in values
    ]


def makes_groups(values: Sequence[str]) -> bool:
    """Whether a column looks like a grouping, and not like a constant or an identifier."""
    sizes = Counter(filter(None, labels_of(values)))
    return 2 <= len(sizes) <= MOST_GROUPS and max(sizes.values()) >= 2


def obstacle(values: Sequence[str]) -> str:
    """Why the samples cannot be compared by these cells, or ''."""
    sizes = Counter(filter(None, labels_of(values)))
    if len(sizes) <= MOST_GROUPS and sum(size >= 2 for size in sizes.values()) >= 2:
        return ""
    counts = some((f"{name}: {size}" for name, size in sorted(sizes.items())), MOST_GROUPS) or "no values"
    return f"it needs 2 to {MOST_GROUPS} groups, two of them with several fitted samples, and has {counts}."


def compare(column: str, values: Sequence[str], shares: np.ndarray, cell_types: Sequence[str]) -> Comparison:
    """values: each sample's cell in the column. shares: (samples, cell types)."""
    labels = np.array(labels_of(values))
    groups = {name: shares[labels == name] for name in sorted(set(labels.tolist()) - {""})}
    p_values, effects, test = _rank_test(list(groups.values()))
    q_values = stats.false_discovery_control(p_values)
    differences = []
    ranks = stats.rankdata(shares[labels != ""], axis=0)
    mean_ranks: Mapping[str, np.ndarray] = {
        name: ranks[labels[labels != ""] == name].mean(axis=0) for name in groups
    }
    for i, cell_type in enumerate(cell_types):
        lowest, *_, highest = sorted(groups, key=lambda name: mean_ranks[name][i])
        high = groups[highest][:, i]
        low = groups[lowest][:, i]
        sizes = (
            np.median(high),
            np.median(low),
            high.mean() - low.mean(),
            effects[i],
            p_values[i],
            q_values[i],
        )
        median_high, median_low, difference, effect, p, q = map(float, sizes)
        differences.append(
            Difference(cell_type, highest, lowest, median_high, median_low, difference, effect, test, p, q)
        )
    return Comparison(
        column,
        groups,
        sorted(differences, key=lambda d: (round(-d.effect_size, 9), d.p_value, -abs(d.difference))),
    )


def _rank_test(groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, str]:
    everyone = np.concatenate(groups)
    p_values = np.ones(everyone.shape[1])
    effects = np.zeros(everyone.shape[1])
    for i in np.flatnonzero(np.ptp(everyone, axis=0)):
        own = [group[:, i] for group in groups]
        if len(groups) == 2:
            statistic, p_values[i] = stats.mannwhitneyu(*own)
            effects[i] = abs(2 * statistic / (len(own[0]) * len(own[1])) - 1)
        else:
            statistic, p_values[i] = stats.kruskal(*own)
            effects[i] = statistic / (len(everyone) - 1)
    return p_values, effects, "Mann-Whitney" if len(groups) == 2 else "Kruskal-Wallis"
