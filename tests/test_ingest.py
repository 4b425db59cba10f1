import gzip
import os
import random
import shutil

import oracles
import pytest
from helpers import epiread, indexed, lines, stored, table, write

import streamfie
from streamfie.io import bgzf
from streamfie.store import Store


def random_case(seed):
    """Short, long, empty-width and window-edge rows, under overlapping regions with bare windows between."""
    draw = random.Random(seed)
    rows, regions = [], []
    for contig in ("chr2", "chr10", "chr1"):
        centres = [
            16384 * draw.randrange(1, 60) + draw.choice([0, 0, 1, -1, draw.randrange(16384)])
            for _ in range(12)
        ]
        own = [epiread(contig, [centre], "C") for centre in centres]
        for _ in range(draw.choice([0, 40, 4000])):
            first = max(draw.choice(centres[:8]) + draw.randint(-300, 300), 0)
            reach = draw.choice([100] * 20 + [60_000])
            sites = sorted({first, *(first + draw.randrange(reach) for _ in range(draw.randrange(6)))})
            own.append(
                epiread(contig, sites, "".join(draw.choices("CTct-N.", k=len(sites))), f"{draw.random()}")
            )
        rows += sorted(own, key=lambda row: row[1])
        regions += [(contig, c - draw.choice([0, 1, 50]), c + draw.choice([1, 2, 200])) for c in centres * 2]
    return rows, regions


@pytest.mark.parametrize("seed", range(12))
def test_reader_equals_a_whole_file_scan(tmp_path, run, both_ways, seed):
    rows, regions = random_case(seed)
    reads = indexed(tmp_path / "a.epiread", rows, preset="bed", csi=seed % 2 == 1)
    run("ingest", reads, "--regions", write(tmp_path / "r.bed", regions), "--store", tmp_path / "store")
    assert stored(tmp_path / "store") == oracles.clipped(oracles.epiread_fragments(rows), regions)


def test_real_sample_equals_a_whole_file_scan(shared, tmp_path, run, both_ways):
    reads, regions = shared / "loyfer_odd/mixture.epiread.gz", shared / "loyfer_odd/regions.bed"
    run("ingest", reads, "--regions", regions, "--store", tmp_path)
    found = stored(tmp_path, "mixture")
    assert found.total() == 41_131
    assert found == oracles.clipped(oracles.epiread_fragments(lines(reads)), lines(regions))


def test_every_record_is_accounted_for(loyfer):
    receipt = Store.open(loyfer[1]).entries()["mixture"].stored.receipt
    assert receipt.kept + sum(receipt.dropped.values()) == 50_715


def test_spilling_and_row_order_leave_the_store_as_it_is(cohort, tmp_path, monkeypatch):
    rows = lines(cohort / "reads/sample1.epiread.gz")
    random.Random(0).shuffle(rows)
    monkeypatch.setattr("streamfie.readers.sample.COPIES_OF_A_BATCH", 50_000)
    monkeypatch.setattr("streamfie.readers.scan.BATCH_RECORDS", 500)
    streamfie.ingest(
        write(tmp_path / "sample1.epiread", rows), regions=cohort / "regions.bed", store=tmp_path / "store"
    )
    ours, theirs = (
        Store.open(f / "store").entries()["sample1"].stored.between(0, 10**6) for f in (tmp_path, cohort)
    )
    assert all((a == b).all() for a, b in zip(ours.arrays, theirs.arrays, strict=True))


@pytest.mark.parametrize("reference", ["--cpgs", "--fasta"])
def test_rows_that_give_only_their_first_site(tmp_path, run, both_ways, reference):
    sites = list(range(10, 60_000, 50))
    bases = "".join("CG" if at % 50 == 10 else "AT" for at in range(0, 60_000, 2))
    (tmp_path / "ref.fa").write_text(f">chr1\n{bases.lower()}\n")
    cpgs = indexed(tmp_path / "cpgs.bed", [("chr1", site, site + 1) for site in sites])
    rows = [epiread("chr1", sites[:1100], "CT.T" * 275), epiread("chr1", sites[1000:1003], "TNC")]
    reads = indexed(tmp_path / "a.epiread", [[*row[:6], row[1], *row[7:]] for row in rows])
    regions = [("chr1", 50_000, 50_200), ("chr1", 54_900, 55_100)]
    arguments = (
        "ingest",
        reads,
        "--regions",
        write(tmp_path / "r.bed", regions),
        "--store",
        tmp_path / "store",
    )
    assert "--cpgs" in run(*arguments, status=1).err
    run(*arguments, reference, cpgs if reference == "--cpgs" else tmp_path / "ref.fa")
    assert stored(tmp_path / "store") == oracles.clipped(oracles.epiread_fragments(rows), regions)
    assert not (tmp_path / "ref.fa.fai").exists()


