"""Report: a page, its figures and the group comparisons, from a fit's results."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import astuple

import numpy as np

from streamfie import figures, files, tables
from streamfie.errors import InputError, some, unknown_name
from streamfie.options import ReportOptions
from streamfie.progress import log
from streamfie.publish import publish
from streamfie.readers.sheet import read_metadata
from streamfie.reporting import charts, comparison, page
from streamfie.results import Results, read_results, report_files

# Without --group-by, this many of the sheet's columns are compared.
USUAL_COMPARISONS = 3
MAX_SAMPLES = 20_000


def report(results: files.PathLike, options: ReportOptions | None = None) -> str:
    """Write report.html, its figures and comparison.tsv into a results folder. Returns the page's path."""
    folder = files.absolute(results)
    publish(folder, report_contents(read_results(folder), options or ReportOptions()), report_files(folder))
    return files.join(folder, "report.html")


def _metadata(results: Results, sheet: str | None) -> dict[str, dict[str, str]]:
    """The same columns for every fitted sample."""
    names, given = (
        [estimate.sample for estimate in results.fitted],
        read_metadata(files.absolute(sheet)) if sheet else {},
    )
    if given and given.keys().isdisjoint(names):
        raise InputError(
            f"{sheet} names none of the fitted samples (it has {some(given)}; they are {some(names)})."
        )
    if given and (unlisted := [name for name in names if name not in given]):
        log.warning(
            "%s has no row for %d of the %d samples: %s", sheet, len(unlisted), len(names), some(unlisted)
        )
    known = {name: results.run.metadata.get(name, {}) | given.get(name, {}) for name in names}
    columns = dict.fromkeys(column for own in known.values() for column in own)
    return {name: {column: own.get(column, "") for column in columns} for name, own in known.items()}


def compared_columns(
    metadata: Mapping[str, Mapping[str, str]], wanted: Sequence[str]
) -> dict[str, list[str]]:
    columns = {
        column: [own.get(column, "") for own in metadata.values()]
        for column in dict.fromkeys(column for own in metadata.values() for column in own)
    }
    spelt = {column.casefold(): column for column in columns}
    for name in wanted:
        if name.casefold() not in spelt:
            raise (
                unknown_name("sheet column", name, columns)
                if columns
                else InputError("The samples have no metadata. Give a sheet with --samples.")
            )
    usual = [column for column, values in columns.items() if comparison.can_compare(values)][
        :USUAL_COMPARISONS
    ]
    return {column: columns[column] for column in [spelt[name.casefold()] for name in wanted] or usual}


def report_contents(results: Results, options: ReportOptions) -> dict[str, bytes]:
    fitted, run, drawn = results.fitted, results.run, {}
    if len(fitted) > MAX_SAMPLES:
        raise InputError(
            f"A report holds at most {MAX_SAMPLES:,} samples, not {len(fitted):,}. Use the tables."
        )
    shares, metadata = (
        np.array([estimate.proportion for estimate in fitted]),
        _metadata(results, options.samples),
    )
    compared = compared_columns(metadata, options.group_by) if fitted else {}
    comparisons = [
        comparison.compare(column, values, shares, run.cell_types) for column, values in compared.items()
    ]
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
        contents["comparison.tsv"] = tables.for_spreadsheets(comparison.COLUMNS, rows)
    return contents | {
        "report.html": page.render(
            results, metadata, {name: contents[f"figure_{name}.svg"] for name in drawn}, comparisons
        )
    }
