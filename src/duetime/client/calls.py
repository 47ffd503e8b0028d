"""What each call sends, and what it makes of the replies, for both clients.

A call is a generator that does no I/O. It yields a request, is sent the reply or thrown the pool's exception,
and in the end returns its result.
"""

import contextlib
import operator
import os
import ssl
import time
from collections.abc import Generator, Iterable, Mapping
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from duetime.client.answer import Answer
from duetime.client.conversion import Inputs, convert_inputs
from duetime.client.errors import Unreachable
from duetime.config.units import MAX_DURATION_NS, format_duration, parse_deadline
from duetime.errors import Expired, Invalid, NotFound, Unavailable, one_line, quoted
from duetime.protocol.caller import (
    decode_answer,
    decode_datatypes,
    decode_error,
    encode_request,
    not_the_protocol,
)
from duetime.transport.address import parse_address
from duetime.transport.outgoing import Outgoing, OutOfTime, header_lines
from duetime.transport.replies import Reply
from duetime.version import __version__

MAX_SIGNATURES = 1024

Result = TypeVar("Result")
Call = Generator[Outgoing, Reply, Result]
Duration = str | timedelta

_INFER = (
    b"POST %b%b/infer HTTP/1.1\r\n%bContent-Type: application/octet-stream\r\n"
    b"Content-Length: %d\r\nInference-Header-Content-Length: %d\r\n%b"
)
_PATIENT = b"Duetime-Deadline: none\r\n"
_OURS = frozenset(
    {"connection", "content-encoding", "content-length", "content-type", "duetime-deadline", "expect"}
    | {"inference-header-content-length", "transfer-encoding", "upgrade"}
)


class _Limit(NamedTuple):
    until_ns: int
    deadline_ns: int
    """0 when the limit is the client's timeout."""


