"""Tells when a file has changed, and whether its writer has finished. Every call may block."""

import contextlib
import fcntl
import os
import signal
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from duetime.config.table_settings import TableSettings
from duetime.datafiles.batch import BadFile, Busy

SETTLE_S = 0.5

_NO_LEASES = ("nfs", "cifs", "smb")  # these refuse a lease for reasons of their own


class Mark(NamedTuple):
    inode: int
    size: int
    modified_ns: int
    changed_ns: int = 0

    @classmethod
    def of(cls, status: os.stat_result) -> "Mark":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


def marks(source: TableSettings) -> list[Mark]:
    """They differ once the content may. Raises OSError or BadFile."""
    status = source.path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise BadFile("it is not a file; check path")
    found = [Mark.of(status)._replace(changed_ns=status.st_ctime_ns)]  # a copy may keep the modification time
    if source.table is not None:
        with contextlib.suppress(FileNotFoundError):
            # In WAL mode a commit changes only this file. A mere reader may leave an empty one.
            if (log := Path(f"{source.path.resolve()}-wal").stat()).st_size:
                found.append(Mark.of(log))
    return found


@contextlib.contextmanager
def at_rest(source: TableSettings) -> Iterator[BinaryIO]:
    """The file, opened. Raises Busy if it is written meanwhile, whatever else went wrong with it."""
    age_s = time.time() - max(mark.modified_ns for mark in marks(source)) / 1e9
    with source.path.open("rb") as file:
        before = Mark.of(os.fstat(file.fileno()))

        def check() -> None:
            if source.table is None and (Mark.of(os.fstat(file.fileno())) != before or _has_writer(file)):
                raise Busy("it is still being written; write another file, and rename it to this one")

        time.sleep(min(max(SETTLE_S - age_s, 0), SETTLE_S))  # for SQLite, until a commit has become visible
        check()
        try:
            yield file
        finally:
            check()


def _has_writer(file: BinaryIO) -> bool:
    """Linux refuses a read lease on a file that is open for writing. It tells only the owner, or root."""
    if sys.platform == "linux":
        signal.signal(signal.SIGIO, signal.SIG_IGN)  # which a writer would bring while the lease is held
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except BlockingIOError:
            return not _file_system(os.fstat(file.fileno()).st_dev).startswith(_NO_LEASES)
        except OSError:
            pass
    return False


def _file_system(device: int) -> str:
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
            return line.partition(" - ")[2]
    return ""
