"""A fit's results, and the folder that holds them."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from streamfie import files, tables
from streamfie.publish import publish

FORMAT_VERSION = 1
SAMPLE_COLUMNS = (
    "sample",
    "status",
    "message",
    "fragments",
    "log_likelihood",
    "rounds",
    "converged",
    "regions_covered",
)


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
    samples: dict[str, str]  # a fingerprint of all that each sample's numbers depend on
    regions: dict[str, int]  # how the store's regions and the atlas's matched
    timings: dict[str, float]  # seconds
    finished: str
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Results:
    run: RunRecord
    estimates: list[Estimate] = field(repr=False)

    @property
    def fitted(self) -> list[Estimate]:
        return [estimate for estimate in self.estimates if estimate.status == "ok"]

    @property
    def failed(self) -> list[Estimate]:
        return [estimate for estimate in self.estimates if estimate.status != "ok"]

    def write(self, folder: files.PathLike) -> None:
        shares = (
            (estimate.sample, *row)
            for estimate in self.fitted
            for row in zip(self.run.cell_types, estimate.proportion, strict=True)
        )
        samples = ([getattr(estimate, name) for name in SAMPLE_COLUMNS] for estimate in self.estimates)
        contents = {
            "proportions.tsv": tables.to_tsv(["sample", "cell_type", "proportion"], shares),
            "samples.tsv": tables.to_tsv(SAMPLE_COLUMNS, samples),
            "run.json": files.json_bytes(asdict(self.run)),
        }
        publish(files.absolute(folder), contents)