def block_starts(data):
    at = 0
    while at < len(data):
        yield at
        at += int.from_bytes(data[at + 16 : at + 18], "little") + 1


def cut_inside(path, data):
    path.write_bytes(data[: len(data) // 2])


def cut_at_block(path, data):
    path.write_bytes(data[: list(block_starts(data))[2]])


def cut_and_closed(path, data):
    path.write_bytes(data[: list(block_starts(data))[2]] + bgzf.EOF_BLOCK)


def flipped(path, data):
    at = len(data) // 2
    path.write_bytes(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :])


def rewritten(change):
    def damage(path, data):
        with open(path, "wb") as file:
            bgzf.write(file, [b"".join(change(gzip.decompress(data).splitlines(keepends=True)))])

    return damage


def malformed(column, value):
    def damage(path, _):
        rows = lines(path)
        rows[3000][column] = value
        indexed(path.with_suffix(""), rows)

    return damage


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (cut_inside, "truncated"),
        (cut_at_block, "truncated"),
        (cut_and_closed, "truncated"),
        (flipped, "corrupt"),
        (rewritten(lambda rows: rows + rows[-1:] * 50), "stale"),
        (rewritten(lambda rows: rows[:500] + rows), "stale"),
        (rewritten(lambda rows: rows[300:]), "stale"),
        (malformed(7, "C" * 40), "differ in length"),
        (malformed(7, "?"), "not a call"),
        (malformed(6, "12x"), "not whole numbers"),
        (lambda path, _: path.write_bytes(b""), "empty"),
        (lambda path, _: path.with_suffix(".gz.tbi").write_bytes(b"TBI\1\7"), "index is damaged"),
    ],
)
def test_a_bad_sample_fails_alone(cohort, tmp_path, run, both_ways, damage, cause):
    shutil.copytree(cohort / "reads", tmp_path / "reads")
    good, bad = tmp_path / "reads/sample1.epiread.gz", tmp_path / "reads/sample2.epiread.gz"
    damage(bad, bad.read_bytes())
    run("ingest", good, bad, "--regions", cohort / "regions.bed", "--store", tmp_path / "store", status=3)
    run(
        "fit",
        "--store",
        tmp_path / "store",
        "--atlas",
        cohort / "atlas.tsv",
        "--out",
        tmp_path / "out",
        status=3,
    )
    first, second = table(tmp_path / "out/samples.tsv")
    assert (first["status"], second["status"]) == ("ok", "failed")
    assert cause in second["message"] and bad.name in second["message"]
    assert stored(tmp_path / "store") == stored(cohort / "store", "sample1")


def test_only_what_changed_is_read_again(cohort, tmp_path):
    shutil.copytree(cohort / "reads", tmp_path / "reads")
    paths = sorted((tmp_path / "reads").glob("*.gz"))

    def ingest(regions=cohort / "regions.bed", paths=paths):
        return streamfie.ingest(paths, regions=regions, store=tmp_path / "store")

    assert len(ingest().read) == 4
    assert ingest().read == []
    times = os.stat(paths[1])
    indexed(paths[1].with_suffix(""), lines(paths[0]))
    os.utime(paths[1], ns=(times.st_atime_ns, times.st_mtime_ns))
    assert ingest().read == ["sample2"]
    assert stored(tmp_path / "store", "sample2") == stored(cohort / "store", "sample1")
    fewer = write(tmp_path / "fewer.bed", lines(cohort / "regions.bed")[:50])
    with pytest.raises(streamfie.InputError, match="other regions"):
        ingest(fewer, paths[:1])
    assert len(ingest(fewer).read) == 4


def test_a_failed_read_keeps_what_was_stored(cohort, tmp_path, run):
    reads = write(tmp_path / "sample1.epiread", lines(cohort / "reads/sample1.epiread.gz"))
    arguments = ("ingest", reads, "--regions", cohort / "regions.bed", "--store", tmp_path / "store")
    run(*arguments)
    reads.write_text(reads.read_text() + "chr1\tx\n")
    assert f"line {len(lines(reads))}" in run(*arguments, status=1).err
    assert stored(tmp_path / "store") == stored(cohort / "store", "sample1")


def test_a_folder_of_other_files_is_not_made_a_store(cohort, run):
    arguments = ("--samples", cohort / "samples.tsv", "--regions", cohort / "regions.bed")
    assert "not a streamfie store" in run("ingest", *arguments, "--store", cohort / "reads", status=1).err
