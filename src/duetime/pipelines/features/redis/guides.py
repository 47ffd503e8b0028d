"""Servers that say where the keys are: sentinels, or the nodes of a cluster. One that answers is enough."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from duetime.pipelines.features.redis.connection import Connection, within
from duetime.pipelines.features.redis.endpoints import Endpoint
from duetime.pipelines.features.redis.handshake import Handshake, accepted
from duetime.pipelines.features.redis.problems import Closed, Down, Misconfigured

ANSWER_S = 1  # short, since the next one waits its turn

_Answer = TypeVar("_Answer")


class Guides:
    def __init__(self, kind: str, endpoints: list[Endpoint], handshake: Handshake) -> None:
        self._kind, self._handshake = kind, handshake
        self._given, self._turns = endpoints, list(endpoints)
        self._connection: Connection | None = None  # to the one whose turn it is

    async def ask(self, command: bytes, understand: Callable[[Any, Endpoint], _Answer]) -> _Answer:
        """`understand` may raise Down, to have the next one asked."""
        failures: list[tuple[Endpoint, Down]] = []
        for endpoint in list(self._turns):
            try:
                return understand(await self._reply(endpoint, command), endpoint)
            except Down as down:
                failures.append((endpoint, down))
            except (ValueError, TypeError):
                failures.append(
                    (endpoint, Down("gave an address that cannot be used; check what it announces"))
                )
            self.pass_turn()
        endpoint, failure = next(
            (each for each in failures if isinstance(each[1], Misconfigured)), failures[0]
        )
        raise type(failure)(f"has no {self._kind} that will do: {endpoint} {failure}")

    def pass_turn(self) -> None:
        """One that is cut off from the others goes on giving old answers."""
        self.close()
        self._turns.append(self._turns.pop(0))

    def learn(self, endpoints: Iterable[Endpoint]) -> None:
        """These take the place of those learned before."""
        known = dict.fromkeys([self._turns[0], *self._given, *endpoints])
        self._turns = list(dict.fromkeys([*(each for each in self._turns if each in known), *known]))

    def close(self) -> None:
        if self._connection is not None:
            self._connection.end()
            self._connection = None

    async def _reply(self, endpoint: Endpoint, command: bytes) -> Any:
        if self._connection is not None:
            try:
                return await self._ask(self._connection, command)
            except Closed:  # it may only have been idle for too long
                self.close()
        self._connection = await self._handshake.for_asking(endpoint, ANSWER_S)
        return await self._ask(self._connection, command)

    async def _ask(self, connection: Connection, command: bytes) -> Any:
        (reply,) = await within(ANSWER_S, connection.ask(command))
        return accepted(reply, self._handshake.asking_variable)
