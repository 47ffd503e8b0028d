"""Opening a connection. It counts only once the server has answered, since a frozen one still accepts it."""

import ssl
from collections.abc import Callable
from typing import Any

from hiredis import ReplyError

from duetime.config.pipeline_settings import FeatureSettings, RedisSettings
from duetime.pipelines.features.redis.connection import Connection, within
from duetime.pipelines.features.redis.endpoints import Endpoint
from duetime.pipelines.features.redis.problems import IN_A_CLUSTER, Down, Misconfigured, code_of, refusal
from duetime.pipelines.features.redis.rows import Format, packed

HANDSHAKE_S = 2
PROBE = "duetime-probe"

_PROBES = 8  # enough that a node of a cluster is very unlikely to own them all


class Handshake:
    def __init__(
        self, settings: FeatureSettings, store: RedisSettings, database: int, tls: ssl.SSLContext | None
    ) -> None:
        self.format = Format(settings, store)
        self._store, self._tls = store, tls
        self._login = _login(store.username, store.password)
        self._select = [packed("SELECT", database)] if database else []
        texts = settings.key_texts or ("", "")
        self._has_prefix = bool(texts[0])
        self._probes = [self.format.probe(f"{PROBE}-{n}".join(texts)) for n in range(_PROBES)]

    async def for_reading(self, endpoint: Endpoint) -> Connection:
        """It reads a few made-up keys, as PING would be answered by a server that gives us no rows."""
        role = [packed("ROLE")] if self._store.sentinel else []
        setup = [*self._login, *self._select]

        def check(replies: list[Any]) -> None:
            for reply in replies[: len(setup)]:
                accepted(reply)
            for reply in replies[len(setup) :][:_PROBES]:
                self._check_probe(reply)
            if role and isinstance(replies[-1], list) and replies[-1][:1] != [b"master"]:
                raise Down("is now a replica; a failover may be under way")

        return await self._connect(endpoint, HANDSHAKE_S, [*setup, *self._probes, *role], check)

    async def for_asking(self, endpoint: Endpoint, limit_s: float) -> Connection:
        """To a sentinel, or to a node of a cluster that is to say where the keys are."""
        login = _login(None, self._store.sentinel_password) if self._store.sentinel else self._login

        def check(replies: list[Any]) -> None:
            for reply in replies:
                accepted(reply, self.asking_variable)

        return await self._connect(endpoint, limit_s, login, check)

    @property
    def asking_variable(self) -> str:
        return "sentinel_password_env" if self._store.sentinel else "password_env"

    async def _connect(
        self, endpoint: Endpoint, limit_s: float, commands: list[bytes], check: Callable[[list[Any]], None]
    ) -> Connection:
        connection = Connection()

        async def greet() -> None:
            await connection.open(endpoint, self._tls)
            check(await connection.ask(*commands))

        try:
            await within(limit_s, greet())
            if connection.failure is not None:
                raise connection.failure
        except BaseException:
            connection.end()
            raise
        return connection

    def _check_probe(self, reply: object) -> None:
        if not isinstance(reply, ReplyError):
            return
        code = code_of(reply)
        if code in ("MOVED", "ASK", "CLUSTERDOWN") and not self._store.cluster:
            raise Misconfigured(IN_A_CLUSTER)
        if down := refusal(reply):
            raise down
        if code == "NOPERM" and self._has_prefix:  # with none, we cannot know what real keys look like
            raise Misconfigured(
                "does not let this user read the stage's keys; add their pattern to its ACL "
                f"(it is tried with {PROBE}-N for each value in braces)"
            )


def accepted(reply: Any, variable: str = "password_env") -> Any:
    if isinstance(reply, ReplyError):
        raise refusal(reply, variable) or Down(f"answered with the error {code_of(reply)}; check its log")
    return reply


def _login(username: str | None, password: str) -> list[bytes]:
    secret = password.encode(errors="surrogateescape")  # the environment need not be UTF-8
    if username:
        return [packed("AUTH", username, secret)]
    return [packed("AUTH", secret)] if secret else []
