"""The adjusted tests by statsmodels, for a table with y, arm, batch, age and subject. It runs on its own."""

import json
import sys

import pandas as pd
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm


def tested(table, terms):
    """The p-value, partial eta squared, and the largest difference of adjusted means."""
    table = table.assign(ranks=table["y"].rank(), age_ranks=table["age"].rank())
    variance = anova_lm(smf.ols(f"ranks ~ {terms}", table).fit(), typ=2)
    squares = variance["sum_sq"]
    means = [0, *smf.ols(f"y ~ {terms}", table).fit().params.filter(like="C(arm)")]
    eta_squared = squares["C(arm)"] / (squares["C(arm)"] + squares["Residual"])
    return [variance["PR(>F)"]["C(arm)"], eta_squared, max(means) - min(means)]


everyone = pd.read_csv(sys.argv[1])
paired = everyone[everyone.duplicated("subject", keep=False)]
TERMS = "C(arm) + C(batch) + age_ranks"
print(json.dumps([tested(everyone, TERMS), tested(paired, TERMS + " + C(subject)")]))
