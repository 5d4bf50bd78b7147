"""Replaces a file only by a complete new one, which is written beside it as a hidden draft.

A writer locks its draft. So a draft that is not locked was left by a killed process, and the next writer removes it.
"""

import io
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":  # where an open file cannot be removed, and so needs no lock
    import fcntl


@contextmanager
def replacing(name: str) -> Iterator[io.BufferedWriter]:
    """Open a new file beside `name`, and move it there once it is whole and on disk."""
    target, replaces = Path(os.path.realpath(name)), os.path.exists(name)
    if replaces and not target.is_file():  # a pipe, a device, or the descriptor of a file that has no name
        with open(name, "wb") as stream:
            yield stream
        return
    if replaces:
        os.close(os.open(target, os.O_WRONLY))  # a rename would override write protection
    with _new_draft(target) as stream:
        if replaces:
            _copy_access(target, stream.fileno())
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
        if sys.platform == "win32":  # which renames no open file
            stream.close()
        os.replace(stream.name, target)


@contextmanager
def _new_draft(target: Path) -> Iterator[io.BufferedWriter]:
    # The whole name might leave no room for the rest, so a checksum stands for its end.
    prefix = f".{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}."
    _remove_abandoned_drafts(target.parent, prefix)
    while True:
        draft = target.with_name(f"{prefix}{os.urandom(6).hex()}.tmp")
        try:
            with open(draft, "xb") as stream:
                if sys.platform != "win32":
                    with suppress(OSError):  # where there are no locks, no draft is removed either
                        fcntl.flock(stream, fcntl.LOCK_EX)
                if draft.exists():  # or else another writer saw it before it was locked
                    yield stream
                    return
        finally:
            draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(folder: Path, prefix: str) -> None:
    with suppress(OSError):  # a folder may be writable but not readable
        for name in os.listdir(folder):
            if name.startswith(prefix) and name.endswith(".tmp"):
                with suppress(OSError):
                    _remove_unless_locked(folder / name)


def _remove_unless_locked(draft: Path) -> None:
    if sys.platform == "win32":
        draft.unlink()
    elif draft.is_file():
        with open(draft, "rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
            draft.unlink()


def _copy_access(target: Path, draft: int) -> None:
    """Give an open draft the target's permissions, access list, group and owner, as far as this user may."""
    if sys.platform == "win32":  # where a new file takes its folder's
        return
    status = target.stat()
    if sys.platform == "linux":
        with suppress(OSError):
            for attribute in os.listxattr(target):
                with suppress(OSError):
                    os.setxattr(draft, attribute, os.getxattr(target, attribute))
    os.fchmod(draft, stat.S_IMODE(status.st_mode))
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):  # only root may give a file away
        with suppress(OSError):
            os.fchown(draft, owner, group)
