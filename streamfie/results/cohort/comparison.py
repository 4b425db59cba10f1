"""Compare groups of samples, cell type by cell type, allowing for covariates and for repeated subjects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.stats import contingency

from streamfie.errors import some
from streamfie.results.cohort import rank_tests
from streamfie.results.cohort.columns import MOST_GROUPS, Column, UnusableError
from streamfie.results.cohort.rank_tests import LinearModel, Tested

# Groups and batches go together if chance would make them do so this seldom.
CONFOUNDED = 0.05
MOST_COVARIATE_LEVELS = 500
# A covariate that is this numeric has a slip in it, and is not a list of groups.
MOSTLY_NUMBERS = 0.8


@dataclass(frozen=True)
class Study:
    """The fitted samples, and what every comparison of them allows for."""

    shares: np.ndarray  # (samples, cell types)
    cell_types: Sequence[str]
    covariates: Sequence[Column] = ()
    subjects: Column | None = None
    batches: Sequence[Column] = ()
    n_failed: int = 0


@dataclass(frozen=True)
class Difference:
    cell_type: str
    highest_in: str  # by median and then rank; in an adjusted or paired test, by rank
    lowest_in: str
    median_highest: float
    median_lowest: float
    difference: float  # of the two groups' adjusted means
    effect_size: float
    test: str
    p_value: float
    q_value: float  # Benjamini-Hochberg, over the cell types


@dataclass(frozen=True)
class Comparison:
    column: str
    groups: dict[str, np.ndarray]  # each (samples, cell types)
    differences: list[Difference]  # strongest first
    adjusted_for: list[str]
    left_out: dict[str, int]  # samples, by reason
    warnings: list[str]

    @property
    def summary(self) -> dict[str, object]:
        return {
            "adjusted_for": ", ".join(self.adjusted_for),
            "samples": sum(map(len, self.groups.values())),
            "left_out": sum(self.left_out.values()),
            "warning": " ".join(self.warnings),
        }


@dataclass(frozen=True)
class _Observations:
    """A subject's samples in one group are averaged into one row, since they are not independent."""

    subjects: np.ndarray
    groups: np.ndarray
    shares: np.ndarray
    covariates: np.ndarray

    @staticmethod
    def of(
        subjects: np.ndarray, groups: np.ndarray, shares: np.ndarray, covariates: np.ndarray
    ) -> "_Observations":
        pairs, rows, sizes = np.unique(
            np.column_stack([subjects, groups]), axis=0, return_inverse=True, return_counts=True
        )
        sums = np.zeros((len(pairs), shares.shape[1] + covariates.shape[1]))
        np.add.at(sums, rows.ravel(), np.column_stack([shares, covariates]))
        return _Observations(*pairs.T, *np.hsplit(sums / sizes[:, None], [shares.shape[1]]))


def compare(grouping: Column, study: Study) -> Comparison:
    if grouping.is_identifier:
        raise UnusableError(
            "it holds identifiers. For repeated samples of one person, name it with --subject."
        )
    covariates = [own for own in study.covariates if own.name != grouping.name]
    needed = [grouping, *covariates, *filter(None, [study.subjects])]
    is_used, left_out = _complete(needed, study.n_failed)
    if study.subjects and (is_unpaired := _unpaired(grouping, study.subjects, is_used)).any():
        left_out["with no pair"] = int(is_unpaired.sum())
        is_used &= ~is_unpaired
    labels = grouping.labels[is_used]
    _require_groups(labels)
    names, groups = np.unique(labels, return_inverse=True)
    shares = study.shares[is_used]
    subjects = np.unique(study.subjects.cells[is_used], return_inverse=True)[1] if study.subjects else None
    observed = _Observations.of(
        np.arange(len(groups)) if subjects is None else subjects,
        groups,
        shares,
        np.column_stack([np.zeros((len(groups), 0)), *(_encoded(own, is_used) for own in covariates)]),
    )
    model = LinearModel.of(observed.groups, observed.covariates, observed.subjects)
    if not model.separates_groups:
        raise UnusableError(
            f"its groups are wholly confounded with {some(own.name for own in needed[1:])}, so no test can tell them apart."
        )
    tested, standing = _test(observed, model)
    by_group = {str(name): shares[labels == name] for name in names}
    is_plain = not covariates and subjects is None
    differences = _differences(
        by_group, tested, standing, is_plain, model.group_effects(observed.shares), study.cell_types
    )
    unadjusted = [own for own in study.batches if own.name not in (column.name for column in needed)]
    warnings = [warning for batch in unadjusted if (warning := _confounding(grouping, batch, is_used))]
    return Comparison(
        grouping.name, by_group, differences, [own.name for own in covariates], left_out, warnings
    )


def _complete(columns: Sequence[Column], n_failed: int) -> tuple[np.ndarray, dict[str, int]]:
    """The samples that have a value in every column, and how many others there are, by reason."""
    is_used = np.ones(len(columns[0].cells), bool)
    left_out = {"that failed": n_failed}
    for column in columns:
        left_out.setdefault(f"with no {column.name}", int((is_used & ~column.is_known).sum()))
        is_used &= column.is_known
    return is_used, {reason: count for reason, count in left_out.items() if count}


