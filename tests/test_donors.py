"""Trying an atlas on its own donors, and adding to it."""

import shutil
from dataclasses import replace

import atlases as trials
import numpy as np
import polars as pl
import pytest
from helpers import lines, proportions, stored, table, write

import streamfie
from streamfie.core.fragments import Fragments
from streamfie.quality.detection import measured_limits
from streamfie.simulation.spikes import Pool

HEADER = ["sample", "path", "cell_type"]
WORLD = streamfie.SimulationOptions(
    cell_types=6, markers=150, samples=2, donors=5, correlation=0.8, donor_variation=0.7, depth=15
)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("donors")
    streamfie.simulate(folder, WORLD)
    streamfie.ingest(samples=folder / "samples.tsv", regions=folder / "regions.bed", store=folder / "store")
    return folder


def donors_of(world, types=range(1, 7), donors=(1, 2)):
    return [
        [f"t{t}d{d}", world / f"reads/type{t}_donor{d}.epiread.gz", f"type{t}"] for t in types for d in donors
    ]


def sheet(path, rows):
    return "--samples", write(path, rows, HEADER)


def test_a_draw_takes_each_fragment_with_its_markers_chance():
    random = np.random.default_rng(0)
    rows = Fragments.of([0, 0, 0, 1, 2], range(6), range(5), [67] * 5, [0, 3, 1, 10, 4])
    times = np.array([0.3, 2.6, 0])
    counts = np.array(
        [np.bincount((own := Pool.of(rows, 3).draw(times, random)).sites, own.counts, 5) for _ in range(3000)]
    )
    chances = times[rows.groups] % 1
    assert counts.mean(axis=0) == pytest.approx(rows.counts * times[rows.groups], rel=0.08)
    assert counts.var(axis=0) == pytest.approx(rows.counts * chances * (1 - chances), rel=0.12)


def test_a_measured_limit_is_that_of_a_known_detector():
    random = np.random.default_rng(0)
    scales = np.array([[400, 30], [400, 120], [100, 30], [100, 7.5]])
    errors = np.sqrt(0.001**2 + 0.003**2 * 12_000 / scales.prod(axis=1))
    settings = random.integers(0, 4, 4000)
    shares = np.exp(random.uniform(np.log(0.002), np.log(0.2), (4000, 3))) * [1, 1, 0]
    is_found = (random.normal(shares, errors[settings, None]) > 3 * errors[settings, None]) & [
        True,
        False,
        False,
    ]
    limits = measured_limits(shares, is_found, settings, scales)
    assert limits[:, 0] == pytest.approx((3 + 1.645) * errors, rel=0.1)
    assert (limits[:, 1] == 1).all() and np.isnan(limits[:, 2]).all()


def test_a_mislabelled_and_a_mixed_donor_are_named_and_no_other(world, run, tmp_path):
    rows = donors_of(world, donors=range(1, 6))
    rows[0][2] = "type2"
    half = [
        row
        for name in ("type3_donor1", "type5_donor1")
        for row in lines(world / f"reads/{name}.epiread.gz")[::2]
    ]
    rows[10][1] = write(tmp_path / "half.epiread", half)
    inputs = (
        *sheet(tmp_path / "s.tsv", rows),
        "--regions",
        world / "regions.bed",
        "--store",
        tmp_path / "store",
    )
    said = run("atlas", "validate", *inputs, "--mixtures", 10, "--out", tmp_path / "out").err
    donors = {row["sample"]: row for row in table(tmp_path / "out/donors.tsv")}
    assert {name: row["looks_like"] for name, row in donors.items() if row["flags"]} == {
        "t1d1": "type1",
        "t3d1": "type5",
    }
    assert "another type" in donors["t1d1"]["flags"] and "a mixture" in donors["t3d1"]["flags"]
    assert donors["t2d1"]["looks_like"] == "type2" and "t1d1" in said
    said = run("atlas", "build", *inputs, "--out", tmp_path / "atlas").err
    assert "t1d1 looks like" in said and "t3d1 looks like" in said and said.count("looks like") == 2


def test_the_sound_one_of_two_donors_is_not_blamed(world, tmp_path):
    rows = donors_of(world)
    rows[1][1] = world / "reads/type4_donor5.epiread.gz"
    built = streamfie.build_atlas(
        samples=write(tmp_path / "s.tsv", rows, HEADER), regions=world / "regions.bed", out=tmp_path / "a"
    )
    assert list(built.provenance["suspects"]) == ["t1d2"]


