"""The one rule on overwriting: replace only what streamfie wrote and nobody has changed, and never an input.

What a command wrote is known by content, from fingerprints that were published along with the files.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from streamfie.core import hashing
from streamfie.errors import InputError, some
from streamfie.io import files, owners
from streamfie.io.publish import Contents, publishing, read_present, replace_together, unsettled


def fingerprint(content: bytes | str) -> str:
    """Of a file's bytes, or of the file at a path."""
    if isinstance(content, bytes):
        return hashing.digest(content)
    with files.open_input(content) as file:
        state = hashlib.sha256(b"%d:" % file.size())  # as `hashing.digest`, without holding the file
        while piece := file.read(1 << 22):
            state.update(piece)
    return state.hexdigest()[:24]


@dataclass(frozen=True)
class Outputs:
    """The files that one kind of command writes into a folder. Subclasses say how its own are known."""

    folder: str
    inputs: Collection[files.PathLike | None]

    def fingerprints(self) -> Mapping[str, str]:
        """Of the files as they were written, by name."""
        raise NotImplementedError

    def replaceable(self, names: Iterable[str]) -> list[str]:
        """Those of these names that are there, and may be replaced or removed."""
        written = self.fingerprints()
        paths = {name: files.join(self.folder, name) for name in names if name in written}
        return [
            name
            for name, path in paths.items()
            if files.is_file(path) and not self._is_input(path) and fingerprint(path) == written[name]
        ]

    def require_free(self, names: Collection[str]) -> None:
        """Call this before any work."""
        if self._taken(names):
            owners.wait_until_unlocked(self.folder)  # another run may have been publishing
            self.refuse_taken(names)

    def refuse_taken(self, names: Collection[str]) -> None:
        taken = self._taken(names)
        for path in (files.join(self.folder, name) for name in taken):
            if self._is_input(path):
                raise InputError(
                    f"{path} is an input of this command, and would be replaced. Choose another --out."
                )
        if taken:
            raise InputError(
                f"{self.folder}: {some(taken, 10)} would be replaced, but this command did not write it, or it has "
                "been changed since. Move it away, or choose another --out."
            )

    def _taken(self, names: Collection[str]) -> list[str]:
        present = sorted(set(files.list_folder(self.folder)).intersection(names) - unsettled(self.folder))
        own = self.replaceable(present) if present else []
        return [name for name in present if name not in own]

    def _is_input(self, path: str) -> bool:
        return any(files.is_same(path, files.absolute(given)) for given in self.inputs if given)


@dataclass(frozen=True)
class _VouchingFile(Outputs):
    name: str
    is_as_written: Callable[[str], object]

    def fingerprints(self) -> Mapping[str, str]:
        path = files.join(self.folder, self.name)
        try:
            return {self.name: fingerprint(path)} if self.is_as_written(path) else {}
        except InputError:
            return {}


def require_free_file(
    path: files.PathLike, inputs: Collection[files.PathLike | None], is_as_written: Callable[[str], object]
) -> None:
    """For a file that holds its own fingerprint. `is_as_written` may raise InputError for any other."""
    folder, name = files.split(files.absolute(path))
    _VouchingFile(folder, inputs, name, is_as_written).require_free([name])


@dataclass(frozen=True)
class ListedOutputs(Outputs):
    """Files whose fingerprints are kept in a hidden list beside them."""

    kind: str

    @property
    def _list_name(self) -> str:
        return f".streamfie-{self.kind}.json"

    def fingerprints(self) -> Mapping[str, str]:
        try:
            return dict(json.loads(read_present(self.folder, [self._list_name])[self._list_name]))
        except (KeyError, TypeError, ValueError):
            return {}

    def publish(self, contents: Contents, keep_others: bool = False) -> None:
        """Unless they are kept, this kind's other files go, since they belonged with the replaced ones."""
        with publishing(self.folder):
            self.refuse_taken(contents)
            others = {name: own for name, own in self.fingerprints().items() if name not in contents}
            written = {name: fingerprint(content) for name, content in contents.items()}
            listing = files.json_bytes((others if keep_others else {}) | written)
            outdated = [] if keep_others else self.replaceable(others)
            replace_together(self.folder, {**contents, self._list_name: listing}, outdated)
