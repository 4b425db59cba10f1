"""Draw a report: its page, its figures and the group comparisons."""

import warnings
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from streamfie.errors import InputError, UsageError, some, unknown_name
from streamfie.io import tsv
from streamfie.io.progress import log
from streamfie.options import ReportOptions
from streamfie.readers.cohort import read_metadata
from streamfie.readers.sheet import Sheet
from streamfie.results import comparison
from streamfie.results.folder import Report, ReportRecord
from streamfie.results.report import charts, figures, page
from streamfie.results.tables import Results

# Without --group-by, this many of the sheet's columns are compared.
USUAL_COMPARISONS = 3
MAX_SAMPLES = 20_000


# Each sample's cell in each column.
Metadata = dict[str, dict[str, str]]


def added_sheet_path(options: ReportOptions) -> str | None:
    return None if options.samples is None else Sheet.of(options.samples).path


def _added_columns(results: Results, options: ReportOptions, remembered: Metadata) -> Metadata:
    sheet = None if options.samples is None else Sheet.of(options.samples)
    names = [estimate.sample for estimate in results.fitted]
    given = read_metadata(sheet) if sheet else {}
    if given and given.keys().isdisjoint(names):
        raise InputError(
            f"{sheet} names none of the fitted samples (it has {some(given)}; they are {some(names)})."
        )
    if given and (unlisted := [name for name in names if name not in given]):
        log.warning(
            "%s has no row for %d of the %d samples: %s", sheet, len(unlisted), len(names), some(unlisted)
        )
    added = {
        own.sample: remembered.get(own.sample, {}) | given.get(own.sample, {}) for own in results.estimates
    }
    return {name: columns for name, columns in added.items() if columns}


def _columns(metadata: Metadata) -> list[str]:
    return list(dict.fromkeys(column for own in metadata.values() for column in own))


def named_columns(metadata: Metadata, wanted: Sequence[str]) -> list[str]:
    """The columns as the sheet spells them."""
    columns = _columns(metadata)
    found = []
    for name in wanted:
        alike = [name] if name in columns else [own for own in columns if own.casefold() == name.casefold()]
        if not columns:
            raise InputError("The samples have no metadata. Give a sheet with --samples.")
        if len(alike) > 1:
            raise UsageError(
                f"The sheet has the columns {some(map(repr, alike))}. Spell {name!r} as one of them."
            )
        if not alike:
            raise unknown_name("sheet column", name, columns)
        found += alike
    return list(dict.fromkeys(found))


def _comparisons(
    results: Results, metadata: Metadata, chosen: Sequence[str]
) -> tuple[list[comparison.Comparison], dict[str, str]]:
    """Those that can be made, and why each of the others cannot."""
    values = {
        column: [own.get(column, "") for own in metadata.values()] for column in chosen or _columns(metadata)
    }
    if not chosen:
        values = {column: own for column, own in values.items() if comparison.makes_groups(own)}
    left_out = {column: why for column, own in values.items() if (why := comparison.obstacle(own))}
    compared = [column for column in values if column not in left_out][
        : None if chosen else USUAL_COMPARISONS
    ]
    for column, why in left_out.items():
        log.warning("The comparison by %s is left out: %s", column, why)
    shares = np.array([estimate.proportion for estimate in results.fitted])
    return [
        comparison.compare(own, values[own], shares, results.run.cell_types) for own in compared
    ], left_out


def draw_report(results: Results, options: ReportOptions, remembered: ReportRecord) -> Report:
    fitted = results.fitted
    run = results.run
    drawn = {}
    if len(fitted) > MAX_SAMPLES:
        raise InputError(
            f"A report holds at most {MAX_SAMPLES:,} samples, not {len(fitted):,}. Use the tables."
        )
    added = _added_columns(results, options, remembered.added)
    known = {
        own.sample: run.metadata.get(own.sample, {}) | added.get(own.sample, {}) for own in results.estimates
    }
    chosen = named_columns(known, options.group_by if fitted else ()) or remembered.group_by
    columns = _columns({own.sample: known[own.sample] for own in fitted})
    metadata = {
        own.sample: {column: known[own.sample].get(column, "") for column in columns} for own in fitted
    }
    comparisons, left_out = _comparisons(results, metadata, chosen)
    shares = np.array([estimate.proportion for estimate in fitted])
    if fitted:
        drawn["composition"] = charts.composition(
            [estimate.sample for estimate in fitted], shares, run.cell_types
        )
        drawn["depth"] = charts.depth(fitted, run.regions["used"])
    if 0 < len(fitted) <= charts.MOST_PANELS:
        drawn["estimates"] = charts.estimates_with_intervals(fitted, run.cell_types)
    drawn |= {
        f"groups{number}": charts.box_plots(own, run.cell_types) for number, own in enumerate(comparisons, 1)
    }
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
    if comparisons:
        rows = ((own.column, *astuple(difference)) for own in comparisons for difference in own.differences)
        contents["comparison.tsv"] = tsv.for_spreadsheets(comparison.COLUMNS, rows)
    pictures = {name: contents[f"figure_{name}.svg"] for name in drawn}
    contents["report.html"] = page.render(results, metadata, pictures, comparisons, left_out)
    return Report(contents, ReportRecord(chosen, added))
