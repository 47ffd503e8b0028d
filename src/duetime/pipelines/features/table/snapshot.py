"""A table as it was at one moment. It is one block of memory, with no Python object for any row."""

import asyncio
import mmap

import numpy as np

from duetime.pipelines.features.table.index import Index
from duetime.pipelines.features.table.order import Contents
from duetime.tensors import Tensor, object_tensor

FREED_AT_ONCE = 2**20
FREE_EVERY_S = 0.002


class Snapshot:
    def __init__(self, contents: Contents, memory: mmap.mmap) -> None:
        self.contents, self.memory = contents, memory
        arrays = self._arrays = {
            name: np.ndarray(shape, dtype, memory, offset)
            for name, (offset, dtype, shape) in contents.arrays.items()
        }
        self.index, self.flaws = Index(arrays), arrays["flaws"]
        self.numbers, self.times_s = arrays.get("numbers"), arrays.get("times_s")

    def field(self, name: str, rows: Tensor) -> Tensor:
        """A copy, which outlives the snapshot."""
        values = self._arrays[f"field {name}"].take(rows, 0)
        if (text := self.contents.arrays.get(f"text {name}")) is None:
            return values
        starts, ends = (values.reshape(-1, 2).T + text.offset).tolist()
        return object_tensor(list(map(self.memory.__getitem__, map(slice, starts, ends))), values.shape[:-1])


async def free(memory: mmap.mmap) -> None:
    """A little at a time. In one call it would stall the loop, even from a thread, by the kernel's lock."""
    for start in range(0, len(memory), FREED_AT_ONCE):
        memory.madvise(mmap.MADV_DONTNEED, start, FREED_AT_ONCE)
        await asyncio.sleep(FREE_EVERY_S)
