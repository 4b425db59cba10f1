"""Write an atlas in the published table formats."""

from collections.abc import Iterable, Sequence

import numpy as np

from streamfie import tables
from streamfie.atlas import Counts
from streamfie.regions import Regions


def _coordinates(regions: Regions) -> Iterable[tuple[str, int, int]]:
    return zip(regions.names(), regions.start.tolist(), regions.end.tolist(), strict=True)


def bed(regions: Regions, *columns: Sequence[object]) -> bytes:
    return tables.to_tsv(
        None, ((*place, *rest) for place, *rest in zip(_coordinates(regions), *columns, strict=True))
    )


def counts_table(cell_types: Sequence[str], counts: Counts) -> bytes:
    """CelFiE-ISH's per-CpG atlas, or CelFiE's reference matrix if the counts are summed."""
    header = ["CHROM", "START", "END", *(f"{name}_{role}" for name in cell_types for role in ("METH", "COV"))]
    values = np.stack([counts.methylated, counts.depth], axis=2).reshape(len(counts.loci), -1)
    columns = [counts.loci.names(), counts.loci.start, counts.loci.end, *values.T]
    return tables.to_tsv(header, ()) + tables.exact_rows(columns)
