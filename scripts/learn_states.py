"""Learn the constants of `uxm-states` from fragments of known origin, and print them.

python scripts/learn_states.py
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from timing import SHARED

from streamfie import ReadOptions, read_atlas
from streamfie.fragments import UNMETHYLATED
from streamfie.models.uxm_states import STATES, features
from streamfie.simulation.mixing import labelled_pools
from streamfie.workflows.arrays import as_stored

PENALTY = 0.02


def real_data():
    atlas = read_atlas(SHARED / "loyfer_odd/U_atlas.txt")
    return atlas, labelled_pools(str(SHARED / "loyfer_odd/mixture.epiread.gz"), atlas.markers, ReadOptions())


def learn(atlas, pools, is_used_marker):
    """The log weights that make the labelled fragments on these markers most likely."""
    described, parts = features(atlas.classes.fractions), []
    for column, name in enumerate(atlas.cell_types):
        rows = as_stored(pools.fragments[name], atlas.markers)
        rows = rows.take((rows.counts > 0) & is_used_marker[rows.groups])
        unmethylated = rows.per_row(rows.calls == UNMETHYLATED)[:, None]
        chances = STATES**unmethylated * (1 - STATES) ** (rows.lengths[:, None] - unmethylated)
        parts.append((described[rows.groups, column], chances, rows.counts))
    inputs, chances, counts = map(np.concatenate, zip(*parts, strict=True))

    def loss(flat):
        weights = softmax(inputs @ flat.reshape(-1, len(STATES)), axis=1)
        evidence = (weights * chances).sum(axis=1)
        slope = inputs.T @ (counts[:, None] * weights * (chances / evidence[:, None] - 1))
        return PENALTY * flat @ flat - counts @ np.log(evidence), 2 * PENALTY * flat - slope.reshape(-1)

    start = np.zeros(inputs.shape[1] * len(STATES))
    return minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 400}).x.reshape(
        -1, len(STATES)
    )


if __name__ == "__main__":
    atlas, pools = real_data()
    print(learn(atlas, pools, np.ones(len(atlas.markers), bool)).round(2).tolist())
