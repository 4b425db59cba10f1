"""Gather the models or formats that a package's modules declare."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any


def registered(
    package: str, modules: Sequence[str], attribute: str, required: Sequence[str] = ()
) -> dict[str, Any]:
    """By name. Each module lists them in a tuple called `attribute`, and each must have the `required` attributes."""
    found: dict[str, Any] = {}
    for module in modules:
        entries = getattr(import_module(f"{package}.{module}"), attribute)
        if not isinstance(entries, tuple):
            raise TypeError(
                f"{package}.{module}.{attribute} must be a tuple. One item needs a comma after it."
            )
        for entry in entries:
            if lacking := [name for name in ("name", *required) if not hasattr(entry, name)]:
                raise TypeError(f"{package}.{module}: {entry} needs a `{lacking[0]}`.")
            if entry.name.casefold() in map(str.casefold, found):
                raise TypeError(f"{package}.{module}: the name {entry.name!r} is taken.")
            found[entry.name] = entry
    return found


def named(name: str, entries: dict[str, Any]) -> Any:
    """Whatever its letter case; None if there is none."""
    return next((entry for own, entry in entries.items() if own.casefold() == name.casefold()), None)
