"""Replace a set of files in a folder so that a reader sees all the old ones or all the new ones."""

import contextlib
import io
import os
import shutil
import uuid
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from streamfie.io import files, owners

STAGE = ".streamfie"
BUNDLE = "pending.zip"
# A file's bytes, or the path of a scratch file that holds them.
Contents = Mapping[str, bytes | str]


@contextlib.contextmanager
def publishing(folder: str) -> Iterator[None]:
    """Hold the folder's lock. Whatever a killed run, or this one, leaves half done is finished."""
    with owners.locked(folder):
        _settle(folder)
        try:
            yield
        finally:
            _settle(folder)


def replace_together(folder: str, contents: Contents, outdated: Collection[str] = ()) -> None:
    """Within `publishing`: write `contents` and remove `outdated`, by name, in one step."""
    if not files.is_remote(folder) and _has_links(Path(folder, STAGE)):
        _turn_links(Path(folder), contents, outdated)
    else:
        _commit_bundle(folder, contents, outdated)


def read_together(folder: str, names: Sequence[str]) -> dict[str, bytes]:
    """Those of these files that exist, all from one publication."""
    found = read_present(folder, names)
    while True:
        owners.wait_until_unlocked(folder)
        before = found
        found = read_present(folder, names)
        if found == before:
            return found


def read_present(folder: str, names: Sequence[str]) -> dict[str, bytes]:
    pending, outdated = _read_bundle(folder)
    found = {name: pending[name] for name in names if name in pending}
    for name in set(names) - {*pending, *outdated}:
        with contextlib.suppress(files.MissingFileError):
            if files.exists(files.join(folder, name)):
                found[name] = files.read_bytes(files.join(folder, name))
    return found


def unsettled(folder: str) -> set[str]:
    """The names that a killed run was replacing."""
    pending, outdated = _read_bundle(folder)
    links = (name for name in files.list_folder(folder) if _is_passing_link(files.join(folder, name)))
    return {*pending, *outdated, *links}


def _is_passing_link(path: str) -> bool:
    return os.path.islink(path) and os.readlink(path).startswith(f"{STAGE}/current/")


def _has_links(stage: Path) -> bool:
    """Object-store mounts and some network shares have none."""
    files.touch(str(stage / "probe"))
    try:
        _link(stage / "current", "old", stage)
        os.link(stage / "probe", stage / "linked")
    except OSError:
        return False
    return True


def _turn_links(root: Path, contents: Contents, outdated: Collection[str]) -> None:
    """For a moment every name is a link through one pointer, which is then turned."""
    stage = root / STAGE
    (stage / "old").mkdir()
    (stage / "new").mkdir()
    for name, content in contents.items():
        if isinstance(content, str):
            shutil.move(content, stage / "new" / name)
        else:
            files.write_bytes(str(stage / "new" / name), content)
    for name in (*contents, *outdated):
        if (root / name).exists():
            os.link(root / name, stage / "old" / name)
        _link(root / name, f"{STAGE}/current/{name}", stage)
    _link(stage / "current", "new", stage)


def _link(path: Path, target: str, stage: Path) -> None:
    fresh = stage / uuid.uuid4().hex
    fresh.symlink_to(target)
    os.replace(fresh, path)


def _commit_bundle(folder: str, contents: Contents, outdated: Collection[str]) -> None:
    """Without links, only one file can be replaced at once. So the set is committed as one, and then copied out."""
    with (
        files.replacing(files.join(folder, STAGE, BUNDLE)) as partial,
        zipfile.ZipFile(partial, "w") as archive,
    ):
        for name, content in contents.items():
            archive.writestr(
                f"new/{name}", files.read_bytes(content) if isinstance(content, str) else content
            )
        for name in outdated:
            archive.writestr(f"outdated/{name}", b"")


def _read_bundle(folder: str) -> tuple[dict[str, bytes], list[str]]:
    path = files.join(folder, STAGE, BUNDLE)
    with contextlib.suppress(files.MissingFileError):
        if files.exists(path):
            with zipfile.ZipFile(io.BytesIO(files.read_bytes(path))) as archive:
                members = [member.partition("/") for member in archive.namelist()]
                contents = {name: archive.read(f"new/{name}") for part, _, name in members if part == "new"}
                return contents, [name for part, _, name in members if part == "outdated"]
    return {}, []


def _settle(folder: str) -> None:
    """Leave only plain files, which are safe to move or copy."""
    contents, outdated = _read_bundle(folder)
    for name in outdated:
        files.remove(files.join(folder, name))
    for name, content in contents.items():
        files.write_bytes(files.join(folder, name), content)
    stage = Path(folder, STAGE)
    for name in files.list_folder(folder):
        path = files.join(folder, name)
        if _is_passing_link(path) and os.path.exists(path):
            copy = stage / uuid.uuid4().hex
            os.link(stage / "current" / name, copy)
            os.replace(copy, path)
        elif _is_passing_link(path):
            os.unlink(path)
    files.remove_folder(files.join(folder, STAGE))
