"""Score results against known proportions."""

from collections.abc import Sequence

import numpy as np

from streamfie.errors import InputError, some
from streamfie.io import files
from streamfie.io.progress import log
from streamfie.readers.truth import ANY_SAMPLE, read_truth
from streamfie.results.scores import Outcomes, Scores
from streamfie.results.tables import Results, loaded


def evaluate(results: files.PathLike | Results, truth: files.PathLike) -> Scores:
    """A cell type that only one side names counts as 0 on the other."""
    found = loaded(results)
    groups = found.run.parameters.get("group", ())
    known = {sample: _grouped(shares, groups) for sample, shares in read_truth(files.absolute(truth)).items()}
    scored = {e.sample: e for e in found.fitted if e.sample in known or ANY_SAMPLE in known}
    true_types = dict.fromkeys(name for shares in known.values() for name in shares)
    if not scored or true_types.keys().isdisjoint(found.run.cell_types):
        raise InputError(
            f"{truth} has no sample, or no cell type, in common with the results (it has {some(known)} and "
            f"{some(true_types)}). Use the same names."
        )
    if unfitted := [name for name in true_types if name not in found.run.cell_types]:
        log.warning(
            "The results lack %s, so they score as estimates of 0. Check the spelling.", some(unfitted)
        )
    names = list(dict.fromkeys([*found.run.cell_types, *true_types]))
    shares = np.array(
        [[(known.get(sample) or known[ANY_SAMPLE]).get(name, 0) for name in names] for sample in scored]
    )
    return Scores.of(list(scored), names, Outcomes.of(list(scored.values()), shares))


def _grouped(shares: dict[str, float], definitions: Sequence[str]) -> dict[str, float]:
    """Summed as the fit's --group summed them."""
    summed = dict(shares)
    for definition in definitions:
        group, _, listed = (part.strip() for part in definition.partition("="))
        members = {listed, *(name.strip() for name in listed.split(",")), group}
        summed[group] = sum(summed.pop(name, 0.0) for name in sorted(members))
    return summed
