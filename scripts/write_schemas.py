"""Regenerate schemas/ from the declarations in the source. A test fails when the two differ."""

import dataclasses
import json
import types
import typing
from pathlib import Path

from streamfie.atlas.formats import parquet
from streamfie.options import Config
from streamfie.results import baseline
from streamfie.results.folder import ReportRecord
from streamfie.results.tables import RunRecord
from streamfie.store import schema

FOLDER = Path(__file__).parent.parent / "schemas"
SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
LIMITS = {"help": "description", "least": "minimum", "most": "maximum", "choices": "enum"}


def json_schema(kind):
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        return {
            "type": "object",
            "description": " ".join(kind.__doc__.split()),
            "properties": {
                f.name: json_schema(f.type) | {LIMITS[k]: v for k, v in f.metadata.items() if k in LIMITS}
                for f in fields
            },
            "required": [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING],
            "additionalProperties": False,
        }
    if origin is types.UnionType:
        own = json_schema(arguments[0])
        return own | {"type": [own["type"], "null"]} if "type" in own else own
    if origin in (list, tuple):
        return {"type": "array", "items": json_schema(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": json_schema(arguments[1])}
    return {"type": SCALARS[kind]} if kind in SCALARS else {}


def documents():
    records = {
        "manifest": schema.Manifest,
        "receipt": schema.Receipt,
        "sample": schema.Record,
        "run": RunRecord,
        "report": ReportRecord,
        "config": Config,
        "baseline": baseline.BaselineRecord,
    }
    tables = {
        "fragments": schema.FRAGMENTS,
        "regions": schema.REGIONS,
        "atlas": parquet.SCHEMA,
        "baseline": baseline.SCHEMA,
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    texts = {
        f"{name}.schema.json": json.dumps(dialect | json_schema(kind), indent=1)
        for name, kind in records.items()
    }
    texts |= {
        f"{name}.arrow.txt": "\n".join(f"{f.name}: {f.type}" for f in table) for name, table in tables.items()
    }
    return {name: text + "\n" for name, text in texts.items()}


if __name__ == "__main__":
    for name, text in documents().items():
        (FOLDER / name).write_text(text)
