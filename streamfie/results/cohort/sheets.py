"""The columns that `--samples` adds to those stored with the results."""

from collections.abc import Mapping

from streamfie.errors import InputError, some
from streamfie.io.progress import log
from streamfie.options import ReportOptions
from streamfie.readers.cohort import read_metadata
from streamfie.readers.sheet import Sheet
from streamfie.results.tables import Results

# Each sample's cell in each column.
Metadata = dict[str, dict[str, str]]


def added_sheet_path(options: ReportOptions) -> str | None:
    return None if options.samples is None else Sheet.of(options.samples).path


def added_columns(results: Results, options: ReportOptions, remembered: Metadata) -> Metadata:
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


def all_columns(results: Results, added: Mapping[str, dict[str, str]]) -> Metadata:
    names = (estimate.sample for estimate in results.estimates)
    return {name: results.run.metadata.get(name, {}) | added.get(name, {}) for name in names}
