"""Score what `atlas validate`, `atlas add` and `atlas markers` do with real donors.

python scripts/atlases.py [--seed N] [TRIAL...]
"""

import numpy as np
from controls import main
from real_sets import (
    METDECODE,
    MOUSE,
    MOUSE_MARKERS,
    TUMOUR_TYPES,
    UXM,
    command,
    ingested,
    lay_out,
    pat_fragments,
    read_counts,
    read_rows,
    read_sheet,
    write_counts,
    write_pat,
    write_rows,
)

import streamfie

SHEET = ("sample", "path", "cell_type")
DONORS = METDECODE / "significant/atlas-with-rep.tsv.gz"


def heart_limit(folder, random):
    """The limit that `validate` gives for heart, and how often the real mixtures of set A are detected."""
    options = streamfie.ValidateOptions(seed=int(random.integers(1 << 30)))
    found = streamfie.validate_atlas(
        samples=MOUSE / "references.tsv", regions=MOUSE_MARKERS, out=folder / "out", options=options
    )
    (trial,) = lay_out("A", folder)
    rows = streamfie.fit(store=trial.store, atlas=trial.atlas).shares.filter(cell_type="cardio")
    scores = {"limit": found.cell_types.filter(cell_type="cardio")["detection_limit"].item()}
    for share in (0.001, 0.005, 0.01, 0.02):
        detected = [
            row["detected"] for row in rows.to_dicts() if trial.truth[row["sample"]]["cardio"] == share
        ]
        scores[f"detected at {share:.1%}"] = sum(detected), len(detected)
    return scores | {"donors flagged": (int((found.donors["flags"] != "").sum()), len(found.donors))}


def validate_metdecode(folder):
    rows = [(name, DONORS, name.split("-")[0]) for name in read_counts(DONORS)[1]]
    sheet = write_rows(folder / "donors.tsv", [SHEET, *rows])
    return streamfie.validate_atlas(samples=sheet, regions=DONORS, out=folder / "out")


def hard_pairs(folder, random):
    """MetDecode's 40 donors."""
    found = validate_metdecode(folder)
    flagged = {f"{name} {flag}": own for name, _, _, flag, own in found.donors.rows() if flag}
    return {
        f"{first} and {second}": exchanged for first, second, exchanged, _ in found.pairs.rows()
    } | flagged


