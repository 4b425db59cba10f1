"""Choose and combine an atlas's cell types."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfie.atlas import Atlas, Counts, Donors
from streamfie.errors import InputError, UsageError, unknown_name
from streamfie.io.progress import log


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


def subset_atlas(atlas: Atlas, cell_types: Sequence[str] = (), exclude: Sequence[str] = ()) -> Atlas:
    """Only these cell types (default: all), less the excluded. UXM markers go with the type they target."""
    kept = set(named(cell_types, atlas.cell_types) or atlas.cell_types) - set(
        named(exclude, atlas.cell_types)
    )
    if not kept:
        raise UsageError("No cell type is left. Exclude fewer.")
    if len(kept) == len(atlas.cell_types):
        return atlas
    result = _combined(
        atlas, {name: [column] for column, name in enumerate(atlas.cell_types) if name in kept}
    )
    if classes := result.classes:
        rows = ~np.isin(classes.targets, list(set(atlas.cell_types) - kept))
        result = replace(result, classes=classes.take(rows))
    return result


def merge_cell_types(atlas: Atlas, groups: Sequence[str]) -> Atlas:
    """Pool cell types, given as NAME=A,B. Counts add up, and fractions are averaged."""
    columns = groups_of(groups, atlas.cell_types)
    result = _combined(atlas, columns)
    if classes := result.classes:
        renamed = {atlas.cell_types[column]: name for name, members in columns.items() for column in members}
        targets = np.array([renamed.get(target, target) for target in classes.targets.tolist()])
        result = replace(result, classes=replace(classes, targets=targets))
    return result


def _combined(atlas: Atlas, groups: dict[str, list[int]]) -> Atlas:
    def total(values: np.ndarray) -> np.ndarray:
        return np.stack([values[:, columns].sum(axis=1) for columns in groups.values()], axis=1)

    def mean(values: np.ndarray, depth: np.ndarray | None) -> np.ndarray:
        if all(len(columns) == 1 for columns in groups.values()):
            return total(values)
        weights = ~np.isnan(values) * (1.0 if depth is None else depth)
        return total(np.nan_to_num(values) * weights) / np.where(total(weights) > 0, total(weights), np.nan)

    counts, states, classes = atlas.counts, atlas.epistates, atlas.classes
    if counts:
        counts = replace(counts, methylated=total(counts.methylated), depth=total(counts.depth))
    if states:
        states = replace(states, lambdas=mean(states.lambdas, None))
    if classes:
        depth = None if classes.depth is None else total(classes.depth)
        classes = replace(classes, fractions=mean(classes.fractions, classes.depth), depth=depth)
    made_of = {name: [atlas.cell_types[column] for column in columns] for name, columns in groups.items()}
    provenance = atlas.provenance | {"edits": [*atlas.provenance.get("edits", ()), made_of]}
    result = Atlas(tuple(groups), atlas.markers, counts, states, classes, atlas.coordinates, provenance)
    if atlas.states:
        result = replace(result, states=replace(atlas.states, fragments=total(atlas.states.fragments)))
    if atlas.donors:
        # A group's donor is of one of its members, and what leaks to any member of another group counts.
        sizes = np.array([len(columns) for columns in groups.values()])
        leaks = (total(total(own).T).T / sizes[:, None] for own in vars(atlas.donors).values())
        result = replace(result, donors=Donors(*leaks))
    return result


def add_cell_types(atlas: Atlas, other: Atlas) -> Atlas:
    """The atlas with the cell types that only `other` has, at the atlas's own markers and CpGs."""
    columns = [column for column, name in enumerate(other.cell_types) if name not in atlas.cell_types]
    if not columns or atlas.coordinates != other.coordinates:
        raise InputError(
            "The second atlas has no new cell type, or has other coordinates. Rename or convert it."
        )

    def joined(ours: np.ndarray, theirs: np.ndarray, rows: np.ndarray, absent: float) -> np.ndarray:
        if (rows < 0).all():
            raise InputError(
                "The two atlases have no marker or CpG in common. Build the second over the first's regions."
            )
        return np.column_stack([ours, np.where(rows[:, None] < 0, absent, theirs[rows][:, columns])])

    counts = classes = None
    if (ours := atlas.counts) and (theirs := other.counts):
        rows = ours.loci.rows_in(theirs.loci)
        counts = Counts(
            ours.loci,
            joined(ours.methylated, theirs.methylated, rows, 0),
            joined(ours.depth, theirs.depth, rows, 0),
        )
    if (own := atlas.classes) and (new := other.classes) and own.min_cpgs == new.min_cpgs:
        rows = own.markers.rows_in(new.markers)
        rows[own.is_m_class != new.is_m_class[rows]] = -1
        depth = None if own.depth is None or new.depth is None else joined(own.depth, new.depth, rows, 0)
        classes = replace(own, fractions=joined(own.fractions, new.fractions, rows, np.nan), depth=depth)
    if not counts and not classes:
        raise InputError("The two atlases have neither counts nor U fractions in common. Build them alike.")
    if atlas.epistates:
        log.warning(
            "Epistates are left out, since each atlas has states of its own. Build from all references to keep them."
        )
    names = (*atlas.cell_types, *(other.cell_types[column] for column in columns))
    provenance = {"parts": [atlas.provenance, other.provenance]}
    result = Atlas(names, atlas.markers, counts, None, classes, atlas.coordinates, provenance)
    if counts and atlas.states:
        fragments = np.pad(atlas.states.fragments, ((0, 0), (0, len(columns)), (0, 0)))
        if other.states:
            rows = atlas.states.markers.rows_in(other.states.markers)
            fragments[rows >= 0, -len(columns) :] = other.states.fragments[rows[rows >= 0]][:, columns]
        result = replace(result, states=replace(atlas.states, fragments=fragments))
    if counts and atlas.donors:
        leaks = (
            np.pad(own, (0, len(columns)), constant_values=np.nan) for own in vars(atlas.donors).values()
        )
        result = replace(result, donors=Donors(*leaks))
    return result
