"""What `atlas validate` found, as tables."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamfie.engine.donor_samples import DonorSamples
from streamfie.engine.validation import Setting, Trial
from streamfie.quality.detection import POWER, measured_limits
from streamfie.quality.donors import Likeness
from streamfie.results.scores import Outcomes

# A pair is worth summing if this much of it goes to the wrong member, and the sum's own error is less than that.
LEAST_EXCHANGED = 0.1
LONE_DONOR = "it has one donor, who cannot be left out"
NEVER_FOUND = "no share that was tried is found 19 times in 20"
PAIRS = {"cell_type": pl.String, "other": pl.String, "exchanged": pl.Float64, "error_of_sum": pl.Float64}


@dataclass(frozen=True)
class Validation:
    """Each frame is as in the file of its name."""

    cell_types: pl.DataFrame
    donors: pl.DataFrame
    pairs: pl.DataFrame
    models: pl.DataFrame
    limits: pl.DataFrame

    @staticmethod
    def of(
        trials: Sequence[Trial],
        settings: Sequence[Setting],
        donors: DonorSamples,
        likenesses: Sequence[Likeness | None],
        failed_types: Mapping[str, str],
    ) -> "Validation":
        """trials: those that could be fitted. failed_types: the label of each donor that could not be read."""
        names = list(donors.by_type)
        by_model: dict[str, list[Trial]] = {}
        for trial in trials:
            by_model.setdefault(trial.estimate.model, []).append(trial)
        scales = np.array([(setting.markers, setting.depth) for setting in settings])
        limits = {model: _limits(own, scales) for model, own in by_model.items()}
        main = {model: _outcomes([t for t in own if not t.setting]) for model, own in by_model.items()}
        n_donors = np.bincount(donors.types)
        scores = [_scores(model, names, main[model], limits[model][0], n_donors) for model in by_model]
        first = next(iter(by_model))
        return Validation(
            cell_types=scores[0].drop("model", "limit_over_blanks"),
            donors=_donors(donors, likenesses, failed_types),
            pairs=_pairs(main[first], names),
            models=pl.concat(scores),
            limits=_limits_frame(limits[first], settings, names),
        )


def _outcomes(trials: Sequence[Trial]) -> Outcomes:
    return Outcomes.of([trial.estimate for trial in trials], np.array([trial.truth for trial in trials]))


def _is_over_blanks(outcomes: Outcomes, settings: np.ndarray) -> np.ndarray:
    """Whether each estimate is above 19 in 20 of those from mixtures of its setting that lack the type."""
    is_over = np.zeros(outcomes.truth.shape, bool)
    for setting, column in itertools.product(np.unique(settings), range(len(is_over.T))):
        estimates = outcomes.estimates[settings == setting, column]
        blanks = estimates[outcomes.truth[settings == setting, column] == 0]
        is_over[settings == setting, column] = estimates > (np.quantile(blanks, POWER) if len(blanks) else 0)
    return is_over


def _limits(trials: Sequence[Trial], scales: np.ndarray) -> np.ndarray:
    """By `detected`; or, for a model that has no intervals, by the blanks."""
    outcomes = _outcomes(trials)
    settings = np.array([trial.setting for trial in trials])
    is_found = _is_over_blanks(outcomes, settings) if np.isnan(outcomes.low).all() else outcomes.is_detected
    return measured_limits(outcomes.truth, is_found, settings, scales)


def _scores(
    model: str, names: Sequence[str], outcomes: Outcomes, limits: np.ndarray, n_donors: np.ndarray
) -> pl.DataFrame:
    one_setting = np.zeros(len(outcomes.truth), int)
    (over_blanks,) = measured_limits(
        outcomes.truth, _is_over_blanks(outcomes, one_setting), one_setting, np.ones((1, 2))
    )
    was_mixed = outcomes.truth.any(axis=0)
    columns = {
        "model": model,
        "cell_type": names,
        "rmse": np.where(was_mixed, outcomes.rmse, np.nan),
        "coverage": outcomes.coverage,
        "detection_limit": limits,
        "limit_over_blanks": over_blanks,
        "false_detections": outcomes.false_detections,
        "bias": np.where(was_mixed, outcomes.bias, np.nan),
        "donors": n_donors,
        "note": np.select([n_donors == 1, limits == 1], [LONE_DONOR, NEVER_FOUND], ""),
    }
    return pl.DataFrame(columns).fill_nan(None)


def _limits_frame(limits: np.ndarray, settings: Sequence[Setting], names: Sequence[str]) -> pl.DataFrame:
    frames = (
        pl.DataFrame(
            {"cell_type": names, "markers": setting.markers, "depth": setting.depth, "detection_limit": own}
        )
        for setting, own in zip(settings, limits, strict=True)
    )
    return pl.concat(frames).sort("markers", "depth", maintain_order=True).fill_nan(None)


def _pairs(outcomes: Outcomes, names: Sequence[str]) -> pl.DataFrame:
    """Types whose errors mostly cancel. Both errors are relative to the pair's share, and count as much as that."""
    errors = outcomes.estimates - outcomes.truth
    rows = []
    for a, b in itertools.combinations(range(len(names)), 2):
        share = outcomes.truth[:, a] + outcomes.truth[:, b]
        size = np.linalg.norm(share * share)
        apart = np.linalg.norm(share * (errors[:, a] - errors[:, b])) / 2
        together = np.linalg.norm(share * (errors[:, a] + errors[:, b]))
        if size > 0 and apart > max(LEAST_EXCHANGED * size, together):
            rows.append((names[a], names[b], apart / size, together / size))
    return pl.DataFrame(rows, PAIRS, orient="row").sort("exchanged", descending=True, maintain_order=True)


def _donors(
    donors: DonorSamples, likenesses: Sequence[Likeness | None], failed_types: Mapping[str, str]
) -> pl.DataFrame:
    names = list(donors.by_type)
    rows: list[tuple[str, str, str | None, str, float | None]] = []
    for stored, own, likeness in zip(donors.each, donors.types.tolist(), likenesses, strict=True):
        if likeness is None:
            rows.append((stored.receipt.sample, names[own], None, "", None))
        else:
            looks_like = names[likeness.rival if likeness.is_suspect else own]
            flag = likeness.flag(own, names)
            rows.append((stored.receipt.sample, names[own], looks_like, flag, float(likeness.shares[own])))
    rows += [
        (name, failed_types[name], None, f"not read: {why}", None) for name, why in donors.failed.items()
    ]
    schema = dict.fromkeys(("sample", "cell_type", "looks_like", "flags"), pl.String) | {
        "own_share": pl.Float64
    }
    return pl.DataFrame(rows, schema, orient="row")