class Calls:
    def __init__(
        self, address: str, key: str | None, ca: str | os.PathLike[str] | None, timeout: Duration
    ) -> None:
        if not isinstance(address, str):
            raise TypeError(
                f'address: expected a string such as "127.0.0.1:8000", got {type(address).__name__}'
            )
        self.address = parse_address(address, ca)
        self.closed = False
        self._timeout_ns = _duration_ns("timeout", timeout)
        if self._timeout_ns <= 0:
            raise ValueError(f'timeout: expected a duration above zero, such as "60s", got {timeout!r}')
        self._prefix = self.address.prefix.encode()
        self._headers = {"host": self.address.authority, "user-agent": f"duetime/{__version__}"}
        if key := (os.environ.get("DUETIME_API_KEY", "") if key is None else key).strip():
            self._headers["authorization"] = f"Bearer {key}"
        self._lines = header_lines(self._headers)
        self._datatypes: dict[bytes, dict[str, str]] = {}  # by the model's path

    def infer(
        self,
        model: str,
        inputs: Inputs,
        deadline: Duration | None,
        version: str | int | None,
        outputs: Iterable[str] | None,
        priority: int | None,
        sticky_key: str | None,
        request_id: str | None,
        headers: Mapping[str, str] | None,
    ) -> Call[Answer]:
        limit = self._limit(deadline)
        path = _model_path(model, version)
        lines = self._lines if sticky_key is None and not headers else self._lines_with(headers, sticky_key)
        wanted = () if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
        priority = 0 if priority is None else operator.index(priority)
        patient = _PATIENT if deadline is not None and not limit.deadline_ns else b""

        def attempt(datatypes: dict[str, str]) -> Call[Answer]:
            body, json_length = encode_request(
                convert_inputs(inputs, datatypes), wanted, priority, request_id
            )
            head = _INFER % (self._prefix, path, lines, len(body), json_length, patient)
            reply = yield from self._send(Outgoing(head, body, limit.until_ns, limit.deadline_ns > 0), limit)
            decoded = decode_answer(reply.body, reply.headers.get(b"inference-header-content-length"))
            return Answer(*decoded, reply.headers)

        if (cached := self._datatypes.get(path)) is None:
            return (yield from attempt((yield from self._fetch_datatypes(path, lines, limit))))
        try:
            return (yield from attempt(cached))
        except Invalid:  # it never ran, and a new version may take other inputs
            current = yield from self._fetch_datatypes(path, lines, limit)
            if current == cached:
                raise
        return (yield from attempt(current))

    def metadata(self, model: str, version: str | int | None) -> Call[dict[str, Any]]:
        return _json((yield from self._ask(b"GET", _model_path(model, version))), dict[str, Any])

    def ready(self, model: str | None, version: str | int | None) -> Call[bool]:
        if model is None and version is not None:
            raise ValueError("a version is given without a model; name the model too")
        path = b"/v2/health" if model is None else _model_path(model, version)
        try:
            reply = yield from self._ask(b"GET", path + b"/ready")
        except (Unavailable, NotFound, Invalid):  # Triton says "not ready" with a 400
            return False
        except Unreachable as error:
            if isinstance(error.__cause__, ssl.SSLError):  # waiting would never cure it
                raise
            return False
        with contextlib.suppress(ValueError, RecursionError):  # KServe says it with a 200
            return msgspec.json.decode(reply.body, type=dict).get("ready") is not False
        return True

    def control(self, model: str, action: bytes) -> Call[None]:
        yield from self._ask(b"POST", b"/v2/repository/models/%b/%b" % (_segment("model", model), action))

    def index(self) -> Call[list[dict[str, Any]]]:
        return _json((yield from self._ask(b"POST", b"/v2/repository/index")), list[dict[str, Any]])

    def _fetch_datatypes(self, path: bytes, lines: bytes, limit: _Limit) -> Call[dict[str, str]]:
        head = b"GET %b%b HTTP/1.1\r\n%b" % (self._prefix, path, lines)
        datatypes = decode_datatypes((yield from self._send(Outgoing(head, b"", limit.until_ns), limit)).body)
        if len(self._datatypes) >= MAX_SIGNATURES:
            self._datatypes.clear()
        self._datatypes[path] = datatypes
        return datatypes

    def _ask(self, method: bytes, path: bytes) -> Call[Reply]:
        head, body = b"%b %b%b HTTP/1.1\r\n%b" % (method, self._prefix, path, self._lines), b""
        if method == b"POST":
            head, body = head + b"Content-Type: application/json\r\nContent-Length: 2\r\n", b"{}"
        limit = self._limit(None)
        return self._send(Outgoing(head, body, limit.until_ns), limit)

    def _send(self, request: Outgoing, limit: _Limit) -> Call[Reply]:
        if self.closed:
            raise RuntimeError("the client is closed; make another")
        url = self.address.url
        try:
            reply = yield request
        except OutOfTime:
            name, given_ns = (
                ("deadline", limit.deadline_ns) if limit.deadline_ns else ("timeout", self._timeout_ns)
            )
            raise Expired(
                f"no answer from {url} within the {name} of {format_duration(given_ns)}; "
                f"allow longer, or check the server's load"
            ) from None
        except OSError as error:
            raise Unreachable(f"cannot reach {url}: {one_line(error)}; {_remedy(error)}") from error
        if 200 <= reply.status < 300:
            return reply
        if reply.status < 400 and (location := reply.headers.get(b"location")):
            raise Unreachable(
                f"{url} redirects to {quoted(location, 200)}; give the client that server's address"
            )
        raise decode_error(reply.status, reply.body)

    def _limit(self, deadline: Duration | None) -> _Limit:
        now_ns = time.monotonic_ns()
        deadline_ns = 0 if deadline is None else _duration_ns("deadline", deadline)
        if deadline_ns <= 0 and isinstance(deadline, timedelta):  # the rest of a budget that is spent
            raise Expired("the deadline had passed before the call, so nothing was sent; allow longer")
        return _Limit(now_ns + (deadline_ns or self._timeout_ns), deadline_ns)

    def _lines_with(self, headers: Mapping[str, str] | None, sticky_key: str | None) -> bytes:
        merged = self._headers | {name.lower(): value for name, value in (headers or {}).items()}
        if taken := _OURS.intersection(merged):
            raise ValueError(f"the client sets the header {min(taken)} itself; leave it out of headers")
        if sticky_key is not None:
            merged["duetime-sticky-key"] = sticky_key
        return header_lines(merged)


_parse_deadline = lru_cache(maxsize=64)(parse_deadline)


def _duration_ns(name: str, given: Duration) -> int:
    if isinstance(given, str):
        try:
            return _parse_deadline(given)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if not isinstance(given, timedelta):
        raise TypeError(
            f'{name}: expected a string with a unit, such as "20ms", or a timedelta, got {given!r}'
        )
    duration_ns = given // timedelta(microseconds=1) * 1000
    if duration_ns > MAX_DURATION_NS:
        raise ValueError(f"{name}: expected a duration of at most 24h, got {given}")
    return duration_ns


@lru_cache(maxsize=MAX_SIGNATURES)
def _model_path(model: str, version: str | int | None) -> bytes:
    path = b"/v2/models/" + _segment("model", model)
    return path if version is None else b"%b/versions/%b" % (path, _segment("version", str(version)))


def _segment(what: str, name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"{what}: expected a name, got {type(name).__name__}")
    if name in ("", ".", ".."):
        raise ValueError(f"{what}: expected a name, got {name!r}")
    return quote(name, safe="").encode()


def _json(reply: Reply, kind: type[Result]) -> Result:
    try:
        return msgspec.json.decode(reply.body, type=kind)
    except (ValueError, RecursionError) as error:
        raise not_the_protocol(one_line(error)) from None


def _remedy(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "use a host name that its certificate lists, and give a private authority's file as ca"
    if isinstance(error, ssl.SSLError):
        return "if the server does not use TLS, start the address with http://"
    return "check that the server is running, and the address's scheme and port"
