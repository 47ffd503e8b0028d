"""What a camera can be told, with the defaults. `cameras.py` reads these from the file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True)
class VideoSource:
    kind: Literal["stream", "device", "file"]
    location: str = field(repr=False)
    """A stream's may hold its password."""
    title: str
    """All that is shown of it."""
    ca: Path | None = None
    transport: Literal["tcp", "udp"] = "tcp"
    timestamps: bool = True
    delay_ns: int = 0
    size: tuple[int, int] | None = None
    rate: float | None = None
    format: str | None = None
    loop: bool = False


@dataclass(frozen=True)
class MqttSettings:
    host: str
    port: int
    tls: bool
    title: str
    topic: str
    qos: int = 1
    retain: bool = False
    keepalive_s: int = 5
    client_id: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca: Path | None = None
    client_cert: Path | None = None
    client_key: Path | None = None


@dataclass(frozen=True)
class WebhookSettings:
    title: str
    """The URL up to its path."""
    target: str = field(repr=False)
    """Its path and query, which are often its secret."""
    timeout_ns: int = 2 * 10**9
    token: str | None = field(default=None, repr=False)
    ca: Path | None = None


@dataclass(frozen=True)
class CameraSettings:
    name: str
    source: VideoSource
    pipeline: str
    input: str
    """The pipeline's input that takes the frame."""
    fail_safe: dict[str, Any]
    constants: dict[str, Any] = field(default_factory=dict)
    max_silence_ns: int = 10**9
    mqtt: MqttSettings | None = None
    webhook: WebhookSettings | None = None
    secrets: tuple[str, ...] = ()
    """The environment variables that its passwords were read from."""
