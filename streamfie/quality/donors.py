"""Which donors are not what their label says: fit each one's markers as a mixture of the other donors' types."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamfie.atlas.rates import CLEAR_DIFFERENCE, pooled_where_missing, ratio
from streamfie.models.profiles import LEAST_MARKERS_APART
from streamfie.models.simplex import best_mixture

# A donor counts as half a person at this many calls on a marker, so that a deep one does not become its type.
HALF_WEIGHT_CALLS = 100
# Sound sorted cells give another type up to about a fifth.
MOST_OF_ANOTHER_TYPE = 0.25
MOST_OF_ALL_OTHERS = 0.5
# The share must be this many standard errors, so that a shallow donor is not suspected by chance.
LEAST_Z = 3
# With this much of one other type, a donor is more likely mislabelled than mixed.
WHOLLY_ANOTHER_TYPE = 0.75


@dataclass(frozen=True)
class Likeness:
    """What one donor looks like. Types are column numbers."""

    shares: np.ndarray
    rival: int  # the other type with the largest share
    is_suspect: bool

    def flag(self, own: int, cell_types: Sequence[str]) -> str:
        if not self.is_suspect:
            return ""
        rival = f"{self.shares[self.rival]:.0%} {cell_types[self.rival]}"
        kind = "another type" if self.shares[self.rival] >= WHOLLY_ANOTHER_TYPE else "a mixture"
        return f"looks like {kind}: {rival}, and {self.shares[own]:.0%} {cell_types[own]}"


class _Pool:
    """Each type's mean over the donors that are still trusted."""

    def __init__(self, methylated: np.ndarray, calls: np.ndarray, types: np.ndarray) -> None:
        self.types = types
        self.weights = calls / (calls + HALF_WEIGHT_CALLS)
        self.rates = np.nan_to_num(ratio(methylated, calls))
        self.is_trusted = np.ones(len(types), bool)
        self.columns = np.column_stack([self._mean(types == own) for own in range(types.max() + 1)])

    def _mean(self, donors: np.ndarray) -> np.ndarray:
        weights = self.weights[:, donors]
        return ratio((weights * self.rates[:, donors]).sum(axis=1), weights.sum(axis=1))

    def _peers(self, donor: int) -> np.ndarray:
        return self.is_trusted & (self.types == self.types[donor]) & (np.arange(len(self.types)) != donor)

    def distrust(self, donor: int) -> None:
        self.columns[:, self.types[donor]] = self._mean(self._peers(donor))
        self.is_trusted[donor] = False

    def likeness(self, donor: int) -> Likeness | None:
        """None if no other donor of its type covers its markers."""
        own = self.types[donor]
        columns = self.columns.copy()
        columns[:, own] = self._mean(self._peers(donor))
        is_seen = (self.weights[:, donor] > 0) & ~np.isnan(columns[:, own])
        if not is_seen.any():
            return None
        columns = pooled_where_missing(columns[is_seen])
        mixture = best_mixture(columns, self.rates[is_seen, donor], self.weights[is_seen, donor])
        shares = mixture.shares
        # Between types that the markers do not tell apart, a share means nothing.
        markers_apart = np.count_nonzero(abs(columns - columns[:, [own]]) >= CLEAR_DIFFERENCE, axis=0)
        foreign = shares * (markers_apart >= LEAST_MARKERS_APART)
        rival = int(foreign.argmax())
        is_large = foreign[rival] > MOST_OF_ANOTHER_TYPE or foreign.sum() > MOST_OF_ALL_OTHERS
        is_sure = foreign[rival] > LEAST_Z * np.sqrt(mixture.variances[rival])
        return Likeness(shares, rival, bool(is_large and is_sure))


def likenesses(methylated: np.ndarray, calls: np.ndarray, types: np.ndarray) -> list[Likeness | None]:
    """The counts are (markers, donors), and `types` has each donor's label.

    A wrong donor makes its peers look wrong too. So the worst is set aside, and they are judged again without it.
    """
    pool = _Pool(methylated, calls, types)
    found = list(map(pool.likeness, range(len(types))))
    while True:
        suspects = {
            donor: own.shares[own.rival]
            for donor, own in enumerate(found)
            if own and own.is_suspect and pool.is_trusted[donor]
        }
        if not suspects:
            return found
        worst = max(suspects, key=suspects.__getitem__)
        pool.distrust(worst)
        for donor in np.flatnonzero(pool.is_trusted).tolist():
            if donor in suspects or types[donor] == types[worst]:
                before = found[donor]
                # With no peer left, nothing speaks against it.
                found[donor] = pool.likeness(donor) or (before and replace(before, is_suspect=False))
