"""The HTTP infer route of one version. This is the hot path: under overload it refuses without decoding."""

from typing import Any

from duetime.errors import Invalid, RequestError, quoted
from duetime.metrics.meter import outcome_of
from duetime.node.call import Call, budget_of, record_failure, tightened
from duetime.node.tracing import Tracer
from duetime.protocol import compression
from duetime.protocol.infer_request import Envelope, RequestDecoder
from duetime.protocol.infer_response import ResponseEncoder
from duetime.serving.version import Version
from duetime.tensors import Tensors
from duetime.transport.exchange import JSON, Exchange
from duetime.transport.known_heads import StillRefused

_BINARY = b"Content-Type: application/octet-stream\r\nInference-Header-Content-Length: %d\r\n"
_TIMING = b"%b%bServer-Timing: queue;dur=%d.%03d, run;dur=%d.%03d\r\n"


class InferRoute:
    def __init__(self, version: Version, served_by: str, max_body: int, tracer: Tracer | None) -> None:
        model = self._model = version.model
        self.encoder = ResponseEncoder(model.name, model.version, model.signature)
        self.headers = b"Duetime-Served-By: %b\r\nDuetime-Quality: full\r\n" % served_by.encode()
        self._version = version
        self._decoder = RequestDecoder(model.signature)
        self._max_body = max_body
        self._tracer = tracer

    def handle(self, exchange: Exchange) -> StillRefused | None:
        model, headers, body = self._model, exchange.headers, exchange.body
        trace = None if self._tracer is None else self._tracer.start(headers, "http")
        try:
            budget_ns = budget_of(model, headers)
            if b"content-encoding" in headers:
                body = compression.decompress(body, headers[b"content-encoding"], self._max_body)
            refusal = model.turn_away(exchange.arrival_ns, budget_ns)
            if refusal is not None and not _claims_urgency(body):
                record_failure(self._version, trace, exchange.arrival_ns, refusal)
                exchange.fail(refusal)
                return self._still_refused(refusal, budget_ns) if body is exchange.body else None
            json_length = headers.get(b"inference-header-content-length")
            envelope, inputs = self._decoder.decode(
                body, None if json_length is None else _read_length(json_length)
            )
        except RequestError as error:
            record_failure(self._version, trace, exchange.arrival_ns, error)
            raise
        priority = 0
        if (parameters := envelope.parameters) is not None:
            priority = parameters.priority
            if parameters.timeout:
                budget_ns = tightened(budget_ns, parameters.timeout * 1000)
        size = len(body) if len(body) < 4096 else max(len(body), sum(t.nbytes for t in inputs.values()))
        call = exchange.work = _HttpCall(inputs, size, exchange.arrival_ns, budget_ns, priority)
        call.route, call.exchange, call.envelope = self, exchange, envelope
        call.version, call.trace = self._version, trace
        model.submit(call)
        return None

    def _still_refused(self, refusal: RequestError, budget_ns: int) -> StillRefused:
        turn_away, counts, outcome = self._model.turn_away, self._version.meter.outcomes, outcome_of(refusal)

        def still_refused(arrival_ns: int, body: bytes) -> bool:
            if turn_away(arrival_ns, budget_ns) is not refusal or _claims_urgency(body):
                return False
            counts[outcome] += 1
            return True

        return still_refused


class _HttpCall(Call):
    __slots__ = ("envelope", "exchange", "route")

    envelope: Envelope[Any]
    exchange: Exchange
    route: InferRoute

    def reply(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        route, exchange = self.route, self.exchange
        body, json_length = route.encoder.encode(self.envelope, outputs)
        kind = JSON if json_length is None else _BINARY % json_length
        accepted = exchange.headers.get(b"accept-encoding")
        if accepted and (coding := compression.choose_coding(accepted)):
            body = compression.compress(body, coding)
            kind += b"Content-Encoding: %b\r\n" % coding
        queue_us, run_us = queue_ns // 1000, run_ns // 1000
        timing = (kind, route.headers, queue_us // 1000, queue_us % 1000, run_us // 1000, run_us % 1000)
        exchange.respond(200, body, _TIMING % timing)

    def reply_error(self, error: RequestError) -> None:
        self.exchange.fail(error)


def _claims_urgency(body: bytes) -> bool:
    """Whether the body may win a place that others are refused. A search for one byte is far the fastest."""
    return b"o" in body and (b'"priority"' in body or b'"timeout"' in body)


def _read_length(value: bytes) -> int | None:
    if not value.strip().isdigit() or len(value) > 20:
        raise Invalid(
            f"header Inference-Header-Content-Length: expected a number of bytes, got {quoted(value)}"
        )
    return int(value) or None
