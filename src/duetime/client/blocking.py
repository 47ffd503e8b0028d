"""The client for threads."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

from duetime.client.answer import Answer
from duetime.client.calls import Call, Calls, Duration, Result
from duetime.client.conversion import Inputs
from duetime.transport.blocking_pool import BlockingPool
from duetime.transport.outgoing import OutOfTime


class Client:
    """Calls a Duetime node, or any Open Inference Protocol server. Threads and forks may share one.

    `address` is http://HOST:PORT, https://HOST:PORT, HOST:PORT or unix:/PATH. `key` defaults to the
    environment's DUETIME_API_KEY. `ca` is a PEM file of the authorities to trust, in place of the system's.
    `timeout` bounds each call that has no deadline.
    """

    def __init__(
        self,
        address: str,
        *,
        key: str | None = None,
        ca: str | PathLike[str] | None = None,
        timeout: Duration = "60s",
    ) -> None:
        self._calls = Calls(address, key, ca, timeout)
        self._pool = BlockingPool(self._calls.address)

    def infer(
        self,
        model: str,
        inputs: Inputs,
        *,
        deadline: Duration | None = None,
        version: str | int | None = None,
        outputs: Iterable[str] | None = None,
        priority: int | None = None,
        sticky_key: str | None = None,
        id: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        """Run a model on a dict of arrays or lists, or on one of them if it has one input.

        `deadline` is a string with a unit, such as "20ms", or a timedelta, and counts from this call. "none"
        makes the request patient. Left out, the model's own applies. Raises a subclass of RequestError.
        """
        return self._run(
            self._calls.infer(model, inputs, deadline, version, outputs, priority, sticky_key, id, headers)
        )

    def metadata(self, model: str, *, version: str | int | None = None) -> dict[str, Any]:
        """The model's versions, inputs and outputs."""
        return self._run(self._calls.metadata(model, version))

    def ready(self, model: str | None = None, *, version: str | int | None = None) -> bool:
        """Whether the server, or one model, can answer. False also while the server cannot be reached."""
        return self._run(self._calls.ready(model, version))

    def load(self, model: str) -> None:
        """Load a model of the server's repository, and wait for it. This may need an admin key."""
        self._run(self._calls.control(model, b"load"))

    def unload(self, model: str) -> None:
        """Stop serving a model. This may need an admin key."""
        self._run(self._calls.control(model, b"unload"))

    def index(self) -> list[dict[str, Any]]:
        """The name, version and state of each model that the server knows, and the reason for that state."""
        return self._run(self._calls.index())

    def close(self) -> None:
        """Close the connections. Requests in flight finish first."""
        self._calls.closed = True
        self._pool.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._calls.address.url!r})"

    def _run(self, call: Call[Result]) -> Result:
        try:
            request = next(call)
            while True:
                try:
                    reply = self._pool.send(request)
                except (OutOfTime, OSError) as error:
                    request = call.throw(error)
                else:
                    request = call.send(reply)
        except StopIteration as end:
            result: Result = end.value
            return result
