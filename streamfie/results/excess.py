"""excess.tsv: each sample beside the healthy controls of a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamfie.atlas.editing import groups_of, membership
from streamfie.errors import InputError
from streamfie.io import tsv
from streamfie.quality.baseline.contrast import Changes, Contrast
from streamfie.quality.baseline.verdict import Spread, Verdict, stacked
from streamfie.results.baseline import Baseline

FILE = "excess.tsv"
UNEXPLAINED = "unexplained"
SCHEMA: dict[str, type[pl.DataType]] = {
    "sample": pl.String,
    "cell_type": pl.String,
    **dict.fromkeys(
        ("control_median", "control_high", "excess", "excess_low", "excess_high", "q_value"), pl.Float64
    ),
    "elevated": pl.Boolean,
    "note": pl.String,
}
Row = tuple[object, ...]


@dataclass(frozen=True)
class Controls:
    """A baseline's controls, summed into the groups of one fit."""

    names: list[str]  # of the groups, and then UNEXPLAINED
    groups: np.ndarray  # (groups, cell types)
    contents: list[str]  # the controls' fingerprints
    shares: np.ndarray  # (controls, names)
    estimates: np.ndarray
    variances: np.ndarray

    @staticmethod
    def of(baseline: Baseline, definitions: Sequence[str]) -> "Controls":
        """definitions: the fit's groups, as NAME=A,B."""
        record = baseline.record
        definitions = definitions or record.groups
        names = list(groups_of(definitions, record.cell_types))
        if UNEXPLAINED in names:
            raise InputError(f"{FILE} has its own row for {UNEXPLAINED!r}. Rename that cell type or group.")
        groups = membership(definitions, record.cell_types)
        shares = np.column_stack([baseline.shares[:, :-1] @ groups.T, baseline.shares[:, -1]])
        changes = stacked([contrast.changes(groups) for contrast in baseline.contrasts])
        return Controls([*names, UNEXPLAINED], groups, list(record.controls.values()), shares, *changes)

    def rows_of_patient(self, sample: str, contrast: Contrast) -> list[Row]:
        return self._rows(sample, contrast.changes(self.groups), np.ones(len(self.contents), bool), None)

    def rows_of_control(self, sample: str, content: str) -> list[Row]:
        own = self.contents.index(content)
        is_other = np.arange(len(self.contents)) != own
        changes = Changes(self.estimates[own], self.variances[own])
        return self._rows(sample, changes, is_other, "a control, judged without itself")

    def empty_rows(self, sample: str, why: str) -> list[Row]:
        return [(sample, name, *[None] * (len(SCHEMA) - 3), why) for name in self.names]

    def _rows(self, sample: str, changes: Changes, is_used: np.ndarray, note: str | None) -> list[Row]:
        # The background's own error is in both sides of each fit, which raises every change a little. The controls'
        # real differences cancel in their mean, and leave that bias.
        changes = replace(changes, estimates=changes.estimates - self.estimates.mean(axis=0))
        spread = Spread.of(self.estimates[is_used], self.variances[is_used])
        verdict = Verdict.of(changes, spread, np.append(self.groups.sum(axis=1), 1))
        columns = (
            *np.percentile(self.shares[is_used], [50, 95], axis=0),
            verdict.excess,
            verdict.low,
            verdict.high,
            verdict.q_values,
            verdict.is_elevated,
        )
        cells = zip(self.names, *(column.tolist() for column in columns), strict=True)
        return [(sample, *map(tsv.as_written, row), note) for row in cells]


def frame_of(rows: Sequence[Row]) -> pl.DataFrame:
    return pl.DataFrame(rows, SCHEMA, orient="row")


def parse(content: bytes) -> pl.DataFrame:
    return pl.read_csv(content, separator="\t", schema=SCHEMA)
