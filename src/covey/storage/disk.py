"""Durable files, file locks, and plain words for a disk's failures."""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from covey.errors import Invalid, Unavailable
from covey.storage.mounts import mount_of

NEARLY_FULL = 1 << 20


class Displaced(Unavailable):
    """The workspace that this process has open is no longer at its path."""


class HeldFile:
    """A path that must go on naming the file that it named when it was first found."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = str(path)
        self._identity: tuple[int, int] | None = None
        self.changed: tuple[int, int] | None = None  # its time and size, when `size` last found it

    def size(self) -> int:
        """It is 0 until the file is first found."""
        try:
            found = os.stat(self._name)  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            if self._identity is None:
                return 0
            raise self._displaced("deleted or moved") from None
        except OSError as error:
            raise disk_error(self.path.parent, error) from None
        self._identity = self._identity or (found.st_dev, found.st_ino)
        if self._identity != (found.st_dev, found.st_ino):
            raise self._displaced("replaced")
        self.changed = (found.st_ctime_ns, found.st_size)
        return found.st_size

    def forget(self) -> None:
        self._identity = None

    def _displaced(self, how: str) -> Displaced:
        return Displaced(
            f"{self.path} was {how} while it was in use, so nothing more is stored. "
            "Put it back, or restart the server or program that had it open"
        )


def disk_error(folder: Path, cause: Exception) -> Unavailable:
    full = any(words in str(cause) for words in ("disk is full", "No space left", "quota exceeded"))
    with suppress(OSError):
        full = full or shutil.disk_usage(folder).free < NEARLY_FULL  # SQLite often reports only "disk I/O error"
    if full:
        return Unavailable(f"the disk that holds {folder} is full; nothing stored is lost, so free some space")
    return Unavailable(f"cannot use {folder}: {cause}")


class Unfit(Invalid):
    """The file system lacks something that a workspace uses."""


@contextmanager
def needing(what: str, folder: Path) -> Iterator[None]:
    """For making a hard link or a named pipe, which file systems refuse in various words."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL):
            raise
        raise Unfit(
            f"the file system of {folder} ({mount_of(folder).kind}) has no {what}. "
            "Keep the workspace on a local disk, such as ext4, XFS or APFS, and name it with --url or $COVEY_URL"
        ) from None


@contextmanager
def explaining_disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise disk_error(folder, error) from None


def write_durably(path: Path, parts: Iterable[bytes | bytearray | memoryview], mode: int = 0o666) -> None:
    """The file appears whole or not at all. Until then it has the same stem, and a random suffix."""
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        for parent in path.parents[1:3]:
            sync_folder(parent)
    write_whole(path, parts, path.with_suffix(f".{secrets.token_hex(4)}"), mode)
    sync_folder(path.parent)


def write_secret_once(path: Path, secret: bytes) -> None:
    """For its owner's eyes alone. Of several processes that make the file at once, the first wins."""
    write_durably(draft := path.with_name(secrets.token_hex(8)), [secret], mode=0o600)
    with suppress(FileExistsError):
        path.hardlink_to(draft)
    draft.unlink()
    sync_folder(path.parent)


def write_whole(
    path: Path, parts: Iterable[bytes | bytearray | memoryview], draft: Path | None = None, mode: int = 0o666
) -> None:
    """Fill and sync a draft, by default a hidden one beside the file, and then put it in the file's place."""
    draft = draft or path.parent / f".covey-{secrets.token_hex(8)}"
    with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
        try:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Take a file's exclusive lock, unless another holds it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(path: Path) -> bool:
    """Whether a living process holds the file's exclusive lock. Nobody holds that of a missing file."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if another thread forks meanwhile
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
