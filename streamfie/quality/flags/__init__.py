"""Flags: what to beware of in a fitted sample, in plain words."""

from importlib import import_module

from streamfie.quality.evidence import Evidence

# Each is a module of this package, whose `flags(evidence)` returns a list of texts. They are shown in this order.
MODULES = (
    "misfit",
    "depth",
    "coverage",
)
JUDGES = [import_module(f"{__name__}.{module}").flags for module in MODULES]


def flags_of(evidence: Evidence) -> list[str]:
    flags = []
    for judge in JUDGES:
        found = judge(evidence)
        assert isinstance(found, list), f"{judge.__module__}.flags must return a list"
        flags += found
    return flags
