"""ModelInfer and ModelStreamInfer. This is the hot path: under overload it refuses without decoding."""

import asyncio
from collections import deque
from time import monotonic_ns
from typing import Any
from weakref import WeakKeyDictionary

from duetime.errors import Expired, Refused, RequestError
from duetime.node.call import Call, budget_of, id_of, record_failure, tightened
from duetime.node.endpoints import Endpoints
from duetime.node.origins import marks_of, shown_id
from duetime.protocol.grpc_codec import (
    GrpcCodec,
    InferRequest,
    claims_urgency,
    parse,
    streamed_answer,
    streamed_error,
)
from duetime.serving.background import spawn
from duetime.serving.version import Target
from duetime.tensors import Tensors
from duetime.transport.exchange import Awaiting, Work
from duetime.transport.grpc_call import Metadata, Rpc
from duetime.transport.grpc_server import as_request_error

MAX_STREAMED = 1024  # requests of one stream whose replies are not yet sent; the rest wait unread
MAX_LOOKING = 1024
MILLISECOND_NS = 10**6

_TIMING = "queue;dur=%d.%03d, run;dur=%d.%03d"
_PASSED = Expired("the call's deadline passed before the model could answer; allow longer")


class GrpcInfer:
    def __init__(self, endpoints: Endpoints) -> None:
        self._endpoints = endpoints
        self._codecs: WeakKeyDictionary[Target, GrpcCodec] = WeakKeyDictionary()
        self._looking: set[asyncio.Task[None]] = set()
        self._trailers = (("duetime-served-by", endpoints.served_by), ("duetime-quality", "full"))

    def unary(self, rpc: Rpc, message: bytes | None) -> None:
        self.submit(rpc, rpc, parse(InferRequest, message), len(message or b""))

    def stream(self, rpc: Rpc, message: bytes | None) -> None:
        _Stream(self, rpc).received(rpc, message)

    def submit(self, rpc: Rpc, caller: "Rpc | _Turn", request: Any, size: int) -> None:
        """Raises RequestError for a bad request. Any other outcome goes to `caller`."""
        headers, arrival_ns, tracer = rpc.headers, rpc.arrival_ns, self._endpoints.tracer
        target = self._endpoints.find(request.model_name, request.model_version or None, headers, arrival_ns)
        if target is None:
            if len(self._looking) >= MAX_LOOKING:
                raise Refused("too many requests wait to hear of a model from the upstreams; retry")
            work = caller.work = Awaiting()
            self._looking.add(task := spawn(self._submit_once_known(work, rpc, caller, request, size)))
            task.add_done_callback(self._looking.discard)
            return
        model = target.model
        trace = None if tracer is None else tracer.start(headers, "grpc")
        try:
            budget_ns = budget_of(model.budget_ns, headers)
            if rpc.deadline_ns:
                budget_ns = tightened(budget_ns, _rounded(rpc.deadline_ns - arrival_ns))
            refusal = model.turn_away(arrival_ns, budget_ns)
            if refusal is not None and not claims_urgency(request):
                record_failure(target, trace, arrival_ns, refusal)
                caller.fail(refusal)
                return
            codec = self._codecs.get(target) or self._new_codec(target)
            envelope, inputs = codec.decode_message(request)
        except RequestError as error:
            record_failure(target, trace, arrival_ns, error)
            if not target.is_logged:
                raise
            request_id = id_of(request.id, headers)
            target.rejected(request_id, error, arrival_ns)
            _fail_by_id(caller, error, request_id)
            return
        if size >= 4096:
            size = max(size, sum(tensor.nbytes for tensor in inputs.values()))
        call = caller.work = _GrpcCall(inputs, size, arrival_ns, budget_ns, 0)
        call.headers, call.target, call.trace = headers, target, trace
        call.caller, call.codec, call.envelope, call.trailers = caller, codec, envelope, self._trailers
        call.call_deadline_ns = rpc.deadline_ns
        if target.is_logged:
            call.start_logged()
        else:
            call.start()

    async def _submit_once_known(
        self, work: Awaiting, rpc: Rpc, caller: "Rpc | _Turn", request: Any, size: int
    ) -> None:
        await self._endpoints.look_up(request.model_name, rpc.headers)
        try:
            if not work.is_cancelled:
                self.submit(rpc, caller, request, size)
        except Exception as error:
            caller.fail(as_request_error(error))

    def _new_codec(self, target: Target) -> GrpcCodec:
        model = target.model
        codec = self._codecs[target] = GrpcCodec(model.name, model.version, model.signature)
        return codec


