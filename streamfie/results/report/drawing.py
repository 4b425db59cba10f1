"""Draw a report: its page, its figures and the group comparisons."""

import warnings

import numpy as np

from streamfie.errors import InputError
from streamfie.io import tsv
from streamfie.options import ReportOptions
from streamfie.results.cohort import Cohort, as_spelt_in, columns_of
from streamfie.results.cohort.sheets import added_columns, all_columns
from streamfie.results.folder import Report, ReportRecord
from streamfie.results.report import charts, figures, page
from streamfie.results.tables import Results

MAX_SAMPLES = 20_000


def draw_report(results: Results, options: ReportOptions, remembered: ReportRecord) -> Report:
    fitted = results.fitted
    run = results.run
    drawn = {}
    if len(fitted) > MAX_SAMPLES:
        raise InputError(
            f"A report holds at most {MAX_SAMPLES:,} samples, not {len(fitted):,}. Use the tables."
        )
    added = added_columns(results, options, remembered.added)
    known = all_columns(results, added)
    given = as_spelt_in(known, options).columns if fitted else {}
    # Columns that are named afresh replace all the remembered ones, so that one can be dropped.
    asked = ReportOptions(**(given or remembered.columns))
    columns = columns_of({own.sample: known[own.sample] for own in fitted})
    metadata = {
        own.sample: {column: known[own.sample].get(column, "") for column in columns} for own in fitted
    }
    cohort = Cohort.of(results, known, asked)
    shares = np.array([estimate.proportion for estimate in fitted])
    if fitted:
        drawn["composition"] = charts.composition(
            [estimate.sample for estimate in fitted], shares, run.cell_types
        )
        drawn["depth"] = charts.depth(fitted, run.regions["used"])
    if 0 < len(fitted) <= charts.MOST_PANELS:
        drawn["estimates"] = charts.estimates_with_intervals(fitted, run.cell_types)
    drawn |= {
        f"groups{number}": charts.box_plots(own, run.cell_types)
        for number, own in enumerate(cohort.comparisons, 1)
    }
    if cohort.courses is not None and len(cohort.courses):
        drawn["courses"] = charts.courses(cohort.courses, run.cell_types)
    if (atlas := results.fitted_atlas) and atlas.counts and run.parameters["unknowns"]:
        drawn["unknowns"] = charts.unknowns_among_the_known(
            atlas.counts, atlas.cell_types, run.parameters["unknowns"]
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page's SVG text uses the browser's fonts
        contents = {
            f"figure_{name}.{kind}": figures.render(figure, kind)
            for name, figure in drawn.items()
            for kind in ("svg", "pdf")
        }
    for name in ("comparison", "courses", "genome_equivalents"):
        if (table := getattr(cohort, name)) is not None:
            contents[f"{name}.tsv"] = tsv.for_spreadsheets(table.columns, table.iter_rows())
    pictures = {name: contents[f"figure_{name}.svg"] for name in drawn}
    contents["report.html"] = page.render(results, metadata, pictures, cohort)
    return Report(contents, ReportRecord(asked.columns, added))
