"""Choose and combine an atlas's cell types."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfie.atlas import Atlas, States
from streamfie.atlas.parts.base import Pooling
from streamfie.errors import InputError, UsageError, unknown_name


def named(lists: Sequence[str], known: Sequence[str]) -> list[str]:
    """The cell types in comma-separated lists. A name that itself holds a comma may stand alone."""
    names = [name.strip() for text in lists for name in ([text] if text in known else text.split(","))]
    for name in names:
        if name not in known:
            raise unknown_name("cell type", name, known)
    return names


def groups_of(definitions: Sequence[str], cell_types: Sequence[str]) -> dict[str, list[int]]:
    """The columns behind each name, after NAME=A,B has joined some. A group stands where its first member did."""
    group_of: dict[str, str] = {}
    for definition in definitions:
        group, equals, members = (part.strip() for part in definition.partition("="))
        if not (group and equals and members):
            raise UsageError(f"Write a group as NAME=A,B, not as {definition!r}.")
        for member in named([members], cell_types):
            if group_of.setdefault(member, group) != group:
                raise UsageError(
                    f"{member} is in two groups, {group_of[member]} and {group}. Keep it in one."
                )
    groups: dict[str, list[int]] = {}
    for column, name in enumerate(cell_types):
        if name not in group_of and name in group_of.values():
            raise UsageError(
                f"The group {name} has the name of a cell type that is not in it. Rename the group."
            )
        groups.setdefault(group_of.get(name, name), []).append(column)
    return groups


def membership(definitions: Sequence[str], cell_types: Sequence[str]) -> np.ndarray:
    """The same as a matrix of (names, cell types), with 1 for each member."""
    members = groups_of(definitions, cell_types).values()
    return np.array([np.isin(np.arange(len(cell_types)), columns) for columns in members], float)


def subset_atlas(atlas: Atlas, cell_types: Sequence[str] = (), exclude: Sequence[str] = ()) -> Atlas:
    """Only these cell types (default: all), less the excluded. UXM markers go with the type they target."""
    wanted = named(cell_types, atlas.cell_types) or atlas.cell_types
    kept = set(wanted) - set(named(exclude, atlas.cell_types))
    if not kept:
        raise UsageError("No cell type is left. Exclude fewer.")
    if len(kept) == len(atlas.cell_types):
        return atlas
    return _pooled(atlas, {name: [column] for column, name in enumerate(atlas.cell_types) if name in kept})


def merge_cell_types(atlas: Atlas, groups: Sequence[str]) -> Atlas:
    """Pool cell types, given as NAME=A,B. Counts add up, and fractions are averaged."""
    return _pooled(atlas, groups_of(groups, atlas.cell_types))


def _pooled(atlas: Atlas, members: dict[str, list[int]]) -> Atlas:
    pooling = Pooling(atlas.cell_types, members)
    made_of = {name: [atlas.cell_types[column] for column in columns] for name, columns in members.items()}
    return replace(
        atlas.with_each_part(lambda part: part.pooled(pooling)),
        cell_types=tuple(members),
        provenance=atlas.provenance | {"edits": [*atlas.provenance.get("edits", ()), made_of]},
    )


def add_cell_types(atlas: Atlas, other: Atlas) -> Atlas:
    """The atlas with the cell types that only `other` has, at the atlas's own markers and CpGs."""
    columns = [column for column, name in enumerate(other.cell_types) if name not in atlas.cell_types]
    if not columns or atlas.coordinates != other.coordinates:
        raise InputError(
            "The second atlas has no new cell type, or has other coordinates. Rename or convert it."
        )
    if atlas.classes and other.states and not (atlas.counts or atlas.states):
        atlas = replace(atlas, states=States.blank(atlas.markers, len(atlas.cell_types)))
    extended = atlas.with_each_part(lambda part: part.extended(other.find(type(part)), columns))
    if not extended.methylation:
        raise InputError("The two atlases have neither counts nor U fractions in common. Build them alike.")
    if not extended.counts:  # the leaks are those of the models of counts
        extended = replace(extended, donors=None)
    return replace(
        extended,
        cell_types=(*atlas.cell_types, *(other.cell_types[column] for column in columns)),
        provenance={"parts": [atlas.provenance, other.provenance]},
    )
