"""The methods paragraph. Every sentence comes from the record of what this run did."""

from collections.abc import Iterator

from streamfie.io import files
from streamfie.models import method_of
from streamfie.results.cohort import Cohort
from streamfie.results.tables import Results, RunRecord


def atlas_name(run: RunRecord) -> str:
    return files.split(run.inputs["atlas"])[1] if "atlas" in run.inputs else "given in memory"


def sentences(results: Results, cohort: Cohort) -> list[str]:
    return [*_fit(results), *_intervals(results), *_controls(results), *_statistics(cohort)]


def _fit(results: Results) -> Iterator[str]:
    run = results.run
    parameters = run.parameters
    n_counts = sum(estimate.sample in (run.count_samples or ()) for estimate in results.fitted)
    kinds = ["reads"] * (n_counts < len(results.fitted)) + ["methylation counts"] * (n_counts > 0)
    inputs = f"{' and '.join(kinds)} at " if kinds and run.count_samples is not None else ""
    n_types = len(run.atlas_cell_types or ())
    types = f"{n_types} cell types of the atlas" if n_types else "the atlas"
    yield (
        f"Cell type proportions were estimated with streamfie {run.version}, from {inputs}"
        f"{run.regions.get('used', 0):,} marker regions, with {types} {atlas_name(run)}."
    )
    for name in dict.fromkeys(estimate.model for estimate in results.fitted):
        yield f"The model {name} {method_of(name)}."
    if unknowns := parameters["unknowns"]:
        components = "one unknown cell type" if unknowns == 1 else f"{unknowns} unknown cell types"
        yield f"All samples were fitted jointly, with {components} (seed {run.seed})."
    else:
        yield (
            "All samples were fitted jointly."
            if parameters["joint"]
            else "Each sample was fitted on its own."
        )
    if parameters.get("min_cpgs"):
        yield f"Only fragments with {parameters['min_cpgs']} or more CpG calls were used."
    if groups := parameters.get("group"):
        yield f"Some cell types were fitted apart and reported as their sum: {'; '.join(groups)}."


def _intervals(results: Results) -> Iterator[str]:
    if not results.has_intervals:
        return
    if results.run.format_version == 1:
        yield "95% intervals come from the scatter between markers, with a fixed allowance for the atlas's error."
        return
    donors = (
        "as measured by leaving the atlas's own donors out, or " if results.run.has_measured_donors else ""
    )
    yield (
        "95% intervals allow for sampling, for disagreement between markers, and for a new donor's cells differing "
        f"from the atlas's, {donors}as the sample's misfit shows. In a deep sample, that allowance is most of an interval. "
        "A cell type was called detected if its interval excluded 0."
    )


def _controls(results: Results) -> Iterator[str]:
    if results.excess is not None:
        n_controls = f"{results.run.controls} " if results.run.controls else ""
        yield (
            f"Each sample's excess over {n_controls}healthy controls was estimated by weighted least squares on its "
            "markers, or from its proportions where those were much more exact. It was tested by a one-sided t-test, "
            "at a false discovery rate of 5% over the cell types. A control was judged without itself."
        )


def _statistics(cohort: Cohort) -> Iterator[str]:
    for comparison in cohort.comparisons:
        adjusted = f", adjusted for {', '.join(comparison.adjusted_for)}" if comparison.adjusted_for else ""
        yield (
            f"Groups by {comparison.column} were compared by two-sided {comparison.differences[0].test} tests{adjusted}, "
            "with the Benjamini-Hochberg correction over the cell types."
        )
    if cohort.courses is not None and cohort.courses["q_value"].count():
        yield "Changes between visits were tested against their sampling errors by z-tests, corrected over the cell types."
    if cohort.genome_equivalents is not None:
        yield "Genome equivalents take a haploid genome as 3.3 pg."
