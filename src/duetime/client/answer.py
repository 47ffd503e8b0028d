"""What `infer` returns."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from duetime.tensors import Tensor, Tensors

_STAGE = re.compile(r"([^\s,;]+)[^,]*?;\s*dur=([0-9]+(?:\.[0-9]*)?)")
_MAX_TIMING = 1024  # characters of one stage


class Answer(Mapping[str, Tensor]):
    """A model's outputs by name. The arrays are the caller's own, and writable."""

    __slots__ = ("_headers", "_outputs", "_version")

    def __init__(self, outputs: Tensors, version: str | None, headers: dict[bytes, bytes]) -> None:
        self._outputs, self._version, self._headers = outputs, version, headers

    @property
    def version(self) -> str | None:
        """The version of the model that answered, if the server says."""
        return self._version

    @property
    def degraded(self) -> bool:
        """Whether a fallback answered in the model's place."""
        return self._header(b"duetime-quality") == "degraded"

    @property
    def served_by(self) -> str | None:
        """The name of the node that answered, if the server says."""
        return unquote(self._header(b"duetime-served-by")) or None

    @property
    def place(self) -> str | None:
        """Where the node had it answered, if it says: local, peer, central, fallback or default."""
        return self._header(b"duetime-place") or None

    @property
    def reason(self) -> str | None:
        """A word for why the node chose that place, if it says."""
        return self._header(b"duetime-reason") or None

    @property
    def timing_ms(self) -> dict[str, float]:
        """The server's time in each stage, such as `queue` and `run`."""
        entries = self._header(b"server-timing").split(",")
        stages = (_STAGE.match(entry.strip()[:_MAX_TIMING]) for entry in entries)
        return {stage[1]: float(stage[2]) for stage in stages if stage}

    def __getitem__(self, name: str) -> Tensor:
        try:
            return self._outputs[name]
        except KeyError:
            raise KeyError(f"no output {name!r}; the answer holds {list(self._outputs)}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __repr__(self) -> str:
        return f"Answer({self._outputs!r}, version={self.version!r}, degraded={self.degraded})"

    def _header(self, name: bytes) -> str:
        return self._headers.get(name, b"").decode(errors="replace").strip()
