"""Where the servers listen, as the configuration writes it."""

import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from duetime.config.pipeline_settings import RedisSettings
from duetime.errors import SetupError
from duetime.transport.tls import client_context

_FORMS = "redis://HOST:PORT/DB, rediss:// for TLS, valkey://, valkeys:// or unix:/PATH"
_USES_TLS = {"redis": False, "rediss": True, "valkey": False, "valkeys": True}


class Endpoint(NamedTuple):
    host: str
    port: int
    """With 0, `host` is the path of a Unix socket."""

    def __str__(self) -> str:
        if not self.port:
            return f"unix:{self.host}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def announced(host: object, port: object, teller: Endpoint) -> Endpoint:
    """An address that one server gave for another. With no host it means its own. Raises ValueError."""
    name = host.decode("ascii") if isinstance(host, bytes) and host else teller.host
    number = int(port) if isinstance(port, bytes | int) else 0
    if not (0 < number < 2**16 and _is_host(name)):
        raise ValueError("not an address")
    return Endpoint(name, number)


def read_urls(settings: RedisSettings) -> tuple[list[Endpoint], int, ssl.SSLContext | None]:
    """The endpoints, the number of the database, and how to secure connections."""
    parsed = [_read_url(url.strip(), 26379 if settings.sentinel else 6379) for url in settings.urls]
    if len({each[1:] for each in parsed}) != 1:
        raise SetupError("the urls differ in their database or their use of TLS; make them alike")
    endpoints, (_, database, uses_tls) = [each[0] for each in parsed], parsed[0]
    if settings.cluster and not all(each.port for each in endpoints):
        raise SetupError("a cluster cannot be reached by a Unix socket; give its nodes as redis://HOST:PORT")
    if not uses_tls and (settings.ca or settings.client_cert):
        given = "ca" if settings.ca else "client_cert"
        raise SetupError(f"{given} is given, but the url does not use TLS; start it with rediss://")
    return (
        endpoints,
        database,
        client_context(settings.ca, settings.client_cert, settings.client_key) if uses_tls else None,
    )


def _read_url(url: str, usual_port: int) -> tuple[Endpoint, int, bool]:
    if url.startswith("unix:") and (path := url[5:].removeprefix("//")) and path.isprintable():
        return Endpoint(path, 0), 0, False
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        port = usual_port if parts.port is None else parts.port
        database = parts.path.removeprefix("/") or "0"
        is_plain = url.isprintable() and not set(url) & set("@?#")
        if parts.scheme in _USES_TLS and is_plain and _is_host(host) and port and database.isdecimal():
            return Endpoint(host, port), int(database), _USES_TLS[parts.scheme]
    except ValueError:
        pass
    raise SetupError(f"expected each url as {_FORMS}")  # not shown, as a mistyped one may hold a password


def _is_host(name: str) -> bool:
    return 0 < len(name) < 256 and name.isprintable() and not set(name) & set(" ?/")
