"""A client's servers, and which of them each method may use. With one, there is nothing to choose."""

import operator
import os
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from duetime.client.answer import Answer
from duetime.client.arguments import Addresses, Duration, duration_ns, model_path, parse_addresses, segment
from duetime.client.calls import HEALTH, Call, Calls, Datatypes, Limit, Result
from duetime.client.choice import Choice
from duetime.client.conversion import Inputs
from duetime.client.race import Race
from duetime.errors import Expired

Work = Call[Result] | Race[Result]

_LOCAL_ONLY = "duetime-local-only"
_OURS = frozenset(
    {"connection", "content-encoding", "content-length", "content-type", "duetime-deadline", "expect"}
    | {"inference-header-content-length", "transfer-encoding", "upgrade"}
)


class Servers:
    def __init__(
        self, addresses: Addresses, key: str | None, ca: str | os.PathLike[str] | None, timeout: Duration
    ) -> None:
        key = (os.environ.get("DUETIME_API_KEY", "") if key is None else key).strip()
        guesses: Datatypes = {}
        self.each = [Calls(address, key, guesses) for address in parse_addresses(addresses, ca)]
        self.choice = Choice(len(self.each))
        self.closed = False
        self._timeout_ns = duration_ns("timeout", timeout)
        if self._timeout_ns <= 0:
            raise ValueError(f'timeout: expected a duration above zero, such as "60s", got {timeout!r}')

    def __str__(self) -> str:
        urls = [calls.address.url for calls in self.each]
        return repr(urls if len(urls) > 1 else urls[0])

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
        local_only: bool,
    ) -> Work[Answer]:
        limit = self._limit(deadline)
        path = model_path(model, version)
        wanted = () if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
        level = 0 if priority is None else operator.index(priority)
        patient = deadline is not None and not limit.is_deadline
        if headers or local_only or sticky_key is not None:
            headers = _extra_headers(headers, sticky_key, local_only)
            local_only = str(headers.get(_LOCAL_ONLY, "false")).strip().lower() != "false"

        def call(calls: Calls) -> Call[Answer]:
            return calls.infer(limit, path, inputs, wanted, level, request_id, headers, patient)

        if len(self.each) == 1:
            return call(self.each[0])
        return Race(self.choice, self.each[:1] if local_only else self.each, call, limit, path, infers=True)

    def metadata(self, model: str, version: str | int | None) -> Work[dict[str, Any]]:
        limit, path = self._limit(None), model_path(model, version)
        return self._ask_any(lambda calls: calls.metadata(limit, path), limit, path)

    def expect_ready(self, model: str | None, version: str | int | None) -> Work[None]:
        if model is None and version is not None:
            raise ValueError("a version is given without a model; name the model too")
        limit, path = self._limit(None), HEALTH if model is None else model_path(model, version)
        return self._ask_any(lambda calls: calls.expect_ready(limit, path), limit, path)

    def index(self) -> Work[list[dict[str, Any]]]:
        limit = self._limit(None)
        return self._ask_any(lambda calls: calls.index(limit), limit, HEALTH)

    def control(self, model: str, action: str) -> Work[None]:
        if len(self.each) > 1:
            raise ValueError(
                f"{action} changes one server, and this client has {len(self.each)} addresses; "
                f"make a client with only that server's address"
            )
        return self.each[0].control(self._limit(None), segment("model", model), action.encode())

    def _ask_any(self, call: Callable[[Calls], Call[Result]], limit: Limit, path: bytes) -> Work[Result]:
        if len(self.each) == 1:
            return call(self.each[0])
        return Race(self.choice, self.each, call, limit, path, infers=False)

    def _limit(self, deadline: Duration | None) -> Limit:
        now_ns = time.monotonic_ns()
        deadline_ns = 0 if deadline is None else duration_ns("deadline", deadline)
        if deadline_ns <= 0 and isinstance(deadline, timedelta):  # the rest of a budget that is spent
            raise Expired("the deadline had passed before the call, so nothing was sent; allow longer")
        if self.closed:
            raise RuntimeError("the client is closed; make another")
        given_ns = deadline_ns or self._timeout_ns
        return Limit(now_ns + given_ns, given_ns, deadline_ns > 0)


def _extra_headers(
    given: Mapping[str, str] | None, sticky_key: str | None, local_only: bool
) -> dict[str, str]:
    headers = {name.lower(): value for name, value in (given or {}).items()}
    if taken := _OURS.intersection(headers):
        raise ValueError(f"the client sets the header {min(taken)} itself; leave it out of headers")
    if sticky_key is not None:
        headers["duetime-sticky-key"] = sticky_key
    if local_only:
        headers[_LOCAL_ONLY] = "true"
    return headers
