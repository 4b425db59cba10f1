"""The report as one self-contained HTML page."""

import base64
import math
from collections.abc import Mapping, Sequence

import jinja2
import polars as pl

from streamfie.engine.outcome import Estimate
from streamfie.models import method_of
from streamfie.results.cohort import Cohort
from streamfie.results.report.charts import colour
from streamfie.results.tables import Results


def _rounded(values: Sequence[float]) -> list[float | None]:
    return [None if math.isnan(value) else round(value, 5) for value in values]


def _row(estimate: Estimate, metadata: Mapping[str, str]) -> dict[str, object]:
    numbers = {
        name: _rounded(getattr(estimate, name))
        for name in ("proportion", "ci_low", "ci_high", "detection_limit")
    }
    described = {"sample": estimate.sample, "fragments": round(estimate.fragments), "note": note_of(estimate)}
    return described | numbers | {"detected": estimate.detected, "metadata": list(metadata.values())}


def note_of(estimate: Estimate) -> str:
    return "; ".join(
        filter(None, ["did not converge" * (not estimate.converged), estimate.flags, estimate.message])
    )


def _findings(table: pl.DataFrame | None, is_found: str) -> list[dict[str, object]] | None:
    return None if table is None else table.filter(is_found).to_dicts()


def _not_compared(excess: pl.DataFrame) -> list[str]:
    return excess.filter(pl.col("excess").is_null())["sample"].unique(maintain_order=True).to_list()


def render(
    results: Results,
    metadata: Mapping[str, Mapping[str, str]],
    figures: Mapping[str, bytes],
    cohort: Cohort,
) -> bytes:
    """metadata: the same columns for every sample. figures: SVG, by name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamfie.results.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    run = results.run
    fitted = results.fitted
    data = {
        "cellTypes": run.cell_types,
        "colours": [colour(number) for number in range(len(run.cell_types))],
        "columns": list(next(iter(metadata.values()), ())),
        "samples": [_row(estimate, metadata[estimate.sample]) for estimate in fitted],
    }
    flagged: dict[str, list[str]] = {}
    for estimate in fitted:
        if note := note_of(estimate):
            flagged.setdefault(note, []).append(estimate.sample)
    page = environment.get_template("report.html").render(
        run=run,
        fitted=fitted,
        failed=results.failed,
        flagged=flagged,
        n_flagged=sum(map(len, flagged.values())),
        has_intervals=any(estimate.detected[0] is not None for estimate in fitted),
        figures={name: base64.b64encode(svg).decode() for name, svg in figures.items()},
        cohort=cohort,
        tests=list(dict.fromkeys(own.differences[0].test for own in cohort.comparisons)),
        elevated=_findings(results.excess, "elevated"),
        not_compared=[] if results.excess is None else _not_compared(results.excess),
        changed=_findings(cohort.courses, "changed"),
        methods={name: method_of(name) for name in run.model.split(", ") if name},
        data=data,
    )
    return page.encode()
