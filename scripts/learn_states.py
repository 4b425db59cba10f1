"""Learn the curve from a U fraction to weights on the fragment states, and print it.

python scripts/learn_states.py
"""

import numpy as np
from timing import SHARED

from streamfie import ReadOptions, read_atlas
from streamfie.fragments import UNMETHYLATED
from streamfie.models.states import STATES, U_FRACTIONS
from streamfie.simulation.mixing import labelled_pools
from streamfie.workflows.arrays import as_stored

UPDATES = 300
# Keeps every weight above 0.
PSEUDOCOUNT = 0.5


def real_data():
    atlas = read_atlas(SHARED / "loyfer_odd/U_atlas.txt")
    return atlas, labelled_pools(str(SHARED / "loyfer_odd/mixture.epiread.gz"), atlas.markers, ReadOptions())


def learn(atlas, pools, is_used_marker):
    """The curve that makes the labelled fragments on these markers most likely, by EM."""
    parts = []
    for column, name in enumerate(atlas.cell_types):
        rows = as_stored(pools.fragments[name], atlas.markers)
        rows = rows.take((rows.counts > 0) & is_used_marker[rows.groups])
        unmethylated = rows.per_row(rows.calls == UNMETHYLATED)[:, None]
        chances = STATES**unmethylated * (1 - STATES) ** (rows.lengths[:, None] - unmethylated)
        parts.append((atlas.classes.fractions[rows.groups, column], chances, rows.counts))
    fractions, chances, counts = map(np.concatenate, zip(*parts, strict=True))
    nearness = np.column_stack([np.interp(fractions, U_FRACTIONS, knot) for knot in np.eye(len(U_FRACTIONS))])
    curve = np.full((len(U_FRACTIONS), len(STATES)), 1 / len(STATES))
    for _ in range(UPDATES):
        evidence = (nearness @ curve * chances).sum(axis=1)
        curve = curve * (nearness.T @ (chances * (counts / evidence)[:, None])) + PSEUDOCOUNT
        curve /= curve.sum(axis=1, keepdims=True)
    return curve


if __name__ == "__main__":
    atlas, pools = real_data()
    print(learn(atlas, pools, np.ones(len(atlas.markers), bool)).round(4).tolist())
