"""A request as one upstream is to get it, all but its deadline."""

import re
from collections.abc import Hashable, Sequence
from urllib.parse import quote

from duetime.protocol.between_nodes import via_line
from duetime.protocol.caller import encode_json_request, encode_request
from duetime.request import Hop, Request, Terms
from duetime.serving.upstreams.upstream import Upstream
from duetime.tensors import datatype_of

MAX_KNOWN = 256
MAX_PASSED = 2048  # bytes of one header

_BINARY = (
    b"Content-Type: application/octet-stream\r\nInference-Header-Content-Length: %d\r\nContent-Length: %d\r\n"
)
_JSON = b"Content-Type: application/json\r\nContent-Length: %d\r\n"
_FULL_ONLY = b"Duetime-Degrade: false\r\n"
_KEY_HEADERS = (b"authorization", b"proxy-authorization", b"x-api-key")
_BREAKS = re.compile(rb"[\0\r\n]")


class RequestWriter:
    def __init__(
        self,
        upstream: Upstream,
        name: str,
        version: str,
        passed_headers: Sequence[bytes],
        *,
        classifies: bool,
    ) -> None:
        assert upstream.survey is not None
        extensions = upstream.survey.extensions
        self._binary, self._schedules = "binary_tensor_data" in extensions, "schedule_policy" in extensions
        self._wants_timeout = self._schedules and not upstream.survey.node  # Triton reads no header
        self._classifies, self._round_trip = classifies, upstream.round_trip
        self._hop = Hop(upstream.own_id, upstream.settings.role)
        self._via = via_line([self._hop])
        # The sticky header may well be the one that holds the caller's key.
        self._passed = [each for each in dict.fromkeys(passed_headers) if each not in _KEY_HEADERS]
        path = f"{upstream.address.prefix}/v2/models/{quote(name, safe='')}"
        path += f"/versions/{quote(version, safe='')}" if version else ""
        self._start = b"POST %b/infer HTTP/1.1\r\n%b" % (path.encode(), upstream.lines)
        self._known: dict[Hashable, tuple[bytes, bytes]] = {}

    def write(self, request: Request, terms: Terms, spent_ns: int) -> tuple[bytes, bytes]:
        """The head and the body. Raises Invalid for an input that the upstream's JSON cannot carry."""
        # Hot path: for numbers in binary, all but the tensors' own bytes follows from their shapes.
        inputs = request.inputs
        key = (
            terms.outputs,
            request.priority,
            *[(name, each.dtype, each.shape) for name, each in inputs.items()],
        )
        if (known := self._known.get(key)) is not None:
            head, body = known[0], b"".join([known[1], *[tensor.tobytes() for tensor in inputs.values()]])
        else:
            head, body = self._encode(key, request, terms, spent_ns)
        is_usual = spent_ns < 10**6 and not terms.via
        head += self._via if is_usual else via_line([*terms.via, self._hop._replace(spent_ns=spent_ns)])
        if not terms.may_degrade:
            head += _FULL_ONLY
        for name in self._passed:
            if (value := terms.headers.get(name)) and len(value) <= MAX_PASSED and not _BREAKS.search(value):
                head += b"%b: %b\r\n" % (name, value)
        return head, body

    def _encode(self, key: Hashable, request: Request, terms: Terms, spent_ns: int) -> tuple[bytes, bytes]:
        inputs = [(name, datatype_of(tensor), tensor) for name, tensor in request.inputs.items()]
        outputs = [name for name, _ in terms.outputs]
        classes = dict(terms.outputs) if self._classifies else {}
        priority, timeout_us = request.priority * self._schedules, 0
        if self._wants_timeout and request.budget_ns:
            timeout_us = max((request.budget_ns - spent_ns - self._round_trip.ns) // 1000, 1)
        if not self._binary:
            body = encode_json_request(inputs, outputs, priority, classes, timeout_us)
            return self._start + _JSON % len(body), body
        body, json_length = encode_request(inputs, outputs, priority, None, classes, timeout_us)
        head = self._start + _BINARY % (json_length, len(body))
        if not self._wants_timeout and json_length < 4096 and all(kind != "BYTES" for _, kind, _ in inputs):
            if len(self._known) >= MAX_KNOWN:
                self._known.clear()
            self._known[key] = head, body[:json_length]
        return head, body