def test_what_validation_reports(world, run, tmp_path):
    twins = [[f"twin{d}", path, "=twin"] for d, (_, path, _) in enumerate(donors_of(world, [1], (3, 4)))]
    rows = [*donors_of(world, range(1, 6)), *donors_of(world, [6], [1]), *twins, ["lost", "lost.gz", "type2"]]
    inputs = (*sheet(tmp_path / "s.tsv", rows), "--regions", world / "regions.bed", "--mixtures", 80)
    models = ("--model", "fragment-states", "--model", "UXM")
    said = run("atlas", "validate", *inputs, *models, "--out", tmp_path / "a", status=3).err
    assert "type1 and =twin are hard to separate" in said
    assert [(row["cell_type"], row["other"]) for row in table(tmp_path / "a/pairs.tsv")] == [
        ("type1", "'=twin")
    ]
    types = {row["cell_type"]: row for row in table(tmp_path / "a/cell_types.tsv")}
    assert types["type6"]["rmse"] == "" and "one donor" in types["type6"]["note"]
    for own in (types[f"type{number}"] for number in range(2, 6)):
        assert float(own["rmse"]) < 0.03 and float(own["coverage"]) > 0.8
        assert 0.01 < float(own["detection_limit"]) < 0.12
    assert float(types["type1"]["rmse"]) > 0.05
    compared = pl.read_csv(tmp_path / "a/models.tsv", separator="\t").filter(cell_type="type3")
    assert compared["model"].to_list() == ["fragment-states", "uxm"] and compared["coverage"][1] is None
    limits = pl.read_csv(tmp_path / "a/limits.tsv", separator="\t").filter(cell_type="type3", markers=150)
    assert limits["detection_limit"].is_sorted(descending=True) and len(limits) == 4
    assert "=twin" in (tmp_path / "a/limits.svg").read_text()
    assert "not read" in table(tmp_path / "a/donors.tsv")[-1]["flags"]


def test_validation_does_not_depend_on_the_workers(world, tmp_path, without_figures):
    frame = pl.DataFrame([[*map(str, row)] for row in donors_of(world, (1, 2, 3))], HEADER, orient="row")
    options = streamfie.ValidateOptions(mixtures=12, background="type1")
    one, three = (
        streamfie.validate_atlas(
            samples=frame, regions=world / "regions.bed", out=tmp_path, options=options, compute=compute
        )
        for compute in (streamfie.Compute(workers=1), streamfie.Compute(workers=3, memory="500MB"))
    )
    assert one.models.equals(three.models) and one.limits.equals(three.limits)


@pytest.mark.parametrize(
    ("labels", "message"),
    [("abcd", "two readable donors"), ("aabB", "Spell them alike"), ("aaaa", "only one")],
)
def test_sheets_that_cannot_be_validated(world, run, tmp_path, labels, message):
    rows = [[*row[:2], label] for row, label in zip(donors_of(world), labels, strict=False)]
    inputs = (*sheet(tmp_path / "s.tsv", rows), "--regions", world / "regions.bed", "--out", tmp_path / "out")
    assert message in run("atlas", "validate", *inputs, status=1).err


def shares(world, atlas, model=None):
    options = streamfie.FitOptions(model=model)
    return np.array(
        [own.proportion for own in streamfie.fit(store=world / "store", atlas=atlas, options=options).fitted]
    )


@pytest.fixture(scope="module")
def whole(world):
    path = write(world / "whole.tsv", donors_of(world), HEADER)
    return streamfie.build_atlas(samples=path, regions=world / "regions.bed", out=world / "whole.parquet")


