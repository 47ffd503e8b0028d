"""The command that reads a key, and the row that its reply stands for."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from hiredis import ReplyError, pack_command

from duetime.config.pipeline_settings import FeatureSettings, RedisSettings
from duetime.config.units import format_size
from duetime.pipelines.features.redis.problems import IN_A_CLUSTER, NOT_REDIS, Down, code_of, refusal
from duetime.pipelines.features.store import MAX_ROW, Row, Unreadable

TOO_LARGE = Unreadable(f"the row is over {format_size(MAX_ROW)}; store less under one key")
UNSERVED = Unreadable("no node of the cluster serves the key's slot; see CLUSTER NODES")

_NOT_AN_OBJECT = Unreadable('the value is not a JSON object; for packed numbers, set format = "vector"')
_NOT_A_HASH = Unreadable('the key does not hold a hash; for a string, set format = "json" or "vector"')
_NOT_A_STRING = Unreadable('the key does not hold a string; for a hash, set format = "hash"')
_FORBIDDEN = Unreadable("this user may not read the key; add its pattern to the user's ACL")


class Redirect(NamedTuple):
    """In place of a row, from a node of a cluster."""

    address: str
    is_lasting: bool


def packed(*words: str | bytes | int) -> bytes:
    command: bytes = pack_command(words)  # type: ignore[arg-type]  # its stub allows one word only
    return command


def is_oversized(reply: object) -> bool:
    values = reply if isinstance(reply, list) else [reply]
    return sum(len(value) for value in values if isinstance(value, bytes)) > MAX_ROW


class Format:
    def __init__(self, settings: FeatureSettings, store: RedisSettings) -> None:
        self._names = (*settings.fields, *([settings.timestamp] if settings.timestamp else []))
        self._is_hash, self._in_cluster = store.format == "hash", store.cluster
        before, after = ("HMGET", self._names) if self._is_hash else ("GET", ())
        head, _, tail = packed(before, "", *after).partition(b"$0\r\n\r\n")
        self.template = head + b"$%d\r\n%b\r\n" + tail.replace(b"%", b"%%")
        """Takes a key's length and the key, so that the fields are packed only once."""
        readers = {"hash": self._hash, "json": self._json, "vector": self._vector}
        self.row: Callable[[Any], Row] = readers[store.format]
        """Raises Down for a reply that is about the server, not the key."""

    def probe(self, key: str) -> bytes:
        """It is short because Redis hangs up on a long command before it would ask for a password."""
        return packed("HMGET", key, self._names[0]) if self._is_hash else packed("GET", key)

    def _hash(self, reply: Any) -> Row:
        if type(reply) is not list or len(reply) != len(self._names):
            return self._other(reply)
        return None if reply[0] is None and reply.count(None) == len(reply) else reply

    def _vector(self, reply: Any) -> Row:
        return reply if reply is None or type(reply) is bytes else self._other(reply)

    def _json(self, reply: Any) -> Row:
        if type(reply) is not bytes:
            return None if reply is None else self._other(reply)
        try:
            try:
                found = msgspec.json.decode(reply)
            except (msgspec.DecodeError, ValueError):  # the slower reader takes a BOM, NaN and Infinity
                found = json.loads(reply.decode("utf-8-sig"))
        except (ValueError, RecursionError):
            return _NOT_AN_OBJECT
        return list(map(found.get, self._names)) if type(found) is dict else _NOT_AN_OBJECT

    def _other(self, reply: object) -> Row:
        if not isinstance(reply, ReplyError):
            raise Down(NOT_REDIS)
        code = code_of(reply)
        if code == "WRONGTYPE":
            return _NOT_A_HASH if self._is_hash else _NOT_A_STRING
        if code in ("MOVED", "ASK"):
            if not self._in_cluster:
                return Unreadable(f"the server {IN_A_CLUSTER}")
            return Redirect(str(reply).rpartition(" ")[2], code == "MOVED")
        if down := refusal(reply):
            raise down
        unknown = Unreadable(f"the server answered with the error {code}; try the key with redis-cli")
        return {"NOPERM": _FORBIDDEN, "CLUSTERDOWN": UNSERVED}.get(code, unknown)
