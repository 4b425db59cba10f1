"""What a fit makes of one sample."""

import math
from dataclasses import dataclass

# Begins the last part of a fitted sample's message, if it has one.
FROM_EARLIER_DATA = "from its last good ingest; the latest failed"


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
    unexplained: float = math.nan  # the share that looks like no cell type; the proportions are of the rest
    model: str = ""
    # For each cell type. NaN and None where the model gives no intervals.
    proportion: tuple[float, ...] = ()
    ci_low: tuple[float, ...] = ()
    ci_high: tuple[float, ...] = ()
    detected: tuple[bool | None, ...] = ()
    detection_limit: tuple[float, ...] = ()
    sampling_error: tuple[float, ...] = ()

    @staticmethod
    def failed(sample: str, message: str) -> "Estimate":
        return Estimate(sample, "failed", message)