def test_adding_to_a_built_atlas_equals_building_with_all(world, whole, run, tmp_path):
    shutil.copytree(world / "reads", tmp_path / "reads")
    kept = ("--store", tmp_path / "store")
    first = sheet(tmp_path / "first.tsv", donors_of(tmp_path, range(1, 5)))
    run("atlas", "build", *first, "--regions", world / "regions.bed", "--out", tmp_path / "four", *kept)
    adding = ("atlas", "add", tmp_path / "four", *sheet(tmp_path / "new.tsv", donors_of(world, (5, 6))))
    said = run(*adding, "--out", tmp_path / "rebuilt", *kept).err
    assert streamfie.read_atlas(tmp_path / "rebuilt").digest() == whole.digest()
    assert "type5 has 2" in said and "type6 has 2" in said and "too few" not in said
    assert (
        "already has t1d1"
        in run("atlas", "add", tmp_path / "four", *first, "--out", tmp_path / "x", status=1).err
    )

    shutil.rmtree(tmp_path / "reads")
    assert "has moved or changed" in run(*adding, "--out", tmp_path / "extended").err
    extended = streamfie.read_atlas(tmp_path / "extended")
    assert np.array_equal(extended.counts.depth, whole.counts.depth)
    assert np.array_equal(extended.classes.fractions, whole.classes.fractions, equal_nan=True)
    assert shares(world, extended) == pytest.approx(shares(world, whole), abs=0.003)
    assert shares(world, extended, "epistate") == pytest.approx(shares(world, whole, "epistate"), abs=0.03)


@pytest.mark.parametrize("more", [(), ("--as-counts",)])
@pytest.mark.parametrize("name", ["counts.tsv", "uxm.l4.tsv", "lambdas.tsv", "summed.tsv"])
def test_adding_to_each_published_table(world, whole, run, tmp_path, name, more):
    kept = list(range(5))
    without = replace(
        streamfie.subset_atlas(whole, exclude=["type6"]),
        classes=replace(whole.classes, fractions=whole.classes.fractions[:, kept], depth=None),
    )
    streamfie.export_atlas(without, tmp_path)
    rates = without.counts.marker_rates(whole.markers, whole.coordinates)
    rows = [[*place[:3], *own] for place, own in zip(lines(world / "regions.bed"), rates, strict=True)]
    write(tmp_path / "summed.tsv", rows, ["chr", "start", "end", *without.cell_types])
    thetas = ("--thetas", tmp_path / "thetas.tsv") * (name == "lambdas.tsv")
    new = sheet(tmp_path / "new.tsv", donors_of(world, [6]))
    run("atlas", "add", tmp_path / name, *thetas, *new, *more, "--out", tmp_path / "added")
    assert shares(world, tmp_path / "added")[:, 5] == pytest.approx(
        shares(world, whole)[:, 5], abs=0.1 if more else 0.05
    )


def test_a_new_type_without_markers_and_one_that_is_not_new(world, run, tmp_path):
    adding = ("atlas", "add", world / "atlas.tsv", "--out", tmp_path / "a")
    ((name, path, _),) = donors_of(world, [2], [1])
    said = run(*adding, *sheet(tmp_path / "s.tsv", [[name, path, "again"]])).err
    assert "too few" in said and "and with type2 (apart at" in said
    assert (
        "already has type2" in run(*adding, *sheet(tmp_path / "s.tsv", [[name, path, "Type2"]]), status=1).err
    )
    assert "either" in run(*adding, status=2).err
    moved = [
        [*row[:6], ",".join(str(int(site) + 1) for site in row[6].split(",")), *row[7:]]
        for row in lines(path)
    ]
    other_build = sheet(tmp_path / "s.tsv", [[name, write(tmp_path / "moved.epiread", moved), "new"]])
    assert "do not suit the atlas" in run(*adding, *other_build, status=1).err


