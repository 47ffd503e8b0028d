"""What a node can be told, with the defaults. `keys.py` maps the file's keys onto these fields."""

import socket
from dataclasses import dataclass, field
from typing import Literal

SECOND_NS = 10**9

Device = Literal["auto", "cpu", "gpu"]


@dataclass(frozen=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8000
    name: str = field(default_factory=socket.gethostname)
    threads: int | None = None
    max_body: int = 64 * 2**20
    max_connections: int = 8192
    idle_timeout_ns: int = 75 * SECOND_NS
    drain_timeout_ns: int = 25 * SECOND_NS


@dataclass(frozen=True)
class ModelSettings:
    budget_ns: int = 0
    priority: int = 5
    max_batch: int = 64
    max_queue: int = 4096
    window_ns: int = 0
    independent_rows: bool | None = None
    pad_to_multiple: int = 1
    pad_values: dict[str, float] = field(default_factory=dict)
    device: Device = "auto"
    threads: int | None = None
    run_timeout_ns: int = 60 * SECOND_NS


@dataclass(frozen=True)
class Source:
    """A model file, a repository folder or an hf:// address, and how to serve what it holds."""

    location: str
    settings: ModelSettings
    name: str | None = None


@dataclass(frozen=True)
class NodeSettings:
    server: ServerSettings
    sources: list[Source]