class _GrpcCall(Call):
    __slots__ = ("call_deadline_ns", "caller", "codec", "trailers")

    call_deadline_ns: int
    caller: "Rpc | _Turn"
    codec: GrpcCodec
    trailers: Metadata

    def reply(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        timing = _TIMING % (*divmod(queue_ns // 1000, 1000), *divmod(run_ns // 1000, 1000))
        if self.origin is None and self.course is None:
            answer, trailers = self.codec.encode(self.envelope, outputs), self.trailers
        else:
            own_name = dict(self.trailers)["duetime-served-by"]
            (_, trailers, version, parameters), entries = marks_of(self, self.target, own_name)
            if self.target.is_logged:
                trailers += (("x-request-id", shown_id(self.id)),)
                if isinstance(self.caller, _Turn):
                    self.envelope.id = self.id
            answer = self.codec.encode(self.envelope, outputs, version, parameters)
            timing += entries
        self.caller.finish(answer, (("server-timing", timing), *trailers))

    def reply_error(self, error: RequestError) -> None:
        if self.target.is_logged:
            _fail_by_id(self.caller, error, self.id)
        else:
            self.caller.fail(error)

    def cancel(self) -> None:
        """A client whose deadline passes just cancels. What it had told the node is up to 1% later."""
        deadline_ns = self.call_deadline_ns
        slack_ns = (deadline_ns - self.arrival_ns) // 100 + 3 * MILLISECOND_NS
        if deadline_ns and self.place is not None and monotonic_ns() >= deadline_ns - slack_ns:
            self.error = _PASSED
            self.target.model.cancel(self)
            self.fail(_PASSED)
        else:
            super().cancel()


def _fail_by_id(caller: "Rpc | _Turn", error: RequestError, request_id: str) -> None:
    if isinstance(caller, _Turn):  # the replies of a stream have no metadata of their own
        caller.request_id = request_id
        caller.fail(error)
    else:
        caller.fail(error, (("x-request-id", shown_id(request_id)),))


def _rounded(limit_ns: int) -> int:
    """gRPC keeps time in milliseconds, and a model knows its refusals in advance only for equal budgets."""
    return max(round(limit_ns / MILLISECOND_NS) * MILLISECOND_NS, 1)


class _Stream:
    """Replies leave in the order of their requests, since tritonclient hides the id of one that failed."""

    def __init__(self, infer: GrpcInfer, rpc: Rpc) -> None:
        self._infer, self._rpc = infer, rpc
        self._turns: deque[_Turn] = deque()
        self._reading = True
        self._writing = self._heard_all = False
        rpc.work = self

    def received(self, rpc: Rpc, message: bytes | None) -> None:
        if message is None:
            self._heard_all = True
        else:
            self._turns.append(turn := _Turn(self))
            try:
                request = parse(InferRequest, message)
                turn.request_id = request.id
                self._infer.submit(rpc, turn, request, len(message))
            except Exception as error:
                turn.fail(as_request_error(error))
        self._reading = False
        self.advance()

    def advance(self) -> None:
        rpc, turns = self._rpc, self._turns
        if rpc.ended:
            return
        rpc.busy = bool(turns)
        if turns and not self._writing and (reply := turns[0].reply) is not None:
            self._writing = True
            rpc.write(reply, self._written)
        if self._heard_all:
            if not turns:
                rpc.busy = True  # until its status has left
                rpc.finish()
        elif not self._reading and len(turns) < MAX_STREAMED:
            self._reading = True
            rpc.read(self.received)

    def cancel(self) -> None:
        while self._turns:
            turn = self._turns.popleft()
            work, turn.work = turn.work, None
            if work is not None:
                work.cancel()

    def _written(self) -> None:
        if not self._rpc.ended:
            self._writing = False
            self._turns.popleft()
            self.advance()


class _Turn:
    """One request's place among the replies of a stream."""

    __slots__ = ("_stream", "reply", "request_id", "work")

    def __init__(self, stream: _Stream) -> None:
        self._stream = stream
        self.reply: bytes | None = None
        self.request_id = ""
        self.work: Work | None = None

    def finish(self, answer: bytes, _trailers: Metadata) -> None:
        self.reply, self.work = streamed_answer(answer), None
        self._stream.advance()

    def fail(self, error: RequestError) -> None:
        self.reply, self.work = streamed_error(error, self.request_id), None
        self._stream.advance()
