"""Writing inputs and reading outputs, by other means than the product's."""

import contextlib
import csv
import gzip
import json
import os
import shutil
import socket
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pysam

MARKUP = "</script><img src=x onerror=alert(1)>$\\frac{"


def write(path, rows, header=None):
    lines = ["\t".join(map(str, row)) + "\n" for row in ([header] if header else []) + list(rows)]
    Path(path).write_text("".join(lines), encoding="utf-8")
    return path


def indexed(path, rows, **how):
    """Write rows as `path`.gz with a tabix index."""
    return Path(pysam.tabix_index(str(write(path, rows)), force=True, **(how or {"preset": "bed"})))


def epiread(contig, sites, pattern, name="."):
    return [contig, min(sites), max(sites), name, 1, "+", ",".join(map(str, sites)), pattern, ".", "."]


def lines(path):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt") as file:
        return [line.rstrip("\n").split("\t") for line in file]


def table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def proportions(folder, column="proportion"):
    """{sample: {cell type: value}}"""
    found = {}
    for row in table(Path(folder) / "proportions.tsv"):
        found.setdefault(row["sample"], {})[row["cell_type"]] = float(row[column])
    return found


def vector(folder, sample=None):
    found = proportions(folder)
    return np.array(list((found[sample] if sample else next(iter(found.values()))).values()))


def tables_of(folder):
    return [(Path(folder) / name).read_bytes() for name in ("proportions.tsv", "samples.tsv")]


def stored(store, sample=None):
    """{(region's start, sites, pattern): count}, read with polars as a user would."""
    rows = pl.scan_parquet(f"{store}/fragments/*.parquet").join(
        pl.scan_parquet(f"{store}/regions.parquet"), on="region"
    )
    rows = rows.filter(pl.col("count") > 0, pl.col("sample") == sample if sample else True).collect()
    found = Counter()
    for row in rows.iter_rows(named=True):
        found[row["start"], tuple(row["sites"]), row["pattern"]] += row["count"]
    return found


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def server(command, is_ready, **how):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **how) as process:
        try:
            for _ in range(300):
                with contextlib.suppress(OSError):
                    if is_ready():
                        break
                time.sleep(0.2)
            else:
                raise TimeoutError(f"{command[0]} did not start")
            yield
        finally:
            process.kill()


class Site:
    """A folder where samples arrive."""

    def __init__(self, folder, cohort):
        self.folder, self.cohort, self.config, self.out = folder, cohort, folder / "run.toml", folder / "out"
        (folder / "in").mkdir(parents=True)
        self.configure()

    def configure(self, more="", atlas=None):
        places = (
            f'watch = "in/*"\nstore = "store"\nout = "out"\natlas = "{atlas or self.cohort / "atlas.tsv"}"\n'
        )
        self.config.write_text(f'{places}regions = "{self.cohort / "regions.bed"}"\n{more}')

    def receive(self, *numbers):
        for path in (path for number in numbers for path in self.cohort.glob(f"reads/sample{number}.*")):
            os.utime(shutil.copy(path, self.folder / "in"), (0, 0))

    @property
    def changes(self):
        return json.loads((self.out / "run.json").read_text())["changes"]
