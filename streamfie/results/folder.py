"""A results folder: the tables of one fit, and the report that was drawn from them."""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from streamfie.atlas.formats import export
from streamfie.core import hashing
from streamfie.errors import InputError
from streamfie.io import files
from streamfie.io.outputs import Outputs, fingerprint
from streamfie.io.publish import publishing, read_present, replace_together
from streamfie.results import excess, exports, qc_tables
from streamfie.results.exports import WIDE
from streamfie.results.tables import (
    FITTED_ATLAS,
    FORMAT_VERSION,
    TABLES,
    Results,
    RunRecord,
    parse_results,
    parse_run,
    read_results,
)

RUN = "run.json"
REPORT = "report.json"
PARQUET = "proportions.parquet"
MULTIQC = "streamfie_mqc.json"
# A fit writes these only if it has something for them.
OPTIONAL = [*qc_tables.SCHEMAS, excess.FILE, *exports.MULTIQC_FILES]
REPORT_FILE = re.compile(
    r"report\.(html|json)|(comparison|courses|genome_equivalents)\.tsv"
    r"|figure_(composition|courses|depth|estimates|unknowns|groups\d+)\.(svg|pdf)"
)


@dataclass(frozen=True)
class ReportRecord:
    """report.json: what the last report was asked for, and what it wrote."""

    columns: dict[str, Any] = field(default_factory=dict)  # the options that named any
    added: dict[str, dict[str, str]] = field(default_factory=dict)  # each sample's columns from --samples
    drawn_from: str = ""  # a fingerprint of the results
    files: dict[str, str] = field(default_factory=dict)  # fingerprints


@dataclass(frozen=True)
class Report:
    contents: Mapping[str, bytes]
    record: ReportRecord


@dataclass(frozen=True)
class ResultsFolder(Outputs):
    """run.json and report.json hold the fingerprints, so a copy of the visible files is still known."""

    def previous(self) -> Results | None:
        try:
            return read_results(self.folder)
        except InputError:
            return None

    def remembered(self) -> ReportRecord:
        return self._records()[1] or ReportRecord()

    def require_room(self, for_tables: bool, is_joint: bool, for_report: bool) -> None:
        names = [*TABLES, RUN, WIDE, PARQUET, *OPTIONAL] if for_tables else []
        names += [FITTED_ATLAS] if is_joint else []
        names += self._report_files() if for_report else []
        self.require_free(names)

    def fingerprints(self) -> Mapping[str, str]:
        run, report, contents = self._records()
        found: dict[str, str] = {}
        if run:
            found |= {RUN: fingerprint(contents[RUN]), **run.tables}
        if run and run.format_version == 1:
            found |= self._unlisted_by_format_1(run)
        if report:
            found |= {REPORT: fingerprint(contents[REPORT]), **report.files}
        return found

    def publish_fit(
        self, results: Results, report: Report | None, last_check: Callable[[], None] = lambda: None
    ) -> Results:
        """Returns them as published. Without a new report, the last stays only if it still shows these results."""
        contents = _tables_of(results)
        written = {name: fingerprint(content) for name, content in contents.items()}
        run = replace(results.run, tables=written, format_version=FORMAT_VERSION)
        contents[RUN] = files.json_bytes(asdict(run))
        published = replace(results, run=run, folder=self.folder)
        with publishing(self.folder):
            last_check()
            last = self.remembered()
            if not report and last.drawn_from == _identity(run):
                self._replace(contents, [FITTED_ATLAS, *OPTIONAL])
                return published
            if report:
                contents |= _with_record(report, run)
            elif last.columns or last.added:
                names = {estimate.sample for estimate in results.estimates}
                added = {name: columns for name, columns in last.added.items() if name in names}
                contents[REPORT] = files.json_bytes(asdict(ReportRecord(last.columns, added)))
            self._replace(contents, [FITTED_ATLAS, *OPTIONAL, *self._report_files()])
        return published

    def publish_report(self, report: Report, shown: Results) -> bool:
        """False if a fit has replaced the tables meanwhile."""
        with publishing(self.folder):
            run = self._records()[0]
            if not run or _identity(run) != _identity(shown.run):
                return False
            self._replace(_with_record(report, run), self._report_files())
            return True

    def _replace(self, contents: Mapping[str, bytes], others: Collection[str]) -> None:
        self.refuse_taken(contents)
        replace_together(self.folder, contents, self.replaceable(set(others) - set(contents)))

    def _report_files(self) -> list[str]:
        return list(filter(REPORT_FILE.fullmatch, files.list_folder(self.folder)))

    def _records(self) -> tuple[RunRecord | None, ReportRecord | None, dict[str, bytes]]:
        """A record that has been edited by hand is None."""
        contents = read_present(self.folder, [RUN, REPORT])
        run = report = None
        with contextlib.suppress(KeyError, TypeError, ValueError):
            run = parse_run(_as_written(contents[RUN]), self.folder)
        with contextlib.suppress(KeyError, TypeError, ValueError):
            record = _as_written(contents[REPORT])
            report = ReportRecord(**record) if record.keys() == asdict(ReportRecord()).keys() else None
        return run, report, contents

    def _unlisted_by_format_1(self, run: RunRecord) -> dict[str, str]:
        """It fingerprinted only the two main tables. The others are known by what they should hold."""
        present = read_present(self.folder, [PARQUET, MULTIQC, FITTED_ATLAS, *self._report_files()])
        known = {PARQUET: present.get(PARQUET, b"")}
        if run.parameters["joint"] or run.parameters["unknowns"]:
            known[FITTED_ATLAS] = present.get(FITTED_ATLAS, b"")
        if b"proportions were estimated with streamfie" in present.get("report.html", b""):
            known |= {
                name: own for name, own in present.items() if REPORT_FILE.fullmatch(name) and name != REPORT
            }
        with contextlib.suppress(InputError, KeyError, TypeError, ValueError):
            results = parse_results(read_present(self.folder, [*TABLES, RUN]), self.folder)
            known[WIDE] = exports.wide_table(results)
            if json.loads(present[MULTIQC])["data"] == json.loads(exports.multiqc(results)[MULTIQC])["data"]:
                known[MULTIQC] = present[MULTIQC]
        return {name: fingerprint(content) for name, content in known.items()}


def _as_written(content: bytes) -> dict[str, Any]:
    record = json.loads(content)
    if files.json_bytes(record) != content:
        raise ValueError("edited")
    return dict(record)


def _identity(run: RunRecord) -> str:
    """A fingerprint of all that a report shows of the samples."""
    shown = [run.tables.get(name) for name in (*TABLES, excess.FILE)]
    return hashing.digest(shown, run.metadata, run.inputs["atlas_fingerprint"], run.changes.removed)


def _with_record(report: Report, run: RunRecord) -> dict[str, bytes]:
    written = {name: fingerprint(content) for name, content in report.contents.items()}
    record = replace(report.record, drawn_from=_identity(run), files=written)
    return {**report.contents, REPORT: files.json_bytes(asdict(record))}


def _tables_of(results: Results) -> dict[str, bytes]:
    contents = (
        exports.text_tables(results) | {PARQUET: exports.long_parquet(results)} | exports.multiqc(results)
    )
    if results.fitted_atlas and results.fitted_atlas.counts:
        contents[FITTED_ATLAS] = export.counts_table(
            results.fitted_atlas.cell_types, results.fitted_atlas.counts
        )
    return contents
