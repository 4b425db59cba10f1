"""Look inside one fitted sample: where each read came from, and how far each marker is off."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from streamfie import models
from streamfie.api.fit import ChosenAtlas
from streamfie.core import hashing
from streamfie.core.fragments import READS, Fragments
from streamfie.core.regions import Regions
from streamfie.engine.planning import stamp_files
from streamfie.errors import InputError, unknown_name
from streamfie.io import files, tsv
from streamfie.models.base import Model
from streamfie.options import USUAL_MEMORY, FitOptions, ReadOptions
from streamfie.quality.expectations import Expectations
from streamfie.quality.marker_sums import MarkerSums
from streamfie.quality.markers import Markers
from streamfie.quality.qc.conversion import excess_failure
from streamfie.readers.cohort import Sample
from streamfie.readers.pieces import collapse
from streamfie.readers.sample import read_sample
from streamfie.readers.source import ReadNames
from streamfie.results import history
from streamfie.results.tables import Results, loaded
from streamfie.store import Store, Stored

_TYPES = {"read": pl.String, "contig": pl.String, "start": pl.Int64, "end": pl.Int64, "pattern": pl.String}


@dataclass(frozen=True)
class _Fitted:
    stored: Stored
    paths: list[str]  # where its files were last seen
    regions: Regions
    model: Model
    expected: Expectations
    shares: np.ndarray

    @staticmethod
    def load(results: files.PathLike | Results, sample: str) -> "_Fitted":
        found = loaded(results)
        name_of_results = found.folder or "this fit"
        run = found.run
        estimates = {estimate.sample: estimate for estimate in found.fitted}
        if sample not in estimates:
            raise unknown_name("fitted sample", sample, estimates)
        options = FitOptions(**run.parameters)
        if "atlas" not in run.inputs:
            raise InputError(
                f"{name_of_results}: its atlas was not a file. Save it with write_atlas, and fit again."
            )
        if options.group or options.unknowns:
            raise InputError(
                f"{name_of_results}: it had --group or --unknowns. Fit without; for unknowns, use its fitted_atlas.tsv."
            )
        store = Store.open(run.inputs["store"])
        chosen = ChosenAtlas.load(run.inputs["atlas"], run.inputs.get("thetas"), options)
        regions = store.regions()
        entries = store.entries()
        usable = {
            name: entry.stored for name, entry in entries.items() if entry.stored and name in run.samples
        }
        prints = history.fingerprints({name: entries[name] for name in usable})
        if run.format_version == 1:
            prints = {name: hashing.digest(stored.receipt.inputs) for name, stored in usable.items()}
        is_same_sample = prints.get(sample) == run.samples[sample]
        if not (
            regions
            and is_same_sample
            and chosen.inputs["atlas_fingerprint"] == run.inputs["atlas_fingerprint"]
        ):
            raise InputError(
                f"The store or the atlas has changed since {name_of_results} was made. Run the fit again."
            )
        stored = usable[sample]
        model = models.model_named(estimates[sample].model)(
            chosen.atlas, regions, stored.receipt.coordinates, options
        )
        expected = Expectations.of(chosen.atlas, model, regions, stored.receipt.coordinates)
        return _Fitted(
            stored,
            entries[sample].record.paths or stored.receipt.paths,
            regions,
            model.allowing_for(excess_failure(stored.receipt.qc)),
            expected,
            np.array(estimates[sample].proportion),
        )

    def places(self, rows: np.ndarray) -> list[list[object]]:
        regions = self.regions.take(rows)
        return [list(regions.names()), regions.start.tolist(), regions.end.tolist()]


def residuals(results: files.PathLike | Results, sample: str, frame: bool = False) -> Any:
    """Each covered marker's observed and predicted methylation: a polars `frame`, or tab-separated text in pieces."""
    text = _residuals(_Fitted.load(results, sample))
    return _as_frame(text) if frame else text


def origin(results: files.PathLike | Results, sample: str, frame: bool = False) -> Any:
    """Each read's posterior for every cell type, once for each region that it reaches; in the same two forms."""
    text = _origins(_Fitted.load(results, sample))
    return _as_frame(text) if frame else text


def _as_frame(text: Iterator[bytes]) -> pl.DataFrame:
    cells = pl.read_csv(b"".join(text), separator="\t", infer_schema=False)
    return cells.cast({name: _TYPES.get(name, pl.Float64) for name in cells.columns})


def _residuals(fitted: _Fitted) -> Iterator[bytes]:
    yield tsv.to_tsv(["contig", "start", "end", "fragments", "observed", "predicted", "residual"], ())
    for rows in fitted.stored.row_groups():
        markers = Markers.of(
            MarkerSums.of(rows, fitted.model.class_rule), fitted.expected, fitted.stored.receipt.kind == READS
        )
        predicted = markers.rates @ fitted.shares
        values = (markers.fragments, markers.observed, predicted, markers.observed - predicted)
        yield tsv.to_tsv(
            None,
            zip(
                *fitted.places(markers.regions), *(column.round(6).tolist() for column in values), strict=True
            ),
        )


def _origins(fitted: _Fitted) -> Iterator[bytes]:
    sample = fitted.stored.receipt.sample
    names = ReadNames()
    model = fitted.model
    receipt = fitted.stored.receipt
    if receipt.kind != READS:
        raise InputError(f"{sample} holds counts, and origins need reads. Ingest its epireads or alignments.")
    if not model.gives_origins:
        able = ", ".join(name for name, kind in models.MODELS.items() if kind.gives_origins)
        raise InputError(
            f"{sample} was fitted by {model.name}, which gives no origins. Fit with one of these: {able}."
        )
    source = Sample(sample, tuple(fitted.paths))
    stamps = {stamp_files(replace(source, snps=snps))[0] for snps in (None, receipt.options["snps"])}
    if receipt.inputs["files"] not in stamps:
        raise InputError(
            f"{', '.join(source.paths)}: changed or missing since the ingest. Ingest and fit again."
        )
    reading = read_sample(source, fitted.regions, ReadOptions(**receipt.options), USUAL_MEMORY // 8, names)
    yield tsv.to_tsv(["read", "contig", "start", "end", "pattern", "count", *model.cell_types], ())
    for batch in reading.batches:
        reads = batch.take(batch.counts > 0)
        reads = reads.take(np.argsort(reads.groups, kind="stable"))
        rows = Fragments.concat([reads, collapse(batch, reading.regions).known_sites()])
        used, posteriors = model.origins(rows, fitted.shares)
        text = rows.calls.tobytes().decode()
        patterns = (text[rows.offsets[row] : rows.offsets[row + 1]] for row in used)
        described = zip(
            map(names.name, rows.mates[used].tolist()),
            *fitted.places(rows.groups[used]),
            patterns,
            rows.counts[used].tolist(),
            strict=True,
        )
        left = tsv.to_tsv(None, described)
        right = tsv.exact_rows(posteriors.round(6).T.astype(np.float32))
        yield b"".join(b"%s\t%s\n" % pair for pair in zip(left.splitlines(), right.splitlines(), strict=True))
