"""Building, choosing markers, editing and moving atlases."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import lines, proportions, table, tables_of, write

import streamfie
from streamfie.models import MODELS
from streamfie.simulation.world import World

WORLD = streamfie.SimulationOptions(
    cell_types=4,
    markers=120,
    samples=2,
    donors=2,
    correlation=1,
    depth=40,
    spacing=1500,
    marker_cpgs=10,
    cpg_gap=25,
    genome_wide=True,
)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """References and mixtures of other donors, the atlas built from the first, and the store of the second."""
    folder = tmp_path_factory.mktemp("world")
    streamfie.simulate(folder, replace(WORLD, donor_variation=0.1))
    streamfie.build_atlas(
        samples=folder / "references.tsv", regions=folder / "regions.bed", out=folder / "atlas.parquet"
    )
    streamfie.ingest(samples=folder / "samples.tsv", regions=folder / "atlas.parquet", store=folder / "store")
    return folder


def test_built_counts_and_fractions_are_plain_sums(world):
    atlas, (contig, start, end, _) = (
        streamfie.read_atlas(world / "atlas.parquet"),
        lines(world / "regions.bed")[7],
    )
    fragments = [
        {
            site: call
            for site, call in zip(map(int, row[6].split(",")), row[7], strict=True)
            if int(start) <= site < int(end) and call != "."
        }
        for donor in (1, 2)
        for row in lines(world / f"reads/type2_donor{donor}.epiread.gz")
        if row[0] == contig
    ]
    (row,) = np.flatnonzero(atlas.counts.loci.start == int(start))
    calls = [calls[int(start)] for calls in fragments if int(start) in calls]
    assert (atlas.counts.methylated[row, 1], atlas.counts.depth[row, 1]) == (calls.count("C"), len(calls))
    is_u = [list(calls.values()).count("C") / len(calls) < 0.251 for calls in fragments if len(calls) >= 4]
    assert (atlas.classes.fractions[7, 1], atlas.classes.depth[7, 1]) == (np.mean(is_u), len(is_u))
    assert atlas.classes.targets.tolist() == [row[3] for row in lines(world / "regions.bed")]
    assert len(atlas.provenance["references"]) == 8 and not list(world.glob(".references*"))


def test_states_are_recovered_and_the_default_lambda_is_unbiased(tmp_path):
    options = replace(
        WORLD, samples=0, donors=1, depth=400, fragment_length=60, genome_wide=False, markers=300
    )
    streamfie.simulate(tmp_path, options)
    truth, inputs = (
        World(options),
        {"samples": tmp_path / "references.tsv", "regions": tmp_path / "regions.bed"},
    )
    ours, paper = (
        streamfie.build_atlas(
            **inputs,
            out=tmp_path / "a",
            store=tmp_path / "store",
            options=streamfie.BuildOptions(lambdas=name),
        ).epistates
        for name in ("optimum", "paper")
    )
    in_markers, own = truth.marker_of_cpg < 300, (np.arange(300), truth.targets)
    assert (
        np.abs(ours.high - truth.high[in_markers]).mean() < 0.015
        and np.abs(ours.low - truth.low[in_markers]).mean() < 0.03
    )
    assert np.abs(ours.lambdas - truth.lambdas[:-1]).mean() < 0.02
    assert abs((ours.lambdas - truth.lambdas[:-1])[own].mean()) < 0.01
    assert (paper.lambdas - truth.lambdas[:-1])[own].mean() > 0.05


def test_the_build_does_not_depend_on_its_blocks(world, tmp_path, monkeypatch):
    monkeypatch.setattr("streamfie.engine.donor_samples.BYTES_PER_SITE", 100_000)
    again = streamfie.build_atlas(
        samples=world / "references.tsv", regions=world / "regions.bed", out=tmp_path / "a"
    )
    assert again.digest() == streamfie.read_atlas(world / "atlas.parquet").digest()


@pytest.mark.parametrize("model", MODELS)
def test_one_atlas_drives_every_model_before_and_after_export(world, tmp_path, run, model):
    run("atlas", "export", world / "atlas.parquet", "--out", tmp_path / "tables")
    run("atlas", "import", tmp_path / "tables", "--out", tmp_path / "again.parquet")
    for atlas, out in ((world / "atlas.parquet", "a"), (tmp_path / "again.parquet", "b")):
        run("fit", "--store", world / "store", "--atlas", atlas, "--model", model, "--out", tmp_path / out)
    assert tables_of(tmp_path / "a") == tables_of(tmp_path / "b")
    assert max(row[1] for row in streamfie.evaluate(tmp_path / "a", world / "truth.tsv").samples) < 0.04


def test_count_references_serve_what_they_can(world, tmp_path, run):
    inputs = (
        "--samples",
        world / "references.tsv",
        "--regions",
        world / "regions.bed",
        "--out",
        tmp_path / "a",
    )
    said = run("atlas", "build", *inputs, "--as-counts").err
    assert "celfie-ish" in said and "uxm" not in said and "epistate" not in said
    ours, theirs = (streamfie.read_atlas(path).counts for path in (tmp_path / "a", world / "atlas.parquet"))
    assert (ours.methylated == theirs.methylated).all() and (ours.depth == theirs.depth).all()


def test_a_failed_donor_is_reported(world, tmp_path, run):
    rows = [[name, world / path, kind] for name, path, kind in lines(world / "references.tsv")[1:]]
    rows[0][1] = "absent.gz"
    inputs = ("--samples", tmp_path / "s.tsv", "--regions", world / "regions.bed", "--out", tmp_path / "a")
    write(tmp_path / "s.tsv", rows, ["sample", "path", "Cell Type"])
    assert "absent.gz" in run("atlas", "build", *inputs, status=3).err
    write(tmp_path / "s.tsv", [rows[0], *rows[2:]], ["sample", "path", "cell_type"])
    assert "No reference of type1" in run("atlas", "build", *inputs, status=1).err


def planted(world, markers):
    """The planted marker's target, if any, under each chosen one."""
    true = lines(world / "regions.bed")
    return [
        next(
            (
                row[3]
                for row in true
                if row[0] == m["chr"] and int(row[1]) < int(m["end"]) and int(m["start"]) < int(row[2])
            ),
            None,
        )
        for m in markers
    ]


