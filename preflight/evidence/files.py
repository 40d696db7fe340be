"""Writes that leave a file wholly old or wholly new."""

import contextlib
import os
import secrets
import stat
from pathlib import Path

from ..errors import UsageError


def write_atomic(path: Path, data: bytes, *, mode: int | None = None, durable: bool = True) -> None:
    """Replace `path` in one step. An existing file keeps its mode, its owner and symlinks to it.

    A `durable` write also survives a power cut, and costs a few milliseconds.
    """
    if _is_stream(path):
        path.write_bytes(data)
        return
    path = path.resolve()
    scratch = _scratch_beside(path)
    try:
        old = path.stat() if path.exists() else None
        if mode is None and old:
            mode = stat.S_IMODE(old.st_mode)
        descriptor = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666)
        with open(descriptor, "wb") as file:
            if old:
                # Only root may give a file away; `keeps_owner` tells callers who must know.
                with contextlib.suppress(PermissionError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
            if mode:
                os.fchmod(descriptor, mode)
            file.write(data)
            file.flush()
            if durable:
                os.fsync(descriptor)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    if durable:
        _sync_folder(path.parent)


def keeps_owner(path: Path) -> bool:
    """Return whether this process can replace `path` without changing its owner."""
    owner = path.stat()
    in_group = owner.st_gid in (os.getegid(), *os.getgroups())
    return os.geteuid() == 0 or (owner.st_uid == os.geteuid() and in_group)


def require_writable(path: Path) -> None:
    """Refuse, before any work is done, an output that could not be written afterwards."""
    if path.is_dir():
        raise UsageError(f"can't write {path}: it is a folder")
    if _is_stream(path):
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = _scratch_beside(path.resolve())
        try:
            scratch.write_bytes(b"\n")
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    # Renaming over /dev/null or a pipe would destroy it.
    return path.exists() and not path.is_file() and not path.is_dir()


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems can't sync a folder; the rename still holds.
        with contextlib.suppress(OSError):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
