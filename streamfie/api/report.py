"""Report: a page, its figures and the group comparisons, from a fit's results."""

from streamfie.errors import InputError, UsageError
from streamfie.io import files
from streamfie.options import ReportOptions
from streamfie.results.cohort.sheets import added_sheet_path
from streamfie.results.folder import ResultsFolder
from streamfie.results.report.drawing import draw_report
from streamfie.results.tables import Results, loaded, read_results

ATTEMPTS = 3


def report(
    results: files.PathLike | Results, options: ReportOptions | None = None, out: files.PathLike | None = None
) -> str:
    """Write report.html, its figures and comparison.tsv beside the results' tables. Returns the page's path.

    With `out`, the tables and the report are both written there. Added columns, and the columns' roles, are
    remembered from one report to the next.
    """
    options = options or ReportOptions()
    shown = loaded(results)
    place = files.absolute(out) if out else shown.folder
    if not place:
        raise UsageError("These results were not written to a folder. Give one with out=.")
    folder = ResultsFolder(place, (added_sheet_path(options),))
    page = files.join(place, "report.html")
    if out:
        folder.require_room(for_tables=True, is_joint=bool(shown.fitted_atlas), for_report=True)
        folder.publish_fit(shown, draw_report(shown, options, folder.remembered()))
        return page
    for _ in range(ATTEMPTS):
        folder.require_room(for_tables=False, is_joint=False, for_report=True)
        if folder.publish_report(draw_report(shown, options, folder.remembered()), shown):
            return page
        if isinstance(results, Results):
            raise InputError(f"{place} no longer holds these results. Give another folder with out=.")
        shown = read_results(place)
    raise InputError(f"{place}: fits kept replacing the tables while the report was drawn. Run it again.")