@pytest.mark.parametrize("method", ["haplotype", "tim"])
def test_planted_markers_are_found(world, tmp_path, run, method):
    run(
        "atlas",
        "markers",
        "--samples",
        world / "references.tsv",
        "--cpgs",
        world / "cpgs.bed",
        "--out",
        tmp_path,
        "--method",
        method,
    )
    markers = table(tmp_path / "markers.tsv")
    assert planted(world, markers) == [marker["target"] for marker in markers]
    assert len(markers) == 400 if method == "tim" else 115 <= len(markers) <= 125


@pytest.mark.parametrize("method", ["haplotype", "tim"])
def test_two_types_with_one_donor_each_on_a_panel(world, tmp_path, run, method):
    rows = [[name, world / path, kind] for name, path, kind in lines(world / "references.tsv")[1:5:2]]
    sheet, panel = (
        write(tmp_path / "s.tsv", rows, ["sample", "path", "cell_type"]),
        write(tmp_path / "p.bed", lines(world / "regions.bed")[:40]),
    )
    said = run(
        "atlas",
        "markers",
        "--samples",
        sheet,
        "--include",
        panel,
        "--out",
        tmp_path,
        "--method",
        method,
        "--top",
        20,
    ).err
    markers = table(tmp_path / "markers.tsv")
    assert planted(world, markers) == [marker["target"] for marker in markers] and set(
        planted(world, markers)
    ) == {"type1", "type2"}
    assert max(int(marker["site"]) for marker in markers) < int(lines(panel)[-1][2])
    assert ("Too few good markers" in said) == (method == "haplotype")


@pytest.mark.parametrize("chunk", [1 << 24, 1])
def test_blocks_and_groups_from_a_matrix(tmp_path, run, monkeypatch, chunk):
    monkeypatch.setattr("streamfie.io.tables.CHUNK_BYTES", chunk)
    monkeypatch.setattr("streamfie.io.bgzf.STREAM_BYTES", 500)
    rates = np.full((3000, 3), 18)
    rates[100:109, 0], rates[1500:1520, 1:], rates[2000:2002, 0], rates[2990:, 1] = 2, 0, 0, 0
    rows = [
        ["chr1", 30 * i, 30 * i + 1, *(v for rate in own for v in (rate, 20))] for i, own in enumerate(rates)
    ]
    run(
        "atlas",
        "markers",
        "--matrix",
        write(tmp_path / "m", rows),
        "--group",
        "both=tissue1,tissue2",
        "--out",
        tmp_path,
        "--min-gap",
        0.5,
    )
    assert [row[1:5] for row in lines(tmp_path / "markers.tsv")[1:]] == [
        ["3000", "3242", "tissue0", "0.8"],
        ["45000", "45572", "both", "0.9"],
    ]


@pytest.mark.parametrize("chunk", [1 << 24, 1 << 16])
def test_tims_are_celfies(shared, tmp_path, run, monkeypatch, chunk):
    monkeypatch.setattr("streamfie.io.tables.CHUNK_BYTES", chunk)
    monkeypatch.setattr("streamfie.io.bgzf.STREAM_BYTES", 1 << 14)
    folder = shared / "restricted/celfie"
    run("atlas", "markers", "--matrix", folder / "tim_input.txt.gz", "--method", "tim", "--out", tmp_path)
    ours = {(m["chr"], m["site"], m["target"]): float(m["score"]) for m in table(tmp_path / "markers.tsv")}
    theirs = {
        (row[0], row[1], f"tissue{row[3]}"): float(row[4]) for row in lines(folder / "sample_tims.txt")[1:]
    }
    assert ours == pytest.approx(theirs)
    counts = np.array([row[1:] for row in lines(folder / "tim_input.txt.gz")], float)
    counts[:, 2::2] = np.minimum(counts[:, 2::2], counts[:, 3::2])
    for row in lines(tmp_path / "summed.tsv")[1:]:
        inside = (counts[:, 0] >= int(row[1])) & (counts[:, 0] < int(row[2]))
        assert int(row[2]) - int(row[1]) == 501 and np.array(row[3:], float) == pytest.approx(
            np.nansum(counts[inside, 2:], axis=0)
        )