@pytest.mark.parametrize("method", ["haplotype", "tim"])
def test_a_marker_that_one_donor_carries_is_not_chosen(run, tmp_path, method):
    rows = []
    for name, depth, unmethylated in (
        ("a1", 200, (0, 1)),
        ("a2", 20, (1,)),
        ("a3", 20, (1,)),
        ("b1", 50, (2,)),
        ("c1", 50, ()),
    ):
        counts = [
            [
                "chr1",
                site,
                site + 1,
                100 * (block not in unmethylated),
                *((0, depth) if block in unmethylated else (depth, 0)),
            ]
            for block in range(6)
            for site in range(10_000 * block + 1000, 10_000 * block + 1100, 10)
        ]
        rows.append([name, write(tmp_path / f"{name}.bedGraph", counts), name[0]])
    scope = write(tmp_path / "scope.bed", [["chr1", 0, 60_000]])
    run(
        "atlas",
        "markers",
        *sheet(tmp_path / "s.tsv", rows),
        "--include",
        scope,
        "--method",
        method,
        "--out",
        tmp_path,
    )
    assert {(row["target"], int(row["site"]) // 10_000) for row in table(tmp_path / "markers.tsv")} == {
        ("a", 1),
        ("b", 2),
    }


def test_every_atlas_command_takes_pat_files_without_a_dictionary(shared, run, tmp_path):
    folder = shared / "restricted/uxm"
    rows = [[name, folder / f"{name}.pat.gz", name[:-7]] for name in ("Liver_STL011", "Lung_STL001")]
    donors = sheet(tmp_path / "s.tsv", rows)
    published = folder / "Atlas.U25.l4.hg19.tsv"
    run("atlas", "markers", *donors, "--include", published, "--out", tmp_path / "m")
    chosen = tmp_path / "m/markers.tsv"
    targets = {tuple(row[:5]): row[5] for row in lines(published)}
    assert [targets[tuple(row[:5])] for row in lines(chosen)[1:11]] == ["Liver-Hep"] * 10
    run("atlas", "build", *donors, "--regions", chosen, "--out", tmp_path / "atlas")
    run("atlas", "export", tmp_path / "atlas", "--out", tmp_path / "tables")
    run("atlas", "import", tmp_path / "tables", "--out", tmp_path / "again")
    truth = write(tmp_path / "t.tsv", [["Liver", 0.3], ["Lung", 0.7]], ["cell_type", "proportion"])
    run("mix", *donors, "--regions", chosen, "--proportions", truth, "--out", tmp_path / "mix")
    run(
        "ingest",
        "--samples",
        tmp_path / "mix/samples.tsv",
        "--regions",
        chosen,
        "--store",
        tmp_path / "store",
    )
    run("ingest", *donors, "--regions", chosen, "--store", tmp_path / "pure")
    assert stored(tmp_path / "store") <= stored(tmp_path / "pure")
    for atlas in ("atlas", "again"):
        run(
            "fit",
            "--store",
            tmp_path / "store",
            "--atlas",
            tmp_path / atlas,
            "--out",
            tmp_path / f"{atlas}.out",
        )
    assert proportions(tmp_path / "atlas.out") == proportions(tmp_path / "again.out")
    assert proportions(tmp_path / "atlas.out")["mixture"]["Liver"] == pytest.approx(0.3, abs=0.04)


def test_evaluate_gives_coverage_and_false_detections(world, run, tmp_path):
    run("fit", "--store", world / "store", "--atlas", world / "atlas.tsv", "--out", tmp_path / "out")
    found = proportions(tmp_path / "out")["sample1"]
    wrong = found | {"type1": 0, "type2": found["type1"] + found["type2"]}
    rows = [
        [name, *pair]
        for name, own in (("sample1", wrong), ("sample2", proportions(tmp_path / "out")["sample2"]))
        for pair in own.items()
    ]
    shown = run(
        "evaluate",
        tmp_path / "out",
        "--truth",
        write(tmp_path / "t.tsv", rows, ["sample", "cell_type", "proportion"]),
    ).out
    header, *rates = (line.split("\t")[-2:] for line in shown.split("\n\n")[1].splitlines())
    assert header == ["coverage", "false_detections"] and rates[:3] == [["1", "1"], ["0.5", ""], ["1", ""]]


@pytest.mark.slow
def test_real_donors(shared, tmp_path):
    random = np.random.default_rng(0)
    heart = trials.heart_limit(tmp_path / "heart", random)
    assert heart["detected at 0.5%"][0] < heart["detected at 1.0%"][0] == 3 and 0.005 < heart["limit"] < 0.02
    assert heart["donors flagged"][0] == 0
    assert "cd4tcell and cd8tcell" in trials.hard_pairs(tmp_path / "pairs", random)
    liver = trials.added_tissue(tmp_path / "liver", random)
    assert (
        0.07 < liver["from reads: least"] < liver["from reads: most"] < 0.13
        and liver["from reads: with none"] < 0.01
    )


def test_evaluate_sums_the_truth_as_the_fit_grouped_it(world):
    options = streamfie.FitOptions(group="type1=type1, type2")
    results = streamfie.fit(store=world / "store", atlas=world / "atlas.tsv", options=options)
    scores = streamfie.evaluate(results, world / "truth.tsv")
    assert len(scores.cell_types) == 5 and max(rmse for _, rmse, _, _ in scores.samples) < 0.03
