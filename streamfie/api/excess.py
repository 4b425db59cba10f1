"""The part of a fit that holds each sample against a baseline."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from streamfie.core import hashing
from streamfie.engine.batches import Batches
from streamfie.engine.cluster import Failure, Workers
from streamfie.engine.contrasts import contrast_each
from streamfie.engine.outcome import Estimate
from streamfie.errors import InputError, UsageError, some
from streamfie.io import files
from streamfie.io.progress import log, track
from streamfie.options import FitOptions
from streamfie.results import excess
from streamfie.results.baseline import Baseline, assay_of, read_baseline
from streamfie.results.tables import Results
from streamfie.store.schema import Receipt

if TYPE_CHECKING:
    import polars as pl

# Raise this when a release changes any number in excess.tsv.
REVISION = 3
REMEDY = "Make a baseline for this fit with `streamfie baseline`."


def binding_options(options: FitOptions) -> dict[str, Any]:
    """Those that a fit must share with its baseline, besides the atlas and the model."""
    if options.is_joint:
        raise UsageError(
            "A baseline cannot be used with --joint or --unknowns, since there each sample changes the others."
        )
    return {name: value for name, value in options.changed().items() if name in ("atlas_prior", "min_cpgs")}


@dataclass(frozen=True)
class ChosenBaseline:
    """A baseline that suits the fit's atlas and options."""

    baseline: Baseline
    name: str  # for messages
    controls: excess.Controls
    inputs: dict[str, str]

    @staticmethod
    def load(
        given: files.PathLike | Baseline, atlas_fingerprint: str, options: FitOptions
    ) -> "ChosenBaseline":
        own_options = binding_options(options)
        baseline = given if isinstance(given, Baseline) else read_baseline(given)
        inputs = {} if isinstance(given, Baseline) else {"baseline": files.absolute(given)}
        name = inputs.get("baseline", "The baseline")
        if baseline.record.atlas_fingerprint != atlas_fingerprint:
            raise InputError(f"{name} was made with another atlas, or other cell types of it. {REMEDY}")
        if baseline.record.options != own_options:
            raise InputError(
                f"{name} was made with the options {baseline.record.options}, and not {own_options}. {REMEDY}"
            )
        inputs["baseline_content"] = hashing.digest(baseline.digest, REVISION)
        return ChosenBaseline(baseline, name, excess.Controls.of(baseline, options.group), inputs)

    def obstacle(self, receipt: Receipt, model: str) -> str:
        """Why a sample cannot be held against these controls, or ''."""
        record = self.baseline.record
        if receipt.inputs["regions"] != record.regions_fingerprint:
            return "the controls were ingested over other regions"
        if assay_of(receipt) != record.assay:
            return f"the controls are of another assay: {record.assay}, not {assay_of(receipt)}"
        if model != record.model:
            return f"the controls were fitted with the model {record.model}, not {model}"
        return ""

    def require_suited(self, batches: Batches) -> None:
        """A sample that it does not suit costs only itself, but it must suit some."""
        obstacles = [
            self.obstacle(stored.receipt, fitting.model.name)
            for fitting, batch in batches.fittings
            for stored in batch
        ]
        if obstacles and all(obstacles):
            raise InputError(f"{self.name} does not suit these samples: {obstacles[0]}. {REMEDY}")

    def judge(
        self,
        batches: Batches,
        fitted: Mapping[str, Estimate],
        refitted: Collection[str],
        previous: Results | None,
        workers: Workers,
    ) -> "pl.DataFrame":
        """The rows of the `fitted` samples, in their order."""
        rows = {name: own for name, own in self._earlier_rows(previous).items() if name not in refitted}
        due = set(fitted) - rows.keys()
        left_out = {}
        for fitting, batch in batches.fittings:
            patients = []
            for stored in (stored for stored in batch if stored.receipt.sample in due):
                receipt = stored.receipt
                if why := self.obstacle(receipt, fitting.model.name):
                    left_out[receipt.sample] = why
                elif receipt.content in self.controls.contents:
                    rows[receipt.sample] = self.controls.rows_of_control(
                        fitted[receipt.sample], receipt.content
                    )
                else:
                    patients.append(stored)
            contrasts = contrast_each(patients, fitting.expected, self.baseline.background, workers)
            for stored, contrast in track(contrasts, len(patients), "Comparing with controls"):
                name = stored.receipt.sample
                if isinstance(contrast, Failure):
                    left_out[name] = contrast.message
                else:
                    rows[name] = self.controls.rows_of_patient(fitted[name], contrast)
        if left_out:
            log.warning(
                "Not compared with the controls: %s",
                some(f"{name} ({why})" for name, why in left_out.items()),
            )
        rows |= {
            name: self.controls.empty_rows(name, f"not compared: {why}") for name, why in left_out.items()
        }
        return excess.frame_of([row for name in fitted for row in rows[name]])

    def _earlier_rows(self, previous: Results | None) -> dict[str, list[excess.Row]]:
        """Those that this baseline gave in the last fit."""
        rows: dict[str, list[excess.Row]] = {}
        if not previous or previous.excess is None:
            return rows
        if previous.run.inputs.get("baseline_content") == self.inputs["baseline_content"]:
            for row in previous.excess.drop_nulls("excess").iter_rows():
                rows.setdefault(row[0], []).append(row)
        return rows
