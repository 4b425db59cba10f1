"""Report: a page, its figures and the group comparisons, from a fit's results."""

from streamfie.errors import InputError
from streamfie.io import files
from streamfie.options import ReportOptions
from streamfie.results.folder import ResultsFolder
from streamfie.results.report.drawing import draw_report
from streamfie.results.tables import read_results

ATTEMPTS = 3


def report(results: files.PathLike, options: ReportOptions | None = None) -> str:
    """Write report.html, its figures and comparison.tsv into a results folder. Returns the page's path.

    Added columns and the grouping are remembered from one report to the next.
    """
    options = options or ReportOptions()
    folder = ResultsFolder(files.absolute(results), (options.samples,))
    for _ in range(ATTEMPTS):
        shown = read_results(folder.folder)
        folder.require_room(for_tables=False, is_joint=False, for_report=True)
        if folder.publish_report(draw_report(shown, options, folder.remembered()), shown.run):
            return files.join(folder.folder, "report.html")
    raise InputError(
        f"{folder.folder}: fits kept replacing the tables while the report was drawn. Run it again."
    )
