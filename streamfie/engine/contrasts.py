"""Hold stored samples against healthy controls, on the workers. Each task needs one sample's markers in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from streamfie.core.fragments import READS
from streamfie.engine.cluster import Failure, Workers
from streamfie.errors import InputError
from streamfie.io.progress import track
from streamfie.quality.baseline.background import Background, Observed, Totals
from streamfie.quality.baseline.contrast import Contrast, columns_of
from streamfie.quality.checks import subsample
from streamfie.quality.evidence import converted_markers
from streamfie.quality.expectations import Expectations
from streamfie.quality.marker_sums import MarkerSums
from streamfie.store import Stored

# So many controls for each worker are read before their sums are added, in order, and dropped.
CONTROLS_IN_HAND = 8


def _observed(sample: Stored, expected: Expectations) -> Observed:
    sums = MarkerSums.concat([MarkerSums.of(rows, expected.class_rule) for rows in sample.row_groups()])
    markers = converted_markers(sample.receipt, sums, expected, lambda: subsample(sample))
    places = np.searchsorted(sums.regions, markers.regions)
    calls = sums.calls[places]
    observed = Observed(*np.zeros((2, len(expected.used))))
    observed.rates[markers.regions] = markers.observed
    # A fragment's calls go together, so fragments of unequal length count as fewer.
    is_reads = sample.receipt.kind == READS
    observed.observations[markers.regions] = calls**2 / sums.calls_squared[places] if is_reads else calls
    return observed


def _of_controls(
    function: Callable[..., Any], controls: Sequence[Stored], workers: Workers, *shared: Any
) -> Iterator[Any]:
    """In their order, so that the workers cannot change a sum."""
    step = CONTROLS_IN_HAND * workers.count
    for first in range(0, len(controls), step):
        batch = controls[first : first + step]
        found = {sample.receipt.sample: own for sample, own in workers.each(function, batch, *shared)}
        for name in (sample.receipt.sample for sample in batch):
            if isinstance(found[name], Failure):
                raise InputError(f"The control {name} could not be read: {found[name].message}")
            yield found[name]


def _columns(expected: Expectations) -> np.ndarray:
    return columns_of(expected.rates, expected.used & ~np.isnan(expected.rates[:, 0]))


def learn(
    controls: Sequence[Stored], expected: Expectations, workers: Workers
) -> tuple[Background, list[Contrast]]:
    """The controls' background, and each one's contrast with the background of the others."""
    each = map(
        Totals.of, track(_of_controls(_observed, controls, workers, expected), len(controls), "Learning")
    )
    totals = sum(each, next(each))
    contrasts = _of_controls(_without_itself, controls, workers, expected, _columns(expected), totals)
    return Background.of(totals), list(track(contrasts, len(controls), "Leaving each out"))


def _without_itself(control: Stored, expected: Expectations, columns: np.ndarray, totals: Totals) -> Contrast:
    observed = _observed(control, expected)
    return Contrast.of(observed, Background.of(totals - Totals.of(observed)), columns)


def contrast_each(
    samples: Sequence[Stored], expected: Expectations, background: Background, workers: Workers
) -> Iterator[tuple[Stored, Contrast | Failure]]:
    return workers.each(_contrast, samples, expected, _columns(expected), background)


def _contrast(
    sample: Stored, expected: Expectations, columns: np.ndarray, background: Background
) -> Contrast:
    return Contrast.of(_observed(sample, expected), background, columns)
