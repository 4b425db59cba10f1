"""Replace a set of files in a folder so that a reader sees all the old ones or all the new ones."""

import contextlib
import fcntl
import io
import os
import shutil
import uuid
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from streamfie import files

STAGE = ".streamfie"


def publish(folder: str, contents: Mapping[str, bytes], outdated: Collection[str] = ()) -> None:
    """Write `contents` and remove `outdated`, by name, in one step. Other files are left alone.

    For a moment every name is a link through one pointer, which is then turned. At rest the names
    are plain files, safe to move or copy. A kill at any point leaves one whole set readable.
    """
    if files.is_remote(folder):
        _publish_objects(folder, contents, outdated)
        return
    root, stage = Path(folder), Path(folder, STAGE)
    stage.mkdir(parents=True, exist_ok=True)
    with open(stage / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # released by the kernel when a run dies
        _settle(root, stage)
        try:
            for name, data in contents.items():
                files.write_bytes(str(stage / "new" / name), data)
            names = [*contents, *(name for name in outdated if name not in contents)]
            if _has_links(stage):
                _turn(root, stage, names)
            else:
                for name in names:
                    _adopt(stage / "new" / name, root / name)
        finally:
            _settle(root, stage)


def read_published(folder: str, names: Sequence[str]) -> dict[str, bytes]:
    """Those of these files that exist, all from one publication, which ended with the last name."""
    if files.is_s3(folder) and files.exists(bundle := _bundle_path(folder, names[-1])):
        return {name: data for name, data in _unpacked(files.read_bytes(bundle)).items() if name in names}
    with contextlib.ExitStack() as stack:
        if os.access(lock := Path(folder, STAGE, "lock"), os.R_OK):
            fcntl.flock(stack.enter_context(open(lock)), fcntl.LOCK_SH)
        paths = {name: files.join(folder, name) for name in names}
        return {name: files.read_bytes(path) for name, path in paths.items() if files.exists(path)}


def _bundle_path(folder: str, last_name: str) -> str:
    return files.join(folder, STAGE, last_name + ".zip")


def _unpacked(bundle: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _publish_objects(folder: str, contents: Mapping[str, bytes], outdated: Collection[str]) -> None:
    """S3 can replace only one object at once. So the set is committed as one archive, then copied out."""
    packed, path = io.BytesIO(), _bundle_path(folder, list(contents)[-1])
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    files.write_bytes(path, packed.getvalue())
    copied = b""
    while (latest := files.read_bytes(path)) != copied:  # another run may have committed meanwhile
        copied, contents = latest, _unpacked(latest)
        for name in set(outdated) - set(contents):
            files.remove(files.join(folder, name))
        for name, data in contents.items():
            files.write_bytes(files.join(folder, name), data)


def _has_links(stage: Path) -> bool:
    """Object-store mounts and some network shares have none; there, files are replaced one by one."""
    try:
        _link(stage / "current", "old")
        (stage / "old").mkdir()
        os.link(stage / "lock", stage / "probe")
    except OSError:
        return False
    return True


def _turn(root: Path, stage: Path, names: list[str]) -> None:
    for name in names:
        if (root / name).exists():
            os.link(root / name, stage / "old" / name)
        _link(root / name, f"{STAGE}/current/{name}", stage)
    _link(stage / "current", "new")


def _link(path: Path, target: str, scratch: Path | None = None) -> None:
    fresh = (scratch or path.parent) / uuid.uuid4().hex
    fresh.symlink_to(target)
    os.replace(fresh, path)


def _adopt(source: Path, path: Path) -> None:
    if source.exists():
        os.replace(source, path)
    else:
        path.unlink(missing_ok=True)


def _settle(root: Path, stage: Path) -> None:
    """Turn links back into the files that they show, and clear the stage."""
    for path in root.iterdir():
        if path.is_symlink() and os.readlink(path).startswith(f"{STAGE}/current/"):
            source, copy = stage / "current" / path.name, stage / uuid.uuid4().hex
            if source.exists():
                os.link(source, copy)
            _adopt(copy, path)
    for path in stage.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != "lock":
            path.unlink()
