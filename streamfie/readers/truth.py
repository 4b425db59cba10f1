"""Tables of known proportions."""

from dataclasses import replace

from streamfie.errors import InputError
from streamfie.io import tables
from streamfie.io.layout import plain_name, sniff

ANY_SAMPLE = ""
# Truth tables are often rounded.
SUM_TOLERANCE = 0.02


def read_truth(path: str) -> dict[str, dict[str, float]]:
    """{sample: {cell type: share}}, from a long table or one with a column for each sample."""
    layout = sniff(path, 2, lambda row: "celltype" in map(plain_name, row), "a table with a cell_type column")
    cell_type = layout.column("celltype") or 0
    sample = layout.column("sample")
    share = layout.column("proportion")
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
