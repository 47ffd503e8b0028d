"""Folders of files kept under a key, shared without locks by all of one user's workers and nodes.

- An entry is written aside and renamed into place, so it is there whole or not at all. The first writer wins.
- It is never changed, only unlinked, so a process that has mapped its files is not harmed by an eviction.
- It lists its files' digests, and one that does not match them is thrown away.
"""

import contextlib
import errno
import json
import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from duetime.runtimes.digests import Digests, digest_of_file
from duetime.runtimes.scratch import Scratch, sweep

log = logging.getLogger(__name__)

FORMAT = "v1"
MAX_SIZE = 10 * 2**30
MANIFEST = "manifest.json"

_warned: set[Path] = set()


class DiskCache:
    """Any method but `discard` and `warn` may raise OSError, which must never fail a load."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._folder = self._root / FORMAT
        self._entries = self._folder / "entries"
        self._digests = Digests(self._folder / "digests")

    def prepare(self) -> None:
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        status = self._folder.stat()
        if status.st_uid != os.geteuid():  # whoever can write here chooses the model's answers
            raise PermissionError(f"{self._folder} belongs to another user")
        if status.st_mode & 0o077:
            self._folder.chmod(0o700)
        self._entries.mkdir(0o700, exist_ok=True)
        sweep(self._folder)

    def digest(self, path: Path) -> str:
        return self._digests.of(path)

    def find(self, key: str) -> Path | None:
        entry = self._entries / key
        if not entry.exists():
            return None
        with contextlib.suppress(OSError, ValueError):
            if json.loads((entry / MANIFEST).read_bytes()) == _manifest(key, entry, self.digest):
                with contextlib.suppress(OSError):  # a read-only cache is still good to read
                    os.utime(entry)
                return entry
        if entry.exists():
            self.warn(f"entry {key[:12]} is damaged, and is made again", remedy="check the disk")
            self.discard(key)
        return None

    def store(self, key: str, fill: Callable[[Path], None], size: int, *, replace: bool = False) -> None:
        """Have `fill` write about `size` bytes into an empty folder, and keep that."""
        if size > MAX_SIZE:
            raise OSError(f"a model is larger than its limit, {MAX_SIZE / 2**30:g} GiB")
        if size > shutil.disk_usage(self._folder).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with Scratch(self._folder) as scratch:
            (draft := scratch / "entry").mkdir(0o700)
            fill(draft)
            (draft / MANIFEST).write_text(json.dumps(_manifest(key, draft, digest_of_file)))
            if replace:
                self.discard(key)
            try:
                draft.rename(self._entries / key)
            except OSError as error:
                if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                    raise
        self._evict()

    def discard(self, key: str) -> None:
        try:
            with Scratch(self._folder) as scratch:
                (self._entries / key).rename(scratch / "entry")
        except FileNotFoundError:
            pass
        except OSError:  # a full disk has no room for even an empty folder
            shutil.rmtree(self._entries / key, ignore_errors=True)

    def warn(self, problem: object, remedy: str = 'set cache to a folder of your own, or to "none"') -> None:
        level = logging.DEBUG if self._root in _warned else logging.WARNING
        _warned.add(self._root)
        log.log(level, "the cache in %s: %s; this only slows loading; %s", self._root, problem, remedy)

    def _evict(self) -> None:
        entries = []
        for entry in self._entries.iterdir():
            with contextlib.suppress(OSError):  # another worker may be evicting too
                size = sum(file.stat().st_size for file in entry.iterdir())
                entries.append((entry.stat().st_mtime_ns, size, entry.name))
        total = 0
        for _, size, key in sorted(entries, reverse=True):
            total += size
            if total > MAX_SIZE:
                self.discard(key)


def _manifest(key: str, folder: Path, digest: Callable[[Path], str]) -> dict[str, object]:
    files = {file.name: digest(file) for file in folder.iterdir() if file.name != MANIFEST}
    return {"key": key, "files": files}