def _unpaired(grouping: Column, subjects: Column, is_used: np.ndarray) -> np.ndarray:
    """In a study of mostly paired samples, those of the subjects who are in one group only."""
    pairs = set(zip(subjects.cells[is_used], grouping.labels[is_used], strict=True))
    n_groups = Counter(subject for subject, _ in pairs)
    paired = [subject for subject, count in n_groups.items() if count > 1]
    has_every_group = {group for subject, group in pairs if n_groups[subject] > 1} == {
        group for _, group in pairs
    }
    is_paired_study = 2 * len(paired) >= len(n_groups) and has_every_group
    return is_used & ~np.isin(subjects.cells, paired) & is_paired_study


def _require_groups(labels: np.ndarray) -> None:
    sizes = Counter(labels.tolist())
    if len(sizes) > MOST_GROUPS or sum(size >= 2 for size in sizes.values()) < 2:
        counts = some((f"{name}: {size}" for name, size in sorted(sizes.items())), MOST_GROUPS) or "no values"
        raise UnusableError(
            f"it needs 2 to {MOST_GROUPS} groups, two of them with several fitted samples, and has {counts}."
        )


def _encoded(covariate: Column, is_used: np.ndarray) -> np.ndarray:
    """A quantity as its ranks, and anything else as an indicator of each value."""
    if covariate.is_quantity:
        return stats.rankdata(covariate.numbers[is_used])[:, None] / is_used.sum()
    values, places = np.unique(covariate.cells[is_used], return_inverse=True)
    is_mostly_numbers = np.isfinite(covariate.numbers[is_used]).mean() >= MOSTLY_NUMBERS
    if len(values) > MOST_GROUPS and is_mostly_numbers and not covariate.is_batch:
        for row in np.flatnonzero(is_used & np.isnan(covariate.numbers)).tolist():
            raise UnusableError(covariate.fault(row, "a number"))
    if len(values) > MOST_COVARIATE_LEVELS:
        raise UnusableError(
            f"the covariate {covariate.name} has over {MOST_COVARIATE_LEVELS} different values."
        )
    return np.eye(len(values))[places]


def _test(observed: _Observations, model: LinearModel) -> tuple[Tested, np.ndarray]:
    """The test that suits the design, and how high each group stands in it, as (groups, cell types)."""
    n_subjects = observed.subjects.max() + 1
    n_rows = len(observed.groups)
    is_adjusted = observed.covariates.shape[1] > 0
    if model.freedom < 1 or n_subjects <= model.n_tested + 1:
        raise UnusableError(f"{n_subjects} independent samples are too few for its groups and covariates.")
    if model.n_tested == 1 and n_rows == 2 * n_subjects:
        first, second = (observed.groups == 0), (observed.groups == 1)
        # Pairing already allows for whatever stays the same within each subject, such as sex.
        if np.array_equal(observed.covariates[first], observed.covariates[second]):
            changes = observed.shares[second] - observed.shares[first]
            rise = (np.sign(changes) * stats.rankdata(abs(changes), axis=0)).sum(axis=0)
            return rank_tests.paired(changes), np.array([np.zeros(len(rise)), rise])
    ranks = stats.rankdata(observed.shares, axis=0)
    if n_rows > n_subjects and not model.blocks.any():
        _require_subjects(observed)
        tested = model.by_subject(ranks, observed.subjects)
    elif is_adjusted or model.blocks.any():
        tested = model.analysis_of_covariance(ranks)
    else:
        tested = rank_tests.independent(observed.shares, observed.groups)
    return tested, model.group_effects(ranks)


def _require_subjects(observed: _Observations) -> None:
    if np.bincount(observed.groups).min() < 2:
        raise UnusableError("with repeated samples, each group needs at least two subjects.")


def _differences(
    groups: dict[str, np.ndarray],
    tested: Tested,
    standing: np.ndarray,
    is_plain: bool,
    means: np.ndarray,
    cell_types: Sequence[str],
) -> list[Difference]:
    """standing and means: (groups, cell types). is_plain: nothing is adjusted or paired, so the medians can lead."""
    names = list(groups)
    q_values = stats.false_discovery_control(tested.p_values)
    differences = []
    for column, cell_type in enumerate(cell_types):
        medians = np.array([np.median(own[:, column]) for own in groups.values()])
        lowest, *_, highest = np.lexsort((standing[:, column].round(9), medians * is_plain))
        differences.append(
            Difference(
                cell_type=cell_type,
                highest_in=names[highest],
                lowest_in=names[lowest],
                median_highest=float(medians[highest]),
                median_lowest=float(medians[lowest]),
                difference=round(float(means[highest, column] - means[lowest, column]), 12),
                effect_size=float(tested.effect_sizes[column]),
                test=tested.name,
                p_value=float(tested.p_values[column]),
                q_value=float(q_values[column]),
            )
        )
    return sorted(
        differences, key=lambda own: (round(-own.effect_size, 9), own.p_value, -abs(own.difference))
    )


def _confounding(grouping: Column, batch: Column, is_used: np.ndarray) -> str:
    """A warning if the groups lie unevenly over the batches, or ''."""
    is_used = is_used & batch.is_known
    counts = contingency.crosstab(grouping.labels[is_used], batch.cells[is_used]).count
    if min(counts.shape) < 2 or counts.sum(axis=0).max() < 2:
        return ""
    if ((counts > 0).sum(axis=0) == 1).all():
        return (
            f"{grouping.name} is confounded with {batch.name}: none holds two groups, "
            "so no adjustment can tell a difference from a batch effect."
        )
    if contingency.chi2_contingency(counts, correction=False).pvalue >= CONFOUNDED:
        return ""
    return (
        f"{grouping.name} is confounded with {batch.name}, so a difference may be a batch effect. "
        f"Adjust for it with --covariate."
    )
