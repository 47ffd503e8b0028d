"""The infer route of one model. This is the hot path: under overload it refuses without decoding."""

import logging
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from duetime.config.units import MAX_DURATION_NS, parse_deadline
from duetime.errors import Failed, Invalid, RequestError, quoted
from duetime.protocol import compression
from duetime.protocol.infer_request import Envelope, RequestDecoder
from duetime.protocol.infer_response import ResponseEncoder
from duetime.request import Answerer, Request
from duetime.tensors import Tensors
from duetime.transport.exchange import JSON, Exchange
from duetime.transport.known_heads import StillRefused

log = logging.getLogger(__name__)

_BINARY = b"Content-Type: application/octet-stream\r\nInference-Header-Content-Length: %d\r\n"
_TIMING = b"%b%bServer-Timing: queue;dur=%d.%03d, run;dur=%d.%03d\r\n"


class InferRoute:
    def __init__(self, model: Answerer, node_name: str, max_body: int) -> None:
        self.model = model
        self.encoder = ResponseEncoder(model.name, model.version, model.signature)
        self.headers = (
            b"Duetime-Served-By: %b\r\nDuetime-Quality: full\r\n" % quote(node_name, safe=" :/@").encode()
        )
        self._decoder = RequestDecoder(model.signature)
        self._max_body = max_body

    def handle(self, exchange: Exchange) -> StillRefused | None:
        model, headers, body = self.model, exchange.headers, exchange.body
        deadline = headers.get(b"duetime-deadline")
        budget_ns = model.budget_ns if deadline is None else _read_deadline(deadline)
        if b"content-encoding" in headers:
            body = compression.decompress(body, headers[b"content-encoding"], self._max_body)
        refusal = model.turn_away(exchange.arrival_ns, budget_ns)
        if refusal is not None and not _claims_urgency(body):
            exchange.fail(refusal)
            return self._still_refused(refusal, budget_ns) if body is exchange.body else None
        json_length = headers.get(b"inference-header-content-length")
        envelope, inputs = self._decoder.decode(
            body, None if json_length is None else _read_length(json_length)
        )
        priority = 0
        if (parameters := envelope.parameters) is not None:
            priority = parameters.priority
            if parameters.timeout:
                budget_ns = min(parameters.timeout * 1000, budget_ns or MAX_DURATION_NS)
        size = len(body) if len(body) < 4096 else max(len(body), sum(t.nbytes for t in inputs.values()))
        call = exchange.work = _Call(inputs, size, exchange.arrival_ns, budget_ns, priority)
        call.route, call.exchange, call.envelope = self, exchange, envelope
        model.submit(call)
        return None

    def _still_refused(self, refusal: RequestError, budget_ns: int) -> StillRefused:
        turn_away = self.model.turn_away
        return lambda arrival_ns, body: (
            turn_away(arrival_ns, budget_ns) is refusal and not _claims_urgency(body)
        )


class _Call(Request):
    __slots__ = ("envelope", "exchange", "route")

    envelope: Envelope[Any]
    exchange: Exchange
    route: InferRoute

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        route, exchange = self.route, self.exchange
        try:
            body, json_length = route.encoder.encode(self.envelope, outputs)
        except RequestError as error:
            exchange.fail(error)
            return
        except Exception:  # the rest of the batch must still be answered
            log.exception("failed while encoding an answer of model %r", route.model.name)
            exchange.fail(Failed("the server failed while encoding the answer; its log has the cause"))
            return
        kind = JSON if json_length is None else _BINARY % json_length
        accepted = exchange.headers.get(b"accept-encoding")
        if accepted and (coding := compression.choose_coding(accepted)):
            body = compression.compress(body, coding)
            kind += b"Content-Encoding: %b\r\n" % coding
        queue_us, run_us = queue_ns // 1000, run_ns // 1000
        timing = (kind, route.headers, queue_us // 1000, queue_us % 1000, run_us // 1000, run_us % 1000)
        exchange.respond(200, body, _TIMING % timing)

    def fail(self, error: RequestError) -> None:
        self.exchange.fail(error)

    def cancel(self) -> None:
        self.route.model.cancel(self)


def _claims_urgency(body: bytes) -> bool:
    """Whether the body may win a place that others are refused. A search for one byte is far the fastest."""
    return b"o" in body and (b'"priority"' in body or b'"timeout"' in body)


@lru_cache(maxsize=64)
def _read_deadline(value: bytes) -> int:
    try:
        return parse_deadline(value.decode(errors="replace"))
    except ValueError as error:
        raise Invalid(f"header Duetime-Deadline: {error}") from None


def _read_length(value: bytes) -> int | None:
    if not value.strip().isdigit() or len(value) > 20:
        raise Invalid(
            f"header Inference-Header-Content-Length: expected a number of bytes, got {quoted(value)}"
        )
    return int(value) or None
