"""Score results against known proportions."""

from dataclasses import dataclass, replace

import numpy as np

from streamfie.errors import InputError, some
from streamfie.io import files, tables
from streamfie.io.progress import log
from streamfie.results.tables import Results, read_results

ANY_SAMPLE = ""
# Truth tables are often rounded.
SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class Scores:
    samples: list[tuple[str, float, float, float]]  # sample, RMSE, worst possible RMSE, correlation
    cell_types: list[tuple[str, float, float, float]]  # cell type, mean truth, bias, RMSE


def rmse(estimate: np.ndarray, truth: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.sqrt(np.mean((estimate - truth) ** 2, axis=axis))


def read_truth(path: str) -> dict[str, dict[str, float]]:
    """{sample: {cell type: share}}, from a long table or one with a column for each sample."""
    layout = tables.sniff(
        path, 2, lambda row: "celltype" in map(tables.plain_name, row), "a table with a cell_type column"
    )
    cell_type, sample, share = (
        layout.column("celltype") or 0,
        layout.column("sample"),
        layout.column("proportion"),
    )
    table = tables.read(replace(layout, text_columns=(cell_type,) if sample is None else (cell_type, sample)))
    if share is None:
        columns = [
            (column, [name] * len(table)) for column, name in enumerate(layout.header) if column != cell_type
        ]
    else:
        columns = [(share, [ANY_SAMPLE] * len(table) if sample is None else table.text(sample))]
    truth: dict[str, dict[str, float]] = {}
    for column, samples in columns:
        for row, (name, kind, value) in enumerate(
            zip(samples, table.text(cell_type), table.numbers(column, most=1), strict=True)
        ):
            if kind in truth.setdefault(name, {}):
                raise table.error(row, f"{kind} is given twice. Keep one row.")
            truth[name][kind] = float(value)
    for name, shares in truth.items():
        if not abs(sum(shares.values()) - 1) <= SUM_TOLERANCE:
            raise InputError(
                f"{path}: the shares{name and ' of ' + name} sum to {sum(shares.values()):g}, not 1. List every cell type."
            )
    return truth


def evaluate(results: files.PathLike | Results, truth: files.PathLike) -> Scores:
    """A cell type that only one side names counts as 0 on the other."""
    found = results if isinstance(results, Results) else read_results(results)
    known = read_truth(files.absolute(truth))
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
    estimates = np.array([[*e.proportion, *[0] * (len(names) - len(e.proportion))] for e in scored.values()])
    shares = np.array(
        [[(known.get(sample) or known[ANY_SAMPLE]).get(name, 0) for name in names] for sample in scored]
    )
    worst = rmse(np.eye(len(names))[shares.argmin(axis=1)], shares)
    ours, theirs = (values - values.mean(axis=1, keepdims=True) for values in (estimates, shares))
    spread = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    correlation = np.vecdot(ours, theirs) / np.where(spread > 1e-12, spread, np.nan)
    by_type = shares.mean(axis=0), (estimates - shares).mean(axis=0), rmse(estimates, shares, axis=0)
    return Scores(
        list(
            zip(scored, rmse(estimates, shares).tolist(), worst.tolist(), correlation.tolist(), strict=True)
        ),
        list(zip(names, *(values.tolist() for values in by_type), strict=True)),
    )
