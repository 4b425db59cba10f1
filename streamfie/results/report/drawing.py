"""Draw a report: its page, its figures and the group comparisons."""

import warnings
from collections.abc import Iterator

import numpy as np

from streamfie.errors import InputError
from streamfie.io import tsv
from streamfie.options import ReportOptions
from streamfie.results import exports
from streamfie.results.cohort import Cohort, as_spelt_in, columns_of
from streamfie.results.cohort.sheets import added_columns, all_columns
from streamfie.results.folder import Report, ReportRecord
from streamfie.results.report import charts, figures, page
from streamfie.results.report.attention import unit_of
from streamfie.results.report.labels import Palette
from streamfie.results.report.spots import Chart
from streamfie.results.tables import Results

MAX_SAMPLES = 20_000


def draw_report(results: Results, options: ReportOptions, remembered: ReportRecord) -> Report:
    fitted = results.fitted
    if len(fitted) > MAX_SAMPLES:
        raise InputError(
            f"A report holds at most {MAX_SAMPLES:,} samples, not {len(fitted):,}. Use the tables."
        )
    added = added_columns(results, options, remembered.added)
    known = all_columns(results, added)
    given = as_spelt_in(known, options).columns if fitted else {}
    # Columns that are named afresh replace all the remembered ones, so that one can be dropped.
    asked = ReportOptions(**(given or remembered.columns))
    names = [estimate.sample for estimate in results.estimates]
    columns = columns_of({name: known.get(name, {}) for name in names})
    metadata = {name: {column: known.get(name, {}).get(column, "") for column in columns} for name in names}
    cohort = Cohort.of(results, known, asked)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page's SVG text uses the browser's fonts
        pictures = {
            name: page.Picture(
                figures.render(chart.figure, "svg"), figures.render(chart.figure, "pdf"), chart.spots()
            )
            for name, chart in _charts(results, cohort)
        }
    tables = {
        f"{name}.tsv": tsv.for_spreadsheets(table.columns, table.iter_rows())
        for name in ("comparison", "courses", "genome_equivalents")
        if (table := getattr(cohort, name)) is not None
    }
    contents = tables | {
        f"figure_{name}.{kind}": getattr(picture, kind)
        for name, picture in pictures.items()
        for kind in ("svg", "pdf")
    }
    contents["report.html"] = page.render(
        results, metadata, exports.text_tables(results) | tables, pictures, cohort
    )
    return Report(contents, ReportRecord(asked.columns, added))


def _charts(results: Results, cohort: Cohort) -> Iterator[tuple[str, Chart]]:
    fitted = results.fitted
    run = results.run
    if not fitted:
        return
    shares = np.array([estimate.proportion for estimate in fitted])
    palette = Palette.of(shares, run.cell_types)
    yield "composition", charts.composition([own.sample for own in fitted], shares, run.cell_types, palette)
    yield "depth", charts.depth(fitted, run.regions["used"], unit_of(fitted, run))
    if len(fitted) <= charts.MOST_PANELS:
        yield "estimates", charts.estimates_with_intervals(fitted, run.cell_types)
    for number, comparison in enumerate(cohort.comparisons, 1):
        yield f"groups{number}", charts.box_plots(comparison, run.cell_types, palette)
    if cohort.courses is not None and len(cohort.courses):
        yield "courses", charts.courses(cohort.courses, palette)
    if (atlas := results.fitted_atlas) and atlas.counts and run.parameters["unknowns"]:
        yield (
            "unknowns",
            charts.unknowns_among_the_known(atlas.counts, atlas.cell_types, run.parameters["unknowns"]),
        )