def added_tissue(folder, random):
    """Liver added to the U25 table that lacks its column; then 10% of its reads in the lung sample."""
    rows = read_rows(UXM / "Atlas.U25.l4.hg19.tsv")
    kept = [column for column, name in enumerate(rows[0]) if name != "Liver-Hep"]
    table = write_rows(folder / "U25.l4.tsv", ([row[column] for column in kept] for row in rows))
    sheet = write_rows(folder / "new.tsv", [SHEET, ("donor", UXM / "Liver_STL011.pat.gz", "new")])
    spike = pat_fragments(UXM / "Liver_STL011.pat.gz")
    background = pat_fragments(UXM / "Lung_STL001.pat.gz")
    paths = [write_pat(folder / "none.pat", background)]
    for number in range(5):
        drawn = random.choice(len(spike), len(background) // 9, replace=False)
        paths.append(write_pat(folder / f"spiked{number}.pat", background + [spike[row] for row in drawn]))
    store = ingested(folder, paths, table)
    scores = {}
    for kind, more in (("reads", ()), ("counts", ("--as-counts",))):
        command("atlas", "add", table, "--samples", sheet, "--out", folder / kind, *more)
        none, *spiked = streamfie.fit(store=store, atlas=folder / kind).shares.filter(cell_type="new")[
            "proportion"
        ]
        scores |= {
            f"from {kind}: {name}": value
            for name, value in (
                ("with none", none),
                ("least", min(spiked)),
                ("mean", np.mean(spiked)),
                ("most", max(spiked)),
            )
        }
    return scores


def added_heart(folder, random):
    """Set A, with heart added to a table of U fractions of the other tissues: the spike error."""
    (trial,) = lay_out("A", folder)
    built = streamfie.read_atlas(trial.atlas)
    classes = streamfie.Atlas(built.cell_types, built.markers, classes=built.classes)
    streamfie.export_atlas(classes, folder / "tables")
    rows = read_rows(folder / "tables/uxm.l4.tsv")
    table = write_rows(folder / "others.l4.tsv", (row[:8] + row[9:] for row in rows))
    hearts = [row for row in read_sheet(MOUSE / "references.tsv") if row["cell_type"] == "cardio"]
    sheet = write_rows(
        folder / "new.tsv", [SHEET, *((row["sample"], MOUSE / row["path"], "cardio") for row in hearts)]
    )
    command("atlas", "add", table, "--samples", sheet, "--out", folder / "added")
    scores = {}
    for name, atlas in (("in the table", classes), ("added", folder / "added")):
        found = streamfie.fit(store=trial.store, atlas=atlas).shares.filter(cell_type="cardio")
        truth = np.array([trial.truth[sample]["cardio"] for sample in found["sample"]])
        scores[name] = np.mean(abs(found["proportion"].to_numpy() - truth) / (truth + 0.01))
    return scores


def markers_by_donor(folder, random, folds=8):
    """RMSE on mixtures of new blood donors, with 25 markers a type chosen from pooled counts or from the donors."""
    places, donors = read_counts(DONORS)
    sites = (
        places.with_columns(END=places["START"] + 1)
        .sort(places.columns)
        .unique(places.columns[:2], maintain_order=True)
    )
    order = sites.join(places.with_row_index(), on=places.columns[:2]).unique(
        places.columns[:2], maintain_order=True
    )["index"]
    donors = {
        name: counts[order] for name, counts in donors.items() if name.split("-")[0] not in TUMOUR_TYPES
    }
    types = list(dict.fromkeys(name.split("-")[0] for name in donors))
    errors = {}
    for fold in range(folds):
        own = folder / str(fold)
        left_out = [random.choice([name for name in donors if name.startswith(kind)]) for kind in types]
        kept = {name: counts for name, counts in donors.items() if name not in left_out}
        pooled = {
            kind: sum(counts for name, counts in kept.items() if name.startswith(kind)) for kind in types
        }
        matrix = write_counts(own / "donors.tsv", sites, kept)
        sheet = write_rows(own / "sheet.tsv", [SHEET, *((name, matrix, name.split("-")[0]) for name in kept)])
        atlas = write_counts(own / "pooled.tsv", sites, pooled)
        truth = random.dirichlet(np.full(len(types), 0.4), 24)
        rates = np.column_stack([(donors[name][:, 0] + 0.5) / (donors[name][:, 1] + 1) for name in left_out])
        mixed = {
            f"m{n}": np.column_stack([random.binomial(200, rates @ shares), np.full(len(rates), 200)])
            for n, shares in enumerate(truth)
        }
        mixtures = write_counts(own / "mixtures.tsv", sites, mixed)
        for method in ("haplotype", "tim"):
            for name, given in (("pooled", ("--matrix", atlas)), ("by donor", ("--samples", sheet))):
                out = own / f"{method} {name}"
                rule = ("--method", method, "--top", 25, "--block-cpgs", 1, "--window", 0, "--min-gap", 0.01)
                command(
                    "atlas",
                    "markers",
                    *given,
                    "--include",
                    write_rows(own / "all.bed", sites.rows()),
                    *rule,
                    "--out",
                    out,
                )
                found = streamfie.fit(
                    store=ingested(out, [mixtures], out / "markers.tsv"), atlas=atlas
                ).fitted
                squares = (np.array([estimate.proportion for estimate in found]) - truth) ** 2
                errors.setdefault(f"{method}, {name}", []).extend(np.sqrt(squares.mean(axis=1)))
    return {name: np.mean(values) for name, values in errors.items()}


if __name__ == "__main__":
    main(__doc__, (heart_limit, hard_pairs, added_tissue, added_heart, markers_by_donor))
