"""Tests on ranks, of whether groups differ. Each takes a row for each observation, and tests every column at once."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, stats

from streamfie.core.ragged import sum_runs

# Against ranks, which are 1 apart, a variance this small is rounding.
NO_VARIANCE = 1e-12


@dataclass(frozen=True)
class Tested:
    name: str
    p_values: np.ndarray
    effect_sizes: np.ndarray


def independent(shares: np.ndarray, groups: np.ndarray) -> Tested:
    """groups: each row's number, from 0."""
    by_group = [shares[groups == number] for number in range(groups.max() + 1)]
    p_values = np.ones(shares.shape[1])
    effects = np.zeros(shares.shape[1])
    for column in np.flatnonzero(np.ptp(shares, axis=0)):
        own = [group[:, column] for group in by_group]
        if len(own) == 2:
            statistic, p_values[column] = stats.mannwhitneyu(*own)
            effects[column] = abs(2 * statistic / (len(own[0]) * len(own[1])) - 1)
        else:
            statistic, p_values[column] = stats.kruskal(*own)
            effects[column] = statistic / (len(shares) - 1)
    return Tested("Mann-Whitney" if len(by_group) == 2 else "Kruskal-Wallis", p_values, effects)


def paired(differences: np.ndarray) -> Tested:
    p_values = np.ones(differences.shape[1])
    effects = np.zeros(differences.shape[1])
    for column in np.flatnonzero(differences.any(axis=0)):
        # Pairs that are equal say nothing, and without them a small sample's test is exact.
        own = differences[differences[:, column] != 0, column]
        statistic, p_values[column] = stats.wilcoxon(own)
        effects[column] = 1 - 4 * statistic / (len(own) * (len(own) + 1))
    return Tested("Wilcoxon signed-rank", p_values, effects)


@dataclass(frozen=True)
class LinearModel:
    """Its columns are a constant and the covariates, and last an indicator of each group but the first."""

    design: np.ndarray
    n_tested: int
    blocks: np.ndarray  # each row is compared only with those of its block

    @staticmethod
    def of(groups: np.ndarray, covariates: np.ndarray, subjects: np.ndarray) -> "LinearModel":
        """If every subject is in several groups, each is compared only with itself."""
        columns = np.column_stack([covariates, np.eye(groups.max() + 1)[groups, 1:]])
        blocks = subjects if np.bincount(subjects).min() > 1 else np.zeros(len(subjects), int)
        columns = _centred(columns, blocks)
        covariates, indicators = np.hsplit(columns, [covariates.shape[1]])
        # Covariates that repeat each other add nothing to this basis.
        basis = linalg.orth(np.column_stack([np.ones(len(groups)), covariates]))
        return LinearModel(np.column_stack([basis, indicators]), indicators.shape[1], blocks)

    @property
    def separates_groups(self) -> bool:
        return bool(np.linalg.matrix_rank(self.design) == self.design.shape[1])

    @property
    def freedom(self) -> int:
        return int(self.design.shape[0] - self.design.shape[1] - self.blocks.max())

    def group_effects(self, values: np.ndarray) -> np.ndarray:
        """(groups, columns): each group's adjusted mean, less the first's."""
        return np.pad(linalg.lstsq(self.design, values)[0][-self.n_tested :], ((1, 0), (0, 0)))

    def analysis_of_covariance(self, ranks: np.ndarray) -> Tested:
        explained, left = self._squares(ranks)
        ratio = explained / self.n_tested / (left / self.freedom + NO_VARIANCE)
        p_values = np.where(explained > 0, stats.f.sf(ratio, self.n_tested, self.freedom), 1)
        return Tested(
            "Within-subject rank ANCOVA" if self.blocks.any() else "Rank ANCOVA",
            p_values,
            explained / (explained + left + NO_VARIANCE),
        )

    def by_subject(self, ranks: np.ndarray, subjects: np.ndarray) -> Tested:
        """With errors from leaving out each subject in turn, so that its rows need not be independent."""
        n_subjects = subjects.max() + 1
        gram = self.design.T @ self.design
        projections = self.design.T @ ranks
        effects = self.group_effects(ranks)[1:]
        shifts = np.empty((n_subjects, *effects.shape))
        for subject in range(n_subjects):
            is_own = subjects == subject
            own = self.design[is_own]
            others = linalg.lstsq(gram - own.T @ own, projections - own.T @ ranks[is_own], cond=1e-10)[0]
            shifts[subject] = others[-self.n_tested :] - effects
        covariances = np.einsum("sic,sjc->cij", shifts, shifts) * (n_subjects - 1) / n_subjects
        covariances += NO_VARIANCE * np.eye(self.n_tested)
        wald = np.einsum("ic,cij,jc->c", effects, np.linalg.inv(covariances), effects)
        freedom = n_subjects - self.n_tested
        ratio = wald * freedom / (self.n_tested * (n_subjects - 1))
        explained, left = self._squares(ranks)
        p_values = np.where(explained > 0, stats.f.sf(ratio, self.n_tested, freedom), 1)
        return Tested(
            "Subject-clustered rank regression", p_values, explained / (explained + left + NO_VARIANCE)
        )

    def _squares(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sums of squares that the groups explain, and that nothing does."""
        values = _centred(values, self.blocks)
        without, left = (
            ((values - design @ linalg.lstsq(design, values)[0]) ** 2).sum(axis=0)
            for design in (self.design[:, : -self.n_tested], self.design)
        )
        return np.where(without - left > NO_VARIANCE * (1 + without), without - left, 0), left


def _centred(values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Less their block's mean. A block's rows are together."""
    return values - (sum_runs(values, blocks) / np.bincount(blocks)[:, None])[blocks]
