"""What the sheet's columns add to the estimates: group comparisons, courses over time, and amounts of DNA."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import polars as pl

from streamfie.errors import InputError, UsageError, some, unknown_name
from streamfie.io.progress import log
from streamfie.options import ReportOptions
from streamfie.results.cohort import amounts, comparison, courses
from streamfie.results.cohort.columns import Column, UnusableError
from streamfie.results.cohort.comparison import Comparison, Study
from streamfie.results.cohort.sheets import Metadata
from streamfie.results.tables import Results

# Without --group-by, this many of the sheet's columns are compared.
USUAL_COMPARISONS = 3


@dataclass(frozen=True)
class Cohort:
    """Each frame is as in the file of its name, and None where no column asked for it."""

    comparisons: list[Comparison] = field(default_factory=list, repr=False)
    left_out: list[str] = field(default_factory=list)  # each analysis that could not be made, and why
    courses: pl.DataFrame | None = None
    genome_equivalents: pl.DataFrame | None = None

    @property
    def comparison(self) -> pl.DataFrame | None:
        rows = [
            {"column": own.column, **asdict(difference), **own.summary}
            for own in self.comparisons
            for difference in own.differences
        ]
        return pl.DataFrame(rows) if rows else None

    @staticmethod
    def of(results: Results, metadata: Metadata, options: ReportOptions) -> "Cohort":
        """options: with the columns as the sheet spells them."""
        fitted = results.fitted
        names = [estimate.sample for estimate in fitted]
        if options.time and not options.subject:
            raise UsageError("--time needs --subject, the column that says whose each sample is.")
        if not fitted:
            return Cohort()

        def column(name: str) -> Column:
            return Column.of(name, {sample: metadata[sample].get(name, "") for sample in names})

        every = [column(name) for name in columns_of({sample: metadata[sample] for sample in names})]
        study = Study(
            shares=np.array([estimate.proportion for estimate in fitted]),
            cell_types=results.run.cell_types,
            covariates=list(map(column, options.covariate)),
            subjects=column(options.subject) if options.subject else None,
            batches=[own for own in every if own.is_batch],
            n_failed=len(results.failed),
        )
        if options.group_by:
            cohort = _compared(study, list(map(column, options.group_by)), len(options.group_by))
        else:
            has_other_role = {*options.covariate, options.subject, options.concentration}
            groupings = [own for own in every if own.makes_groups and own.name not in has_other_role]
            cohort = _compared(study, groupings, USUAL_COMPARISONS, optional=options.time)
        if options.time and study.subjects:
            try:
                cohort = replace(cohort, courses=courses.of(results, study.subjects, column(options.time)))
            except UnusableError as error:
                cohort.left_out.append(f"The courses over time are left out: {error}")
        if options.concentration:
            cohort = replace(cohort, genome_equivalents=amounts.of(results, column(options.concentration)))
        for warning in (*cohort.left_out, *(text for own in cohort.comparisons for text in own.warnings)):
            log.warning("%s", warning)
        return cohort


def _compared(study: Study, groupings: Sequence[Column], most: int, optional: str | None = None) -> Cohort:
    """optional: a column that was named for another use, so that nobody misses its comparison."""
    cohort = Cohort()
    for grouping in groupings:
        if len(cohort.comparisons) == most:
            break
        try:
            cohort.comparisons.append(comparison.compare(grouping, study))
        except UnusableError as error:
            if grouping.name != optional:
                cohort.left_out.append(f"The comparison by {grouping.name} is left out: {error}")
    return cohort


def columns_of(metadata: Metadata) -> list[str]:
    return list(dict.fromkeys(column for own in metadata.values() for column in own))


def as_spelt_in(metadata: Metadata, options: ReportOptions) -> ReportOptions:
    """With each column's name as the sheet spells it."""
    columns = columns_of(metadata)

    def spelt(name: str) -> str:
        alike = [name] if name in columns else [own for own in columns if own.casefold() == name.casefold()]
        if not columns:
            raise InputError("The samples have no metadata. Give a sheet with --samples.")
        if len(alike) > 1:
            raise UsageError(
                f"The sheet has the columns {some(map(repr, alike))}. Spell {name!r} as one of them."
            )
        if not alike:
            raise unknown_name("sheet column", name, columns)
        return alike[0]

    return replace(
        options,
        group_by=tuple(dict.fromkeys(map(spelt, options.group_by))),
        covariate=tuple(dict.fromkeys(map(spelt, options.covariate))),
        subject=options.subject and spelt(options.subject),
        time=options.time and spelt(options.time),
        concentration=options.concentration and spelt(options.concentration),
    )
