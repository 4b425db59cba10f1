"""`streamfie run`: only what changed, and whole results whatever goes wrong."""

import itertools
import json
import os
import shutil
import subprocess
import sys

import pytest
from crash import killed_at
from helpers import indexed, lines, proportions, table, tables_of, write

pytestmark = pytest.mark.usefixtures("without_figures")

STREAMFIE = [sys.executable, "-m", "streamfie"]


def test_only_what_changed_is_done(site, cohort, run, undisturbed):
    site.receive(1, 2)
    assert (
        run("run", site.config, "--dry-run").out.count("yes: new") == 4
        and not (site.folder / "store").exists()
    )
    run("run", site.config)
    site.receive(3)
    assert [row.split()[1:] for row in run("run", site.config, "--dry-run").out.splitlines()[1:3]] == [
        ["no", "no"]
    ] * 2
    run("run", site.config)
    assert (site.changes["added"], site.changes["fitted"], site.changes["moved"]) == (
        ["sample3"],
        {"sample3": "new"},
        {},
    )
    assert tables_of(site.out) == undisturbed(1, 2, 3)

    indexed(site.folder / "in/sample2.epiread", lines(cohort / "reads/sample4.epiread.gz"))
    (site.folder / "in/sample1.epiread.gz").unlink()
    run("run", site.config)
    assert (site.changes["removed"], list(site.changes["moved"])) == (["sample1"], ["sample2"])
    assert site.changes["fitted"] == {"sample2": "its data changed"}

    site.configure("[fit]\natlas-prior = 7")
    assert run("run", site.config, "--dry-run").out.count("options changed") == 2
    site.configure(atlas=write(site.folder / "atlas.tsv", lines(cohort / "atlas.tsv")[:-9]))
    run("run", site.config)
    assert set(site.changes["fitted"].values()) == {"atlas changed"}


@pytest.mark.parametrize("module", ["engine.planning", "api.fit"])
def test_a_release_that_changes_results_redoes_them(site, run, monkeypatch, module):
    site.receive(1)
    run("run", site.config)
    monkeypatch.setattr(f"streamfie.{module}.REVISION", -1)
    assert "release changed" in run("run", site.config, "--dry-run").out


def test_a_joint_fit_is_redone_only_when_its_cohort_changes(site, run):
    site.configure('[fit]\nmodel = "sum-celfie"\njoint = true')
    site.receive(1, 2)
    run("run", site.config)
    first = (site.out / "fitted_atlas.tsv").read_bytes()
    run("run", site.config)
    assert not site.changes["fitted"] and (site.out / "fitted_atlas.tsv").read_bytes() == first
    site.receive(3)
    run("run", site.config)
    assert len(site.changes["fitted"]) == 3 and len(site.changes["moved"]) == 2


def test_a_file_being_copied_waits(site, cohort, run):
    site.receive(1)
    half = site.folder / "in/sample2.epiread.gz"
    half.write_bytes((cohort / "reads" / half.name).read_bytes()[:50_000])
    write(site.folder / "in/plain.epiread", lines(cohort / "reads" / half.name)[:900])
    run("run", site.config)
    assert site.changes["waiting"] == ["plain", "sample2"] and list(proportions(site.out)) == ["sample1"]
    os.utime(half, (0, 0))
    run("run", site.config, status=3)
    assert site.changes["failed"] == ["sample2"]


def test_archived_files_keep_their_numbers(site, run):
    site.receive(1, 2)
    sheet = write(
        site.folder / "sheet.tsv", [(f"s{n}", f"in/sample{n}.epiread.gz") for n in (1, 2)], ["sample", "path"]
    )
    site.config.write_text(site.config.read_text().replace('watch = "in/*"', f'samples = "{sheet}"'))
    run("run", site.config)
    before = proportions(site.out)
    (site.folder / "in/sample1.epiread.gz").unlink()
    run("run", site.config)
    assert (
        proportions(site.out) == before
        and "last good ingest" in table(site.out / "samples.tsv")[0]["message"]
    )


def test_the_last_good_results_survive_a_failed_run(site, cohort, run):
    site.receive(1)
    run("run", site.config)
    before, (header, *rows) = tables_of(site.out), lines(cohort / "atlas.tsv")
    site.configure(
        atlas=write(
            site.folder / "a.tsv", [[r[0], int(r[1]) + 1, int(r[2]) + 1, *r[3:]] for r in rows], header
        )
    )
    assert "keeps its last results" in run("run", site.config, status=1).err
    assert tables_of(site.out) == before


