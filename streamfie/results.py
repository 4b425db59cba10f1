"""A fit's results, and the folder that holds them."""

import csv
import io
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from streamfie import files, tables
from streamfie.atlas import Atlas, export
from streamfie.errors import InputError
from streamfie.publish import STAGE, publish

FORMAT_VERSION = 1
FITTED_ATLAS = "fitted_atlas.tsv"


def _number(text: str) -> float:
    return float(text or "nan")


# The columns of samples.tsv and proportions.tsv, each with the way back from its text.
SAMPLE_COLUMNS: dict[str, Callable[[str], Any]] = {
    "sample": str,
    "status": str,
    "message": str,
    "fragments": _number,
    "log_likelihood": _number,
    "rounds": int,
    "converged": "true".__eq__,
    "regions_covered": int,
    "flags": str,
}
SHARE_COLUMNS: dict[str, Callable[[str], Any]] = {"proportion": _number}


@dataclass(frozen=True)
class Estimate:
    """One sample's outcome. A failed sample has a message and no proportions."""

    sample: str
    status: str = "ok"
    message: str = ""
    fragments: float = 0.0
    log_likelihood: float = math.nan
    rounds: int = 0
    converged: bool = False
    regions_covered: int = 0
    flags: str = ""  # what to beware of, in plain words; empty for a sound fit
    proportion: tuple[float, ...] = ()

    @staticmethod
    def failed(sample: str, message: str) -> "Estimate":
        return Estimate(sample, "failed", message)


@dataclass(frozen=True)
class RunRecord:
    """run.json: how the results were made."""

    version: str
    model: str
    parameters: dict[str, Any]
    seed: int
    cell_types: list[str]
    inputs: dict[str, str]  # paths and fingerprints of the store and the atlas
    samples: dict[str, str]  # a fingerprint of each sample's stored data
    regions: dict[str, int]  # how the store's regions and the atlas's rows matched
    timings: dict[str, float]  # seconds
    finished: str
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Results:
    run: RunRecord
    estimates: list[Estimate] = field(repr=False)
    fitted_atlas: Atlas | None = field(default=None, repr=False)  # from a joint fit

    @property
    def fitted(self) -> list[Estimate]:
        return [estimate for estimate in self.estimates if estimate.status == "ok"]

    @property
    def failed(self) -> list[Estimate]:
        return [estimate for estimate in self.estimates if estimate.status != "ok"]

    def write(self, folder: files.PathLike) -> None:
        folder = files.absolute(folder)
        shares = (
            (estimate.sample, *row)
            for estimate in self.fitted
            for row in zip(
                self.run.cell_types, *(getattr(estimate, name) for name in SHARE_COLUMNS), strict=True
            )
        )
        samples = ([getattr(estimate, name) for name in SAMPLE_COLUMNS] for estimate in self.estimates)
        contents = {
            "proportions.tsv": tables.to_tsv(["sample", "cell_type", *SHARE_COLUMNS], shares),
            "samples.tsv": tables.to_tsv(list(SAMPLE_COLUMNS), samples),
        }
        if self.fitted_atlas and self.fitted_atlas.counts:
            contents[FITTED_ATLAS] = export.counts_table(
                self.fitted_atlas.cell_types, self.fitted_atlas.counts
            )
        contents["run.json"] = files.json_bytes(asdict(self.run))
        is_input = self.run.inputs.get("atlas") == files.join(folder, FITTED_ATLAS)
        publish(folder, contents, outdated=() if is_input else (FITTED_ATLAS,))


def require_free(folder: files.PathLike) -> None:
    """Refuse a folder where results would overwrite someone else's files, such as a sheet called samples.tsv."""
    names = files.list_folder(files.absolute(folder))
    taken = [name for name in ("samples.tsv", "proportions.tsv", "run.json") if name in names]
    if taken and STAGE not in names and len(taken) < 3:
        raise InputError(f"{folder} holds a {taken[0]} that is not a streamfie result. Choose another --out.")


def read_results(folder: files.PathLike) -> Results:
    """Load the results that `fit` wrote."""
    folder = files.absolute(folder)
    if not files.exists(files.join(folder, "run.json")):
        raise InputError(f"{folder} holds no results (it has no run.json). Name the --out folder of a fit.")
    record = files.read_json(files.join(folder, "run.json"))
    if record.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(
            f"{folder} was written by a later release ({record.get('version')}). Upgrade streamfie."
        )

    def rows(name: str) -> "csv.DictReader[str]":
        return csv.DictReader(
            io.StringIO(files.read_bytes(files.join(folder, name)).decode()), delimiter="\t"
        )

    try:
        run = RunRecord(**record)
        shares: dict[str, dict[str, dict[str, str]]] = {}
        for row in rows("proportions.tsv"):
            shares.setdefault(row["sample"], {})[row["cell_type"]] = row
        estimates = []
        for row in rows("samples.tsv"):
            values = {name: parse(row[name]) for name, parse in SAMPLE_COLUMNS.items()}
            own = [shares[row["sample"]][name] for name in run.cell_types] if row["status"] == "ok" else []
            values |= {
                name: tuple(parse(cells[name]) for cells in own) for name, parse in SHARE_COLUMNS.items()
            }
            estimates.append(Estimate(**values))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder}: the results are incomplete or were edited ({error!r}). Run the fit again."
        ) from error
    return Results(run, estimates)
