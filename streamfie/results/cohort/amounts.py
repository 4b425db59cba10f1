"""From shares to genome equivalents per ml, by each sample's concentration of cell-free DNA."""

import numpy as np
import polars as pl

from streamfie.io.progress import log
from streamfie.results.cohort.columns import Column
from streamfie.results.tables import Results

NANOGRAMS_PER_HAPLOID_GENOME = 0.0033
CONCENTRATION = "a concentration in ng/ml, as a plain number of 0 or more"


def of(results: Results, concentrations: Column) -> pl.DataFrame:
    """As in genome_equivalents.tsv."""
    nanograms = np.where(concentrations.numbers >= 0, concentrations.numbers, np.nan)
    for row in np.flatnonzero(concentrations.is_known & np.isnan(nanograms)).tolist():
        log.warning("No genome equivalents for one sample: %s", concentrations.fault(row, CONCENTRATION))
    measured = pl.DataFrame({"sample": concentrations.samples, "ng_per_ml": nanograms})
    rows = results.shares
    amounts = {"per_ml": "proportion", "per_ml_low": "ci_low", "per_ml_high": "ci_high"}
    if results.excess is not None:
        # The excess has rows of its own: `unexplained`, and any group that only the baseline defines.
        keys = ["sample", "cell_type"]
        rows = rows.join(results.excess, on=keys, how="full", coalesce=True, maintain_order="left_right")
        amounts["excess_per_ml"] = "excess"
    genomes = pl.col("ng_per_ml") / NANOGRAMS_PER_HAPLOID_GENOME
    return (
        rows.join(measured, on="sample", maintain_order="right_left")
        .select(
            "sample",
            "cell_type",
            "ng_per_ml",
            **{name: genomes * pl.col(own) for name, own in amounts.items()},
        )
        .fill_nan(None)
    )
