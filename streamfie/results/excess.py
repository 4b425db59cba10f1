"""excess.tsv: each sample beside the healthy controls of a baseline."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streamfie.atlas.editing import groups_of, membership
from streamfie.engine.outcome import Estimate
from streamfie.errors import InputError
from streamfie.io import tsv
from streamfie.quality.baseline.contrast import Changes, Contrast
from streamfie.quality.baseline.verdict import Difference, Spread, Verdict, stacked
from streamfie.quality.intervals import Z_POWER, Z
from streamfie.results import frames
from streamfie.results.baseline import Baseline

if TYPE_CHECKING:
    import polars as pl

FILE = "excess.tsv"
UNEXPLAINED = "unexplained"
SCHEMA: frames.Schema = {
    "sample": str,
    "cell_type": str,
    **dict.fromkeys(
        ("control_median", "control_high", "excess", "excess_low", "excess_high", "q_value"), float
    ),
    "elevated": bool,
    "note": str,
}
Row = tuple[object, ...]


@dataclass(frozen=True)
class Controls:
    """A baseline's controls, summed into the groups of one fit."""

    names: list[str]  # of the groups, and then UNEXPLAINED
    groups: np.ndarray  # (groups, cell types)
    regrouping: np.ndarray  # (groups, names that the fit reports)
    contents: list[str]  # the controls' fingerprints
    shares: np.ndarray  # (controls, names)
    estimates: np.ndarray
    variances: np.ndarray

    @staticmethod
    def of(baseline: Baseline, definitions: Sequence[str]) -> "Controls":
        """definitions: the fit's groups, as NAME=A,B."""
        record = baseline.record
        has_own_groups = bool(definitions)
        definitions = definitions or record.groups
        names = list(groups_of(definitions, record.cell_types))
        require_free_name(names)
        groups = membership(definitions, record.cell_types)
        shares = np.column_stack([baseline.shares[:, :-1] @ groups.T, baseline.shares[:, -1]])
        changes = stacked([contrast.changes(groups) for contrast in baseline.contrasts])
        regrouping = np.eye(len(groups)) if has_own_groups else groups
        contents = list(record.controls.values())
        return Controls([*names, UNEXPLAINED], groups, regrouping, contents, shares, *changes)

    def rows_of_patient(self, estimate: Estimate, contrast: Contrast) -> list[Row]:
        return self._rows(estimate, contrast.changes(self.groups), np.ones(len(self.contents), bool), None)

    def rows_of_control(self, estimate: Estimate, content: str) -> list[Row]:
        own = self.contents.index(content)
        is_other = np.arange(len(self.contents)) != own
        changes = Changes(self.estimates[own], self.variances[own])
        return self._rows(estimate, changes, is_other, "a control, judged without itself")

    def empty_rows(self, sample: str, why: str) -> list[Row]:
        return [(sample, name, *[None] * (len(SCHEMA) - 3), why) for name in self.names]

    def _by_the_model(self, estimate: Estimate, is_used: np.ndarray) -> Difference:
        shares = np.array(estimate.proportion)
        # At a share of 0 the interval has no lower half, and the detection limit gives the error.
        errors = np.maximum((shares - estimate.ci_low) / Z, np.divide(estimate.detection_limit, Z + Z_POWER))
        return Difference.in_shares(
            np.append(self.regrouping @ shares, estimate.unexplained),
            np.append(np.sqrt(self.regrouping @ errors**2), np.nan),
            self.shares[is_used],
        )

    def _rows(self, estimate: Estimate, changes: Changes, is_used: np.ndarray, note: str | None) -> list[Row]:
        # The background's own error is in both sides of each fit, which raises every change a little. The controls'
        # real differences cancel in their mean, and leave that bias.
        changes = replace(changes, estimates=changes.estimates - self.estimates.mean(axis=0))
        spread = Spread.of(self.estimates[is_used], self.variances[is_used])
        difference = Difference.at_markers(changes, spread).or_if_sharper(
            self._by_the_model(estimate, is_used)
        )
        verdict = Verdict.of(difference, np.append(self.groups.sum(axis=1), 1))
        columns = (
            *np.percentile(self.shares[is_used], [50, 95], axis=0),
            verdict.excess,
            verdict.low,
            verdict.high,
            verdict.q_values,
            verdict.is_elevated,
        )
        cells = zip(self.names, *(column.tolist() for column in columns), strict=True)
        return [(estimate.sample, *map(tsv.as_written, row), note) for row in cells]


def require_free_name(names: Collection[str]) -> None:
    if UNEXPLAINED in names:
        raise InputError(f"{FILE} has its own row for {UNEXPLAINED!r}. Rename that cell type or group.")


def frame_of(rows: Sequence[Row]) -> "pl.DataFrame":
    return frames.frame_of(rows, SCHEMA)


def parse(content: bytes) -> "pl.DataFrame":
    return frame_of(frames.parse_rows(content, SCHEMA))
