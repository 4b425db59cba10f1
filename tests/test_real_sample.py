"""Parity with the original programs, on real samples."""

import numpy as np
import pytest
from helpers import lines, proportions, table

EXACT = ("--atlas-prior", 0)
UPDATES_25 = ("--solver", "em", "--max-rounds", 25, "--tolerance", 0)


@pytest.fixture
def fit(loyfer, tmp_path, run):
    folder, store = loyfer

    def fit(model, *options):
        atlas = {
            "epistate": (folder / "lambdas.txt", "--thetas", folder / "thetas.txt"),
            "uxm": (folder / "U_atlas.txt",),
        }.get(model, (folder / "atlas.tsv",))
        run("fit", "--store", store, "--atlas", *atlas, "--out", tmp_path, "--model", model, *EXACT, *options)
        return proportions(tmp_path)["mixture"], table(tmp_path / "samples.tsv")[0]

    return fit


def expected(loyfer, column):
    return {row["cell_type"]: float(row[column]) for row in table(loyfer[0] / "expected.tsv")}


def test_converged_celfie_ish(loyfer, fit):
    estimate, sample = fit("celfie-ish")
    assert estimate == pytest.approx(expected(loyfer, "celfie-ish"), abs=1e-4)
    assert float(sample["log_likelihood"]) == pytest.approx(-33_814.522, abs=1e-3)
    assert (sample["fragments"], sample["converged"]) == ("41131", "true") and int(sample["rounds"]) < 25


@pytest.mark.parametrize("model", ["celfie-ish", "reatlas", "epistate", "celfie", "sum-celfie"])
def test_25_updates(loyfer, fit, model):
    estimate, sample = fit(model, *UPDATES_25)
    assert estimate == pytest.approx(expected(loyfer, f"{model}:em25"), abs=5e-5)
    assert (sample["rounds"], sample["converged"]) == ("25", "false")


def test_epistate_optimum(fit):
    _, sample = fit("epistate")
    assert float(sample["log_likelihood"]) == pytest.approx(-32_647.509, abs=1e-3)
    assert (sample["fragments"], sample["converged"]) == ("41131", "true")


def test_uxm(loyfer, fit):
    assert fit("uxm")[0] == pytest.approx(expected(loyfer, "uxm"), abs=5e-5)


def test_lambdas_are_not_taken_for_u_fractions(loyfer, tmp_path, run):
    assert (
        "--thetas"
        in run(
            "fit", "--store", loyfer[1], "--atlas", loyfer[0] / "lambdas.txt", "--out", tmp_path, status=1
        ).err
    )


def best_objective(matrix, shares):
    """CelFiE's objective at these proportions, with the rates that suit them best."""
    values = np.array([row[3:33] + row[36:] for row in lines(matrix)[1:]], float)
    x, n, y, d = values[:, 0:30:2], values[:, 1:30:2], values[:, 30::2], values[:, 31::2]
    extreme = (y == 0) | (y >= d)
    y, d = (np.pad(v, ((0, 0), (0, 1))) for v in (y + extreme, d + 2 * extreme))
    rates = (y + 0.5) / (d + 1)
    for _ in range(400):
        mixed = rates @ shares.T
        high, low = rates * (x / mixed @ shares) + y, (1 - rates) * ((n - x) / (1 - mixed) @ shares) + d - y
        rates = np.clip(high / (high + low + 1e-300), 1e-10, 1 - 1e-10)
    mixed = rates @ shares.T
    return (x * np.log(mixed) + (n - x) * np.log(1 - mixed)).sum() + (
        y * np.log(rates) + (d - y) * np.log(1 - rates)
    ).sum()


def test_pregnancy_cohort(plasma, tmp_path, run):
    matrix, store = plasma
    run(
        "fit",
        "--store",
        store,
        "--atlas",
        matrix,
        "--out",
        tmp_path,
        "--model",
        "celfie",
        "--unknowns",
        1,
        *EXACT,
    )
    ours = np.array([list(shares.values()) for shares in proportions(tmp_path).values()])
    upstream = np.array([row[1:] for row in lines(matrix.parent / "1_tissue_proportions.txt")[1:]], float)
    assert "small_intestine" in proportions(tmp_path)["preg1"]
    assert ours[:, 7] == pytest.approx(upstream[:, 7], abs=0.015)
    assert best_objective(matrix, ours) > best_objective(matrix, upstream)

    run(
        "fit",
        "--store",
        store,
        "--atlas",
        tmp_path / "fitted_atlas.tsv",
        "--out",
        tmp_path,
        "--model",
        "l1-projection",
        *EXACT,
    )
    again = np.array([list(shares.values()) for shares in proportions(tmp_path).values()])
    assert again == pytest.approx(ours, abs=2e-3) and (tmp_path / "fitted_atlas.tsv").exists()


def test_lstsq_gives_the_published_placenta_share(plasma, tmp_path, run):
    run("fit", "--store", plasma[1], "--atlas", plasma[0], "--out", tmp_path, "--model", "lstsq")
    pregnant = [
        shares["placenta"] for name, shares in proportions(tmp_path).items() if name.startswith("preg")
    ]
    assert len(pregnant) == 7 and round(np.mean(pregnant), 2) == 0.13
