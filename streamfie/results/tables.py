"""A fit's results, and how they are read back."""

import csv
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from streamfie.atlas import Atlas
from streamfie.atlas.loading import read_atlas
from streamfie.core import hashing
from streamfie.engine.outcome import Estimate
from streamfie.errors import InputError
from streamfie.io import files
from streamfie.io.publish import read_together
from streamfie.results import excess, frames, qc_tables
from streamfie.results.qc_tables import QcTables

if TYPE_CHECKING:
    import polars as pl

FORMAT_VERSION = 3
TABLES = ("proportions.tsv", "samples.tsv")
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
    "unexplained": _number,
    "model": str,
}
SHARE_COLUMNS: dict[str, Callable[[str], Any]] = {
    "proportion": _number,
    "ci_low": _number,
    "ci_high": _number,
    "detected": {"true": True, "false": False}.get,
    "detection_limit": _number,
    "sampling_error": _number,
}


@dataclass(frozen=True)
class Changes:
    """Samples by what became of them, since the results that these replaced."""

    since: str = ""  # when those were finished; empty for a first run
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)  # their files were still being copied
    fitted: dict[str, str] = field(default_factory=dict)  # anew, and why
    moved: dict[str, float] = field(default_factory=dict)  # the largest change in any proportion


@dataclass(frozen=True)
class RunRecord:
    """run.json: how the results were made."""

    version: str
    model: str  # several, with commas, if the samples are of several kinds
    parameters: dict[str, Any]
    seed: int
    cell_types: list[str]
    inputs: dict[str, str]  # paths, and fingerprints of what all samples depend on
    samples: dict[str, str]  # a fingerprint of each sample's stored data
    regions: dict[str, int]  # how the store's regions and the atlas's rows matched
    timings: dict[str, float]  # seconds
    finished: str
    changes: Changes
    metadata: dict[str, dict[str, str]]  # the sample sheet's other columns
    tables: dict[str, str] = field(default_factory=dict)  # fingerprints of the files as written
    format_version: int = FORMAT_VERSION
    # For the report's words. Formats 1 and 2 lack these.
    atlas_cell_types: list[str] | None = None  # those that were fitted, before any grouping
    has_measured_donors: bool = False  # whether the atlas knows how its donors differ
    count_samples: list[str] | None = None  # those that hold counts, and not reads
    controls: int = 0  # in the baseline


@dataclass(frozen=True)
class Results:
    run: RunRecord
    estimates: list[Estimate] = field(repr=False)
    fitted_atlas: Atlas | None = field(default=None, repr=False)  # from a joint fit
    qc_tables: QcTables = field(default_factory=lambda: QcTables.of({}), repr=False, compare=False)
    excess: "pl.DataFrame | None" = field(default=None, repr=False, compare=False)  # with a baseline
    folder: str | None = field(default=None, compare=False)  # where they were published or read

    @property
    def fitted(self) -> list[Estimate]:
        return [estimate for estimate in self.estimates if estimate.status == "ok"]

    @property
    def failed(self) -> list[Estimate]:
        return [estimate for estimate in self.estimates if estimate.status != "ok"]

    @property
    def has_intervals(self) -> bool:
        return any(estimate.detected[0] is not None for estimate in self.fitted)

    def long_rows(self, metadata: frames.Metadata) -> tuple[list[frames.Row], frames.Schema]:
        return frames.long_rows(self.fitted, self.run.cell_types, list(SHARE_COLUMNS), metadata)

    @property
    def shares(self) -> "pl.DataFrame":
        """As in proportions.tsv."""
        return frames.frame_of(*self.long_rows({}))

    @property
    def proportions(self) -> "pl.DataFrame":
        """A row for each sample and cell type, with the sheet's metadata."""
        return frames.frame_of(*self.long_rows(self.run.metadata))

    @property
    def qc(self) -> "pl.DataFrame":
        """As in qc.tsv."""
        return self.qc_tables.frame(qc_tables.SAMPLES)

    @property
    def samples(self) -> "pl.DataFrame":
        """A row for each sample, as in samples.tsv."""
        import polars as pl

        return pl.DataFrame(
            {name: [getattr(estimate, name) for estimate in self.estimates] for name in SAMPLE_COLUMNS}
        )


def read_results(folder: files.PathLike) -> Results:
    """Load the results that `fit` wrote."""
    folder = files.absolute(folder)
    results = parse_results(
        read_together(folder, [*TABLES, *qc_tables.SCHEMAS, excess.FILE, "run.json"]), folder
    )
    atlas = files.join(folder, FITTED_ATLAS)
    parameters = results.run.parameters
    if (parameters["joint"] or parameters["unknowns"]) and files.exists(atlas):
        return replace(results, fitted_atlas=read_atlas(atlas))
    return results


def loaded(results: "files.PathLike | Results") -> Results:
    return results if isinstance(results, Results) else read_results(results)


def parse_run(record: dict[str, Any], folder: str) -> RunRecord:
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a later release ({record['version']}). Upgrade streamfie.")
    return replace(RunRecord(**record), changes=Changes(**record["changes"]))


def parse_results(contents: Mapping[str, bytes], folder: str) -> Results:
    """From the tables and run.json. Any other table that has been edited is left out."""
    if "run.json" not in contents:
        raise InputError(f"{folder} holds no results (it has no run.json). Name the --out folder of a fit.")

    def rows(name: str) -> "csv.DictReader[str]":
        return csv.DictReader(io.StringIO(contents[name].decode()), delimiter="\t")

    try:
        run = parse_run(json.loads(contents["run.json"]), folder)
        if edited := [name for name in TABLES if hashing.digest(contents[name]) != run.tables[name]]:
            raise InputError(
                f"{folder}: {edited[0]} is not as the fit wrote it. Move it away, and fit again."
            )
        # Format 1 lacks three columns.
        shares: dict[str, dict[str, dict[str, str]]] = {}
        for row in rows("proportions.tsv"):
            shares.setdefault(row["sample"], {})[row["cell_type"]] = {"sampling_error": ""} | row
        estimates = []
        for row in rows("samples.tsv"):
            row = {"unexplained": "", "model": run.model * (row["status"] == "ok")} | row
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
    is_unchanged = {name: hashing.digest(own) == run.tables.get(name) for name, own in contents.items()}
    qc = QcTables.parse({name: own for name, own in contents.items() if is_unchanged[name]})
    beside_controls = excess.parse(contents[excess.FILE]) if is_unchanged.get(excess.FILE) else None
    return Results(run, estimates, qc_tables=qc, excess=beside_controls, folder=folder)