def test_editing(world, tmp_path, run):
    whole = streamfie.read_atlas(world / "atlas.parquet")
    run("atlas", "subset", world / "atlas.parquet", "--exclude", "type4", "--out", tmp_path / "three")
    run("atlas", "add", tmp_path / "three", world / "atlas.parquet", "--out", tmp_path / "four")
    run("atlas", "merge", tmp_path / "four", "--group", "ends=type1,type4", "--out", tmp_path / "merged")
    merged, kept = streamfie.read_atlas(tmp_path / "merged"), whole.classes.targets != "type4"
    assert merged.cell_types == ("ends", "type2", "type3")
    assert (merged.counts.depth[:, 0] == whole.counts.depth[:, [0, 3]].sum(axis=1)).all()
    u_fragments = (whole.classes.fractions * whole.classes.depth)[kept][:, [0, 3]].sum(axis=1)
    assert merged.classes.fractions[:, 0] * merged.classes.depth[:, 0] == pytest.approx(u_fragments)


def test_summary(world, tmp_path, run):
    atlas = streamfie.read_atlas(world / "atlas.parquet")
    twin = streamfie.add_cell_types(atlas, replace(atlas, cell_types=("type1", "$twin", "type3", "type4")))
    streamfie.write_atlas(twin, tmp_path / "a")
    shown = run("atlas", "summary", tmp_path / "a", "--figure", tmp_path / "map.svg").out
    assert (
        shown.split("differ\n")[1].split()[:3] == ["type2", "$twin", "0"]
        and "$twin" in (tmp_path / "map.svg").read_text()
    )


def test_moving_between_positions_and_indices(world, tmp_path, run):
    dictionary = ("--cpgs", world / "cpgs.bed")
    run(
        "atlas",
        "convert",
        world / "atlas.parquet",
        "--to",
        "cpg_indices",
        *dictionary,
        "--out",
        tmp_path / "indices",
    )
    run(
        "atlas",
        "convert",
        tmp_path / "indices",
        "--to",
        "positions",
        *dictionary,
        "--out",
        tmp_path / "positions",
    )
    index = {(row[0], int(row[1])): number for number, row in enumerate(lines(world / "cpgs.bed"), 1)}
    pat = write(
        tmp_path / "sample1.pat",
        [
            [row[0], index[row[0], int(row[1])], row[7], 1]
            for row in lines(world / "reads/sample1.epiread.gz")
        ],
    )
    run("ingest", pat, "--regions", tmp_path / "indices", "--store", tmp_path / "store")
    for model in ("celfie-ish", "epistate", "uxm"):
        found = []
        for store, atlas in (
            (world, world / "atlas.parquet"),
            (world, tmp_path / "positions"),
            (tmp_path, tmp_path / "indices"),
        ):
            run(
                "fit",
                "--store",
                store / "store",
                "--atlas",
                atlas,
                "--model",
                model,
                "--out",
                tmp_path / "out",
            )
            found.append(proportions(tmp_path / "out")["sample1"])
        assert found[0] == found[1] == pytest.approx(found[2], abs=1e-8)
    assert (
        "atlas convert"
        in run(
            "fit",
            "--store",
            tmp_path / "store",
            "--atlas",
            tmp_path / "positions",
            "--model",
            "nnls",
            "--out",
            tmp_path / "out",
            status=1,
        ).err
    )

    header, *rows = lines(world / "atlas.tsv")
    in_indices = write(
        tmp_path / "a.tsv",
        [[row[0], at := index[row[0], int(row[1])], at + 1, *row[3:]] for row in rows],
        header,
    )
    placed = streamfie.convert_atlas(streamfie.read_atlas(in_indices), "positions", cpgs=world / "cpgs.bed")
    assert placed.counts.loci.start.tolist() == [int(row[1]) for row in rows]


def test_a_damaged_atlas_is_refused(world, tmp_path):
    data = bytearray((world / "atlas.parquet").read_bytes())
    data[len(data) // 2] ^= 4
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(streamfie.InputError, match="damaged"):
        streamfie.read_atlas(tmp_path / "a")


@pytest.mark.parametrize(
    ("n_clusters", "gap", "n_markers"), [(5, 600, 1), (40, 600, 40), (40, 300, 40), (40, 100, 1)]
)
def test_a_dense_panel_of_cpgs_keeps_its_markers(tmp_path, n_clusters, gap, n_markers):
    sites = [5000 + cluster * (gap + 200) + 20 * cpg for cluster in range(n_clusters) for cpg in range(10)]
    rows = [("chr1", site, site + 1, 1, 10, 9, 10) for site in (*sites, 900_000, 900_700)]
    header = ["CHROM", "START", "END", "a_METH", "a_COV", "b_METH", "b_COV"]
    assert len(streamfie.read_atlas(write(tmp_path / "atlas.tsv", rows, header)).markers) == n_markers + 1