def test_edited_results_are_not_reused(site, run):
    site.receive(1)
    run("run", site.config)
    before = tables_of(site.out)
    (site.out / "proportions.tsv").write_bytes(before[0].replace(b"\t0.", b"\t0.1"))
    assert "proportions.tsv would be replaced" in run("run", site.config, status=1).err
    (site.out / "proportions.tsv").rename(site.out / "edited.tsv")
    run("run", site.config)
    assert tables_of(site.out) == before


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ('[fit]\nmodle = "uxm"', "'fit.model'"),
        ('model = "uxm"', "fit.model"),
        ('[compute]\nworkers = "two"', "a whole number"),
        ("[compute\n", "line 6"),
    ],
)
def test_config_mistakes(site, run, more, words):
    site.configure(more)
    assert words in run("run", site.config, status=2).err


@pytest.mark.slow
def test_killed_at_every_step(site, run, undisturbed, tmp_path):
    site.receive(1)
    run("run", site.config)
    old, new = tables_of(site.out), undisturbed(1, 2)
    site.receive(2)
    start, seen = shutil.copytree(site.folder, tmp_path / "start", symlinks=True), []
    for step in itertools.chain(range(1, 5), itertools.count(5, 7)):
        shutil.rmtree(site.folder)
        shutil.copytree(start, site.folder, symlinks=True)
        if killed_at(step, "run", site.config) == 0:
            break
        seen.append([old, new].index(tables_of(site.out)))
        assert len(json.loads((site.out / "run.json").read_text())["samples"]) == 1 + seen[-1]
        run("run", site.config)
        assert tables_of(site.out) == new and not any(path.is_symlink() for path in site.out.iterdir())
    assert len(seen) >= 8 and seen == sorted(seen) and set(seen) == {0, 1}


def test_a_killed_joint_fit_resumes(site, run, undisturbed):
    joint = '[fit]\nmodel = "sum-celfie"\nunknowns = 1\nmax_rounds = 60\ntolerance = 0\nrestarts = 2'
    site.configure(joint)
    site.receive(1, 2, 3)
    assert killed_at(12, "run", site.config) == -9
    assert "Resuming the joint fit at round 35" in run("run", site.config).err
    assert (
        tables_of(site.out) == undisturbed(1, 2, 3, more=joint)
        and not (site.out / ".checkpoint.npz").exists()
    )


@pytest.mark.slow
def test_racing_runs(site, undisturbed):
    site.receive(1, 2, 3, 4)
    racers = [subprocess.Popen([*STREAMFIE, "run", site.config, "--quiet"]) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert tables_of(site.out) == undisturbed(1, 2, 3, 4)


@pytest.mark.parametrize("folder", ["store", "out"])
def test_a_full_disk(site, run, undisturbed, need, folder):
    disk = site.folder / folder
    disk.mkdir()
    need(
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True
        ).returncode
        == 0,
        "mounting needs root",
    )
    try:
        site.receive(1)
        run("run", site.config)
        before = proportions(site.out)
        site.receive(2, 3)
        (disk / ".ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 4096))
        assert "No space left" in run("run", site.config, status=1).err
        assert proportions(site.out) == before
        (disk / ".ballast").unlink()
        run("run", site.config)
        assert tables_of(site.out) == undisturbed(1, 2, 3)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_looking_after_a_store(site, run):
    site.receive(1, 2)
    run("run", site.config)
    store = site.folder / "store"
    assert [row.split("\t")[:3] for row in run("store", "list", store).out.splitlines()[1:]] == [
        [f"sample{n}", "ok", "old_epiread_A"] for n in (1, 2)
    ]
    run("store", "verify", store)
    (data,) = store.glob("fragments/sample2*")
    content = bytearray(data.read_bytes())
    content[len(content) // 2] ^= 1
    data.write_bytes(content)
    assert "sample2" in run("store", "verify", store, status=1).err
    for name in (f".{data.name}.x.partial", ".other.partial"):
        (data.parent / name).write_bytes(content)
    assert "Deleted 0" in run("store", "clean", store).err
    assert "'sample2'" in run("store", "remove", store, "sample_2", status=2).err
    run("store", "remove", store, "sample2")
    assert "Deleted 1" in run("store", "clean", store, "--older-than", 0).err
    assert not any(b"sample2" in path.read_bytes() or "sample2" in path.name for path in store.rglob("*.*"))


def test_a_pattern_may_match_indexes(cohort, run, tmp_path):
    matched = sorted(cohort.glob("reads/sample1.*"))
    run("ingest", *matched, "--regions", cohort / "regions.bed", "--store", tmp_path / "store")
    assert len(matched) == 2 and len(list(tmp_path.glob("store/samples/*"))) == 1
