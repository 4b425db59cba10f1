"""Parity with deconvolution_models on the real mixture."""

import pytest
from helpers import proportions, table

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


@pytest.mark.parametrize("model", ["celfie-ish"])
def test_25_updates(loyfer, fit, model):
    estimate, sample = fit(model, *UPDATES_25)
    assert estimate == pytest.approx(expected(loyfer, f"{model}:em25"), abs=5e-5)
    assert (sample["rounds"], sample["converged"]) == ("25", "false")
