"""The report as one self-contained HTML page."""

import base64
import urllib.parse
from collections.abc import Mapping
from dataclasses import dataclass

import jinja2
import polars as pl

from streamfie.results.baseline import ENOUGH_CONTROLS
from streamfie.results.cohort import Cohort
from streamfie.results.report import methods
from streamfie.results.report.attention import by_warning, note_of, unit_of, warning_of
from streamfie.results.report.numbers import chance, percent, two_places
from streamfie.results.report.spots import Spot
from streamfie.results.tables import Results


@dataclass(frozen=True)
class Picture:
    svg: bytes
    pdf: bytes
    spots: list[Spot]


def address(sample: str) -> str:
    return "#sample=" + urllib.parse.quote(sample, safe="")


def _findings(table: pl.DataFrame | None, is_found: str) -> list[dict[str, object]] | None:
    return None if table is None else table.filter(is_found).to_dicts()


def _not_compared(excess: pl.DataFrame) -> list[str]:
    return excess.filter(pl.col("excess").is_null())["sample"].unique(maintain_order=True).to_list()


def render(
    results: Results,
    metadata: Mapping[str, Mapping[str, str]],
    tables: Mapping[str, bytes],
    pictures: Mapping[str, Picture],
    cohort: Cohort,
) -> bytes:
    """metadata: the same columns for every sample. tables: the files that the page shows and offers, by name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamfie.results.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {own.__name__: own for own in (percent, chance, two_places, address)}
    environment.filters["whole"] = "{:,}".format
    every = results.estimates
    data = {
        "tables": {name: content.decode() for name, content in tables.items()},
        "columns": list(next(iter(metadata.values()), ())),
        # In the order of samples.tsv.
        "metadata": [list(metadata[estimate.sample].values()) for estimate in every],
        "units": [unit_of([estimate], results.run) for estimate in every],
        "warnings": list(map(warning_of, every)),
        "notes": list(map(note_of, every)),
    }
    page = environment.get_template("report.html").render(
        run=results.run,
        atlas=methods.atlas_name(results.run),
        known=metadata,
        fitted=results.fitted,
        failed=results.failed,
        flagged=by_warning(every),
        n_flagged=sum(bool(warning_of(estimate)) for estimate in every),
        has_intervals=results.has_intervals,
        pictures={
            name: {"svg": _encoded(own.svg), "pdf": _encoded(own.pdf), "spots": own.spots}
            for name, own in pictures.items()
        },
        cohort=cohort,
        elevated=_findings(results.excess, "elevated"),
        not_compared=[] if results.excess is None else _not_compared(results.excess),
        enough_controls=ENOUGH_CONTROLS,
        changed=_findings(cohort.courses, "changed"),
        methods=methods.sentences(results, cohort),
        data=data,
    )
    return page.encode()


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()
