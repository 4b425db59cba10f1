"""Saves a joint fit now and then, so that a killed one resumes and ends exactly as it would have."""

import io
import time
import zipfile
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from streamfie.engine.problems import LearningProblem
from streamfie.io import files
from streamfie.io.progress import log
from streamfie.models.base import Statistics
from streamfie.models.learning import Rates
from streamfie.models.solver import Ascent

CHECKPOINT = ".checkpoint.npz"
SECONDS_BETWEEN_SAVES = 60.0
ROUNDS_BETWEEN_GATHERS = 25
_STATE = ("proportions", "rounds", "gain", "streak", "last_target")


@dataclass
class Checkpoint:
    path: str | None
    key: str  # of everything that the fit depends on
    saved_at: float = field(default_factory=time.monotonic)

    def offer(self, ascent: Ascent) -> None:
        if ascent.rounds % ROUNDS_BETWEEN_GATHERS:
            return
        assert isinstance(ascent.problem, LearningProblem)
        rates = ascent.problem.rates()
        # Dask rebuilds a lost result from its history; sending the rates anew keeps that history short.
        ascent.problem.restore(rates)
        if self.path and time.monotonic() - self.saved_at >= SECONDS_BETWEEN_SAVES:
            state = {name: getattr(ascent, name) for name in _STATE} | vars(ascent.statistics)
            state |= {
                f"block{number}": np.stack([own.present, own.before]) for number, own in enumerate(rates)
            }
            with files.replacing(self.path) as partial, open(partial, "wb") as file:
                np.savez(
                    file,
                    key=self.key,
                    blocks=len(rates),
                    **{name: v for name, v in state.items() if v is not None},
                )
            self.saved_at = time.monotonic()

    def resume(self, ascent: Ascent) -> bool:
        if not self.path or not files.exists(self.path):
            return False
        try:
            with np.load(io.BytesIO(files.read_bytes(self.path))) as archive:
                saved: dict[str, Any] = {
                    name: value if value.ndim else value.item() for name, value in archive.items()
                }
        except (ValueError, zipfile.BadZipFile):
            return False
        if saved["key"] != self.key or saved["proportions"].shape != ascent.proportions.shape:
            return False
        assert isinstance(ascent.problem, LearningProblem)
        ascent.problem.restore([Rates(*saved[f"block{number}"]) for number in range(saved["blocks"])])
        sums: dict[str, Any] = {declared.name: saved.get(declared.name) for declared in fields(Statistics)}
        vars(ascent).update({name: saved.get(name) for name in _STATE}, statistics=Statistics(**sums))
        log.info("Resuming the joint fit at round %d", ascent.rounds)
        return True
