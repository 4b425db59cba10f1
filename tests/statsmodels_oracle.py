"""The adjusted tests' p-values by statsmodels, for a table with y, arm, batch, age and subject. It runs on its own."""

import json
import sys

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import anova_lm

table = pd.read_csv(sys.argv[1])
table["ranks"] = table["y"].rank()
table["age_ranks"] = table["age"].rank()
FORMULA = "ranks ~ C(arm) + C(batch) + age_ranks"
fitted = smf.ols(FORMULA, table).fit()
tested = [name for name in fitted.params.index if name.startswith("C(arm)")]
variance = anova_lm(fitted, typ=2)
means = [0, *smf.ols(FORMULA.replace("ranks", "y", 1), table).fit().params[tested]]

table = table[table.duplicated("subject", keep=False)].copy()
table["ranks"] = table["y"].rank()
table["age_ranks"] = table["age"].rank()
WITHIN = FORMULA + " + C(subject)"
effects = smf.ols(WITHIN, table).fit().params[tested].to_numpy()
subjects = table["subject"].unique()
shifts = [smf.ols(WITHIN, table[table["subject"] != own]).fit().params[tested] - effects for own in subjects]
n, q = len(subjects), len(tested)
wald = effects @ np.linalg.solve(np.array(shifts).T @ np.array(shifts) * (n - 1) / n, effects)
found = {
    "ancova": variance["PR(>F)"]["C(arm)"],
    "eta": variance["sum_sq"]["C(arm)"] / variance["sum_sq"][["C(arm)", "Residual"]].sum(),
    "clustered": stats.f.sf(wald * (n - q) / (q * (n - 1)), q, n - q),
    "difference": max(means) - min(means),
}
print(json.dumps(found))
