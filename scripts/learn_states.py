"""Learn the two tables from which weights on the fragment states are derived, and print them.

python scripts/learn_states.py
"""

import numpy as np
from timing import SHARED

from streamfie import ReadOptions, read_atlas
from streamfie.api.arrays import as_stored
from streamfie.core.fragments import UNMETHYLATED
from streamfie.models.states import STATES, shares_of_shapes
from streamfie.simulation.mixing import labelled_pools

# The U fractions at which the curve has a row.
KNOTS = [0, 0.02, 0.1, 0.3, 0.6, 1]
UPDATES = 300
# Keeps every weight above 0.
PSEUDOCOUNT = 0.5


def real_data():
    atlas = read_atlas(SHARED / "loyfer_odd/U_atlas.txt")
    return atlas, labelled_pools(str(SHARED / "loyfer_odd/mixture.epiread.gz"), atlas.markers, ReadOptions())


def learn(atlas, pools, is_used_marker, blend):
    """The rows of weights that make the labelled fragments on these markers most likely, by EM.

    blend: from U fractions, how much of each row a cell type has.
    """
    parts = []
    for column, name in enumerate(atlas.cell_types):
        rows = as_stored(pools.fragments[name], atlas.markers)
        rows = rows.take((rows.counts > 0) & is_used_marker[rows.groups])
        unmethylated = rows.per_row(rows.calls == UNMETHYLATED)[:, None]
        chances = STATES**unmethylated * (1 - STATES) ** (rows.lengths[:, None] - unmethylated)
        parts.append((blend(atlas.classes.fractions[rows.groups, column]), chances, rows.counts))
    blends, chances, counts = map(np.concatenate, zip(*parts, strict=True))
    weights = np.full((blends.shape[1], len(STATES)), 1 / len(STATES))
    for _ in range(UPDATES):
        evidence = (blends @ weights * chances).sum(axis=1)
        weights = weights * (blends.T @ (chances * (counts / evidence)[:, None])) + PSEUDOCOUNT
        weights /= weights.sum(axis=1, keepdims=True)
    return weights


def between_knots(fractions):
    return np.column_stack([np.interp(fractions, KNOTS, knot) for knot in np.eye(len(KNOTS))])


if __name__ == "__main__":
    atlas, pools = real_data()
    for name, blend in {"SHAPES": shares_of_shapes, "CURVE": between_knots}.items():
        print(name, "=", learn(atlas, pools, np.ones(len(atlas.markers), bool), blend).round(4).tolist())
