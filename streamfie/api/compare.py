"""Compare: the report's cohort statistics, as frames and with no page."""

from streamfie.io import files
from streamfie.options import ReportOptions
from streamfie.results.cohort import Cohort, as_spelt_in
from streamfie.results.cohort.sheets import added_columns, all_columns
from streamfie.results.tables import Results, loaded


def compare(results: files.PathLike | Results, options: ReportOptions | None = None) -> Cohort:
    """The `comparison` of groups, the subjects' `courses` and the `genome_equivalents`. Nothing is written."""
    options = options or ReportOptions()
    results = loaded(results)
    metadata = all_columns(results, added_columns(results, options, {}))
    return Cohort.of(results, metadata, as_spelt_in(metadata, options))
