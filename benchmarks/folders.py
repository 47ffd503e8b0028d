"""The folders that a server is given: a repository in Triton's layout, and a cache. All are temporary."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.models import Workload

BOOKKEEPING_BYTES = 2**16  # a larger file in the cache is a graph or its weights


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="duetime-benchmark-") as folder:
        yield Path(folder)


def version_file(repository: Path, workload: Workload, version: int) -> Path:
    """Makes the version's folder, and returns where its model goes."""
    folder = repository / workload.name / str(version)
    folder.mkdir(parents=True)
    return folder / f"model{workload.model_path.suffix}"


def link_model(repository: Path, workload: Workload) -> Path:
    """Adds it as version 1, and returns the repository. A copy would have the disk busy during the timing."""
    version_file(repository, workload, 1).symlink_to(workload.model_path)
    return repository


@dataclass(frozen=True)
class Cache:
    folder: Path

    def empty(self) -> None:
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def graphs(self) -> dict[Path, int]:
        """Each stored file, with the time at which it was written."""
        files = {path: path.stat() for path in self.folder.rglob("*") if path.is_file()}
        return {path: stat.st_mtime_ns for path, stat in files.items() if stat.st_size > BOOKKEEPING_BYTES}

    @contextlib.contextmanager
    def expecting_hits(self) -> Iterator[None]:
        before = self.graphs()
        yield
        if self.graphs() != before:
            raise BenchmarkError("a load that should have found its graph in the cache stored it again")
