"""The default on the real test sets, through the command line. docs/accuracy.md has the figures."""

import functools

import pytest
import scoreboard
from real_sets import lay_out

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scores(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    trials = functools.cache(lambda letter: lay_out(letter, folder))
    return lambda letter, model="default": scoreboard.score(letter, trials(letter), model, folder)


def share(counted):
    return counted[0] / counted[1]


@pytest.mark.parametrize(("letter", "best", "ratio"), [("A", "celfie-ish", 0.9), ("C", "celfie-ish", 1.1)])
def test_heart_in_blood(scores, letter, best, ratio):
    ours = scores(letter)
    assert ours["spike error"] <= ratio * scores(letter, best)["spike error"]
    assert ours["covered"] >= 0.85
    assert share(ours["1% or more detected"]) == 1


def test_heart_in_new_donors(scores):
    ours = scores("B")
    assert ours["spike error"] <= 0.9 * scores("B", "epistate")["spike error"]
    assert ours["covered"] >= 0.85
    assert share(ours["0% detected"]) <= 0.05


def test_sorted_human_cells(scores):
    ours = scores("D")
    assert ours["RMSE"] <= 0.8 * scores("D", "uxm")["RMSE"]
    assert ours["present types covered"] >= 0.89
    assert ours["absent types detected"] <= 0.05
    assert share(ours["flagged"]) <= 0.1


@pytest.mark.parametrize("letter", ["E", "E2"])
def test_new_blood_donors(scores, letter):
    ours = scores(letter)
    assert ours["RMSE"] <= 1.05 * scores(letter, "nnls")["RMSE"]
    assert ours["covered"] >= 0.85
    assert ours["width over needed"] <= 1.5


def test_tumours_in_plasma(scores):
    ours = scores("F")
    assert share(ours["detected, healthy"]) <= 0.1
    assert share(ours["detected, cancer"]) >= 0.25


def test_placenta(scores):
    ours = scores("G")
    assert ours["detected, not pregnant"] == (0, 8)
    assert ours["detected, pregnant"][0] >= 5
    assert ours["flagged"] == (0, 15)


def test_tissues_added_to_plasma(scores):
    ours = scores("H")
    assert ours["recovered"] >= 0.6
    assert ours["interval reaches it"] >= 0.85


def test_a_tumours_organ_comes_first(scores):
    assert scores("I")["organ is first"][0] >= scores("I", "nnls")["organ is first"][0]


def test_lost_methylation_is_flagged_and_not_taken_for_organs(scores):
    ours = scores("J")
    assert share(ours["flagged"]) == 1
    assert share(ours["flagged, unchanged"]) == 0
    assert ours["most detected"] <= 1
    assert ours["share of absent organs"] < 0.25 * scores("J", "uxm")["share of absent organs"]
