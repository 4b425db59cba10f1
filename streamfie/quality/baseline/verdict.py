"""Whether a sample's change is more than healthy people show."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from streamfie.quality.baseline.contrast import Changes

FALSE_DISCOVERY_RATE = 0.05
# The chance that any of a set of sound controls is called an outlier, if they vary normally.
FALSE_OUTLIER_RATE = 0.001
# Past this share of outliers, the controls are simply not alike.
MOST_OUTLIERS = 0.2
LEAST_CONTROLS = 4
# Near enough to none, where the cube-root rule divides by it. More than the most comes from one odd control.
LEAST_SKEWNESS = 1e-3
MOST_SKEWNESS = 1
# An atlas's misfit biases the model's shares, so they are used only where the markers' error is this many times theirs.
SHARPER_BY = 2


@dataclass(frozen=True)
class Spread:
    """Of the controls' changes, each from a background that lacked that control."""

    total: np.ndarray
    between_people: np.ndarray  # the part that their markers' noise does not explain
    skewness: np.ndarray  # a small share varies further up than down
    freedom: int

    @staticmethod
    def of(estimates: np.ndarray, variances: np.ndarray) -> "Spread":
        """Each is (controls, groups)."""
        n_controls = len(estimates)
        # Each control moves the others' background away from itself, which spreads them by this much too far.
        total = estimates.var(axis=0, ddof=1) * (n_controls - 1) / n_controls
        cubes = ((estimates - estimates.mean(axis=0)) ** 3).mean(axis=0)
        skewness = np.divide(cubes, total**1.5, out=np.zeros(len(total)), where=total > 0)
        return Spread(total, np.maximum(total - variances.mean(axis=0), 0), skewness, n_controls - 1)

    def errors(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standard errors of a sample with these variances of its own, and their degrees of freedom."""
        variance = self.between_people + variances
        # Satterthwaite's rule: shallow controls say little of how a much deeper sample varies.
        certainty = (variance / np.maximum(self.total, variance)) ** 2
        return np.sqrt(variance), np.maximum(self.freedom * certainty, LEAST_CONTROLS - 2)

    def scores(self, changes: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Changes over their errors, rid of the skew between people by Wilson and Hilferty's cube root."""
        skewness = self.skewness * (self.between_people / errors**2) ** 1.5
        skewness = np.clip(skewness, LEAST_SKEWNESS, MOST_SKEWNESS)
        return 6 / skewness * (np.cbrt(1 + skewness * changes / errors / 2) - 1) + skewness / 6


@dataclass(frozen=True)
class Difference:
    """Between a sample and the controls' mean, for each group."""

    excess: np.ndarray
    errors: np.ndarray
    freedom: np.ndarray
    scores: np.ndarray  # as t statistics

    @staticmethod
    def at_markers(changes: Changes, spread: Spread) -> "Difference":
        errors, freedom = spread.errors(changes.variances)
        return Difference(changes.estimates, errors, freedom, spread.scores(changes.estimates, errors))

    @staticmethod
    def in_shares(shares: np.ndarray, own_errors: np.ndarray, of_controls: np.ndarray) -> "Difference":
        """By the model's own estimates. of_controls: (controls, groups)."""
        n_controls = len(of_controls)
        excess = shares - of_controls.mean(axis=0)
        errors = np.sqrt(own_errors**2 + of_controls.var(axis=0, ddof=1) * (1 + 1 / n_controls))
        return Difference(excess, errors, np.full(len(shares), n_controls - 1), excess / errors)

    def or_if_sharper(self, other: "Difference") -> "Difference":
        """Chosen by error and not by outcome, so that it is still one test. An unknown error is never sharper."""
        is_sharper = SHARPER_BY * other.errors < self.errors
        pairs = zip(astuple(other), astuple(self), strict=True)
        return Difference(*(np.where(is_sharper, theirs, ours) for theirs, ours in pairs))


@dataclass(frozen=True)
class Verdict:
    excess: np.ndarray
    low: np.ndarray
    high: np.ndarray
    q_values: np.ndarray

    @staticmethod
    def of(difference: Difference, sizes: np.ndarray) -> "Verdict":
        """sizes: the number of cell types in each group. A group gets its members' share of the false calls."""
        from scipy import stats  # slow to import, and most fits have no baseline

        excess = difference.excess
        reach = stats.t.isf(0.025, difference.freedom) * difference.errors
        p_values = stats.t.sf(difference.scores, difference.freedom)
        q_values = stats.false_discovery_control(np.minimum(p_values * sizes.mean() / sizes, 1))
        return Verdict(excess, excess - reach, excess + reach, q_values)

    @property
    def is_elevated(self) -> np.ndarray:
        return (self.q_values < FALSE_DISCOVERY_RATE) & (self.low > 0)


def stacked(controls: Sequence[Changes]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([own.estimates for own in controls]), np.array([own.variances for own in controls])


def outliers(controls: Sequence[Changes]) -> dict[int, int]:
    """The controls that lie far from the others, each with the group in which it does so most."""
    estimates, variances = stacked(controls)
    kept = np.arange(len(controls))
    found: dict[int, int] = {}
    while len(found) < int(MOST_OUTLIERS * len(controls)):
        p_value, place, group = _furthest(estimates[kept], variances[kept])
        if p_value * estimates[kept].size > FALSE_OUTLIER_RATE:
            break
        found[int(kept[place])] = group
        kept = np.delete(kept, place)
    return found


def _furthest(estimates: np.ndarray, variances: np.ndarray) -> tuple[float, int, int]:
    """The least two-sided p-value of any control against the others, with its row and column."""
    from scipy import stats

    distances = abs(estimates - estimates.mean(axis=0))
    rough_errors, _ = Spread.of(estimates, variances).errors(variances)
    tested = []
    for group, place in enumerate((distances / rough_errors).argmax(axis=0).tolist()):
        others = Spread.of(
            *(np.delete(values[:, [group]], place, axis=0) for values in (estimates, variances))
        )
        errors, freedom = others.errors(variances[place, [group]])
        tested.append((2 * stats.t.sf(distances[place, group] / errors, freedom).item(), place, group))
    return min(tested)
