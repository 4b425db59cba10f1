"""What the report says of each sample. Its tiles, lists and figures all ask here, so they cannot disagree."""

from collections.abc import Sequence

from streamfie.engine.outcome import FROM_EARLIER_DATA, Estimate
from streamfie.results.tables import RunRecord

# More wordings of one kind of warning than this, and the first page gives only the kind.
MOST_WORDINGS = 3


def _warnings(estimate: Estimate) -> list[str]:
    if estimate.status != "ok":
        return []
    _, earlier, why = estimate.message.partition(FROM_EARLIER_DATA)
    found = ["did not converge" * (not estimate.converged), *estimate.flags.split("; "), earlier + why]
    return list(filter(None, found))


def warning_of(estimate: Estimate) -> str:
    """Why a fitted sample is flagged, or ''."""
    return "; ".join(_warnings(estimate))


def by_warning(estimates: Sequence[Estimate]) -> dict[str, list[str]]:
    """The samples that have each warning. The rarest comes first, since a common one is about the whole cohort."""
    wordings: dict[str, set[str]] = {}
    pairs = [(own.sample, text, text.partition(":")[0]) for own in estimates for text in _warnings(own)]
    for _, text, kind in pairs:
        wordings.setdefault(kind, set()).add(text)
    samples: dict[str, list[str]] = {}
    for sample, text, kind in pairs:
        shown = text if len(wordings[kind]) <= MOST_WORDINGS else f"{kind}: see each sample's sheet"
        samples.setdefault(shown, []).append(sample)
    return dict(sorted(samples.items(), key=lambda item: len(item[1])))


def note_of(estimate: Estimate) -> str:
    """What is worth knowing and is no fault, such as a woman's lack of reads on chrY."""
    return estimate.message.partition(FROM_EARLIER_DATA)[0].removesuffix("; ") * (estimate.status == "ok")


def unit_of(estimates: Sequence[Estimate], run: RunRecord) -> str:
    """What their column `fragments` counts."""
    if run.count_samples is None:
        return "fragments or CpG calls"
    units = {"CpG calls" if estimate.sample in run.count_samples else "fragments" for estimate in estimates}
    return " or ".join(sorted(units, key=str.lower, reverse=True))
