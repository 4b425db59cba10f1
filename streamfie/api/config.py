"""Read the TOML file of `streamfie run` into `Config`, refusing what is misspelt or mistyped."""

import dataclasses
import tomllib
import types
import typing
from typing import Any

from streamfie.errors import UsageError, unknown_name
from streamfie.io import files
from streamfie.io.region_tables import parse_typed
from streamfie.options import Config

PATHS = ("PATH", "FILE", "DIR")
_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    tuple: "a list of texts",
}


def read_config(path: files.PathLike) -> Config:
    path = files.absolute(path)
    try:
        config: Config = _build(
            Config, tomllib.loads(files.read_bytes(path).decode("utf-8-sig")), files.split(path)[0], ""
        )
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from error
    if not config.samples and not config.watch:
        raise UsageError(
            f"{path}: say where the samples are, with `samples` (a sheet) or `watch` (a pattern)."
        )
    return config


def _keys(kind: Any, prefix: str = "") -> dict[str, str]:
    """Every key, by its last part."""
    found: dict[str, str] = {}
    for declared in dataclasses.fields(kind):
        inner = _bare(declared.type)
        found |= _keys(inner, f"{prefix}{declared.name}.") if dataclasses.is_dataclass(inner) else {}
    return found | {declared.name: prefix + declared.name for declared in dataclasses.fields(kind)}


def _bare(kind: Any) -> Any:
    return typing.get_args(kind)[0] if isinstance(kind, types.UnionType) else typing.get_origin(kind) or kind


def _build(kind: Any, table: dict[str, Any], folder: str, prefix: str) -> Any:
    declared = {field.name: field for field in dataclasses.fields(kind)}
    given = {key.replace("-", "_"): value for key, value in table.items()}
    for key in given.keys() - declared.keys():
        if place := _keys(Config).get(key):
            raise UsageError(f"{prefix}{key} belongs elsewhere: write it as {place}.")
        raise unknown_name("key", prefix + key, (prefix + name for name in declared))
    values = {}
    for name, field in declared.items():
        if name not in given and field.default is field.default_factory is dataclasses.MISSING:
            raise UsageError(f"the key {prefix}{name} is missing. {field.metadata['help']}")
        if name in given:
            values[name] = _value(_bare(field.type), given[name], folder, prefix + name)
        value = values.get(name, field.default)
        if field.metadata.get("metavar") in PATHS and value and not parse_typed(value):
            values[name] = files.absolute(value, folder)
    return kind(**values)


def _value(kind: Any, value: Any, folder: str, key: str) -> Any:
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _build(kind, value, folder, key + ".")
    if kind is tuple and isinstance(value, list | str) and all(isinstance(item, str) for item in value):
        return value
    if type(value) is kind or (type(value) is int and kind in (float, str)):
        return kind(value)
    raise UsageError(f"{key} must be {_KINDS.get(kind, 'a table')}, not {value!r}.")
