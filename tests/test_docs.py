"""The manual's commands run, and its links and options exist."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from helpers import lines, proportions, table, write

import streamfie
from streamfie.api.config import read_config
from streamfie.cli import cli
from streamfie.models import MODELS
from streamfie.readers import FORMATS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell(script, folder):
    subprocess.run(
        ["bash", "-euc", f'PATH="{Path(sys.executable).parent}:$PATH"\n{script}'], cwd=folder, check=True
    )


def test_the_tutorial(tmp_path, monkeypatch):
    shell("".join(blocks("docs/tutorial.md", "sh")), tmp_path)
    assert "Differences by arm" in (tmp_path / "results/report.html").read_text()
    monkeypatch.chdir(tmp_path)
    for code in blocks("docs/results.md", "python") + blocks("docs/python.md", "python"):
        exec(code, {})


def test_the_first_real_run(shared, tmp_path):
    """On copies of the files that it names."""
    for folder in ("supplemental", "tutorial/data"):
        shutil.copytree(shared / "restricted/uxm", tmp_path / folder)
    address, *commands = blocks("README.md", "sh")[1].splitlines()
    assert address.removeprefix("uxm=") in (ROOT / "docs/atlases.md").read_text()
    shell("\n".join(["uxm=.", *commands]), tmp_path)
    assert proportions(tmp_path / "results")["Liver_STL011"]["Liver-Hep"] == pytest.approx(2 / 3, abs=0.03)


@pytest.mark.slow
def test_from_controls_to_a_patients_answer(tmp_path, monkeypatch):
    shell("".join(blocks("docs/controls.md", "sh")), tmp_path)
    (found,) = (
        row
        for row in table(tmp_path / "results/excess.tsv")
        if row["sample"] == "patient" and row["elevated"] == "true"
    )
    assert found["cell_type"] == "type6" and float(found["excess_low"]) < 0.05 < float(found["excess_high"])
    assert "Above the healthy controls" in (tmp_path / "results/report.html").read_text()
    monkeypatch.chdir(tmp_path)
    exec(*blocks("docs/controls.md", "python"), {})


@pytest.mark.slow
def test_validating_an_atlas(tmp_path):
    shell("".join(blocks("docs/validation.md", "sh")), tmp_path)
    assert [float(row["detection_limit"]) < 0.1 for row in table(tmp_path / "validation/cell_types.tsv")] == [
        True
    ] * 5


@pytest.mark.slow
def test_the_snakemake_example(cohort, tmp_path, need_program):
    need_program("snakemake")
    shell(
        f"snakemake -s {ROOT}/docs/examples/Snakefile -c2 --config samples={cohort}/samples.tsv atlas={cohort}/atlas.tsv",
        tmp_path,
    )
    assert len(proportions(tmp_path / "results")) == 4 and (tmp_path / "results/report.html").exists()


def test_from_reference_bams_to_a_fit(tmp_path, need_program, monkeypatch):
    need_program("samtools")
    need_program("tabix")
    write_formats = runpy.run_path(ROOT / "scripts/inputs.py")["write_formats"]
    options = streamfie.SimulationOptions(cell_types=2, markers=60, cpg_gap=20, spacing=800, genome_wide=True)
    for name, shares in {"liver": [1, 0], "neuron": [0, 1], "plasma": [0.8, 0.2]}.items():
        monkeypatch.setattr("streamfie.simulation.world.World.proportions", lambda *_, shares=shares: shares)
        shutil.copy(write_formats(tmp_path / name, options) / "sample.bam", tmp_path / f"{name}.bam")
    shutil.copy(tmp_path / "liver/ref.fa", tmp_path / "genome.fa")
    write(
        tmp_path / "references.tsv",
        [(name, f"{name}.bam", name) for name in ("liver", "neuron")],
        ["sample", "path", "cell_type"],
    )
    shell("".join(blocks("docs/atlases.md", "sh")), tmp_path)
    assert proportions(tmp_path / "results")["plasma"]["liver"] == pytest.approx(0.8, abs=0.04)


def test_the_configs(tmp_path):
    (tmp_path / "a.toml").write_text("".join(blocks("docs/operations.md", "toml")))
    assert read_config(tmp_path / "a.toml").compute.slurm.jobs == 50


def test_the_architecture_pages_extensions_work(cohort, tmp_path, run, monkeypatch):
    model, form, flag = modules = [{}, {}, {}]
    for code, module in zip(blocks("docs/architecture.md", "python"), modules, strict=True):
        exec(code, module)
    monkeypatch.setitem(MODELS, "blurred", *model["MODELS"])
    monkeypatch.setitem(FORMATS, "single_calls", *form["FORMATS"])
    monkeypatch.setattr("streamfie.quality.flags.JUDGES", [flag["flags"]])
    calls = [
        (row[0], site, int(letter == "C"), "call")
        for row in lines(cohort / "reads/sample1.epiread.gz")
        for site, letter in zip(row[6].split(","), row[7], strict=True)
        if letter != "."
    ]
    path = write(tmp_path / "one.calls", [*calls, ("elsewhere", 5, 1, "call")])
    store = ("--store", tmp_path / "store")
    run("ingest", path, *store, "--regions", cohort / "regions.bed", "--format", "single_calls")
    fitted = run(
        "fit", *store, "--atlas", cohort / "atlas.tsv", "--model", "blurred", "--out", tmp_path / "out"
    )
    truth = {row["cell_type"]: float(row["proportion"]) for row in table(cohort / "truth.tsv")[:5]}
    assert proportions(tmp_path / "out") == {"one": pytest.approx(truth, abs=0.04)}
    assert "low methylation" in fitted.err


def options_of(command):
    if isinstance(command, click.Group):
        return {name for inner in command.commands.values() for name in options_of(inner)}
    return {name for parameter in command.params for name in parameter.opts}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE
            )
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
    if page.name not in ("migrating.md", "performance.md"):  # these name other programs' options
        assert set(re.findall(r"`(--[a-z-]+)", text)) <= options_of(cli) | {"--help"}


def test_every_format_and_model_is_in_the_manual():
    for page, names in (("inputs.md", FORMATS), ("models.md", MODELS)):
        assert not [name for name in names if f"`{name}`" not in (ROOT / "docs" / page).read_text()]
