"""The HTTP routes of the Open Inference Protocol."""

import re
from urllib.parse import unquote

import msgspec

from duetime.config.settings import ServerSettings
from duetime.errors import Invalid, NotFound, Unavailable, quoted
from duetime.node.catalog import Catalog
from duetime.node.infer import InferRoute
from duetime.protocol.metadata import SERVER_METADATA, model_metadata
from duetime.request import Answerer
from duetime.transport.connection import Handler
from duetime.transport.exchange import JSON, Exchange
from duetime.transport.known_heads import StillRefused

MAX_SHORTCUTS = 4096

_TARGET = re.compile(r"(?:https?://[^/]*)?(/[^?#]*?)/?(?:[?#].*)?", re.DOTALL)
_MODEL_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer|)")


class Routes:
    def __init__(self, catalog: Catalog, settings: ServerSettings) -> None:
        self._catalog = catalog
        self._settings = settings
        self._infer_routes: dict[Answerer, InferRoute] = {}
        self._shortcuts: dict[bytes, Handler] = {}  # raw targets of infer routes
        self._draining_since_ns: int | None = None

    def drain(self, now_ns: int) -> None:
        self._draining_since_ns = now_ns
        self._shortcuts.clear()

    def handle(self, exchange: Exchange) -> StillRefused | None:
        shortcut = self._shortcuts.get(exchange.target)
        if shortcut is not None and exchange.method == b"POST":
            return shortcut(exchange)
        self._look_up(exchange)
        return None

    def _look_up(self, exchange: Exchange) -> None:
        target = _TARGET.fullmatch(exchange.target.decode(errors="replace"))
        path = target[1] if target else ""
        if path == "/v2":
            _get(exchange, SERVER_METADATA)
        elif path == "/v2/health/live":
            _get(exchange, {"live": True})
        elif path == "/v2/health/ready":
            self._readiness(exchange, {}, self._catalog.not_ready_because())
        elif match := _MODEL_PATH.fullmatch(path):
            self._model_route(exchange, unquote(match[1]), match[2] and unquote(match[2]), match[3])
        else:
            raise NotFound(f"no route {quoted(exchange.target)}; requests go to /v2/models/NAME/infer")

    def _model_route(self, exchange: Exchange, name: str, version: str | None, action: str) -> None:
        if action == "/ready":
            self._readiness(exchange, {"name": name}, self._catalog.model_not_ready_because(name, version))
            return
        model = self._catalog.find(name, version)
        if action == "/infer":
            self._infer(exchange, model)
        else:
            _get(exchange, model_metadata(model))

    def _infer(self, exchange: Exchange, model: Answerer) -> None:
        if exchange.method != b"POST":
            _wrong_method(exchange, b"POST")
            return
        route = self._infer_routes.get(model)
        if route is None:
            route = self._infer_routes[model] = InferRoute(
                model, self._settings.name, self._settings.max_body
            )
        if self._draining_since_ns is not None:
            if exchange.arrival_ns > self._draining_since_ns:
                raise Unavailable("the node is draining; send the request to another")
        elif (
            len(self._shortcuts) < MAX_SHORTCUTS
            and b"?" not in exchange.target
            and len(exchange.target) < 512
        ):
            self._shortcuts[exchange.target] = route.handle
        route.handle(exchange)

    def _readiness(self, exchange: Exchange, body: dict[str, object], not_ready_because: str | None) -> None:
        reason = not_ready_because if self._draining_since_ns is None else "the node is draining"
        if reason is None:
            _get(exchange, body | {"ready": True})
        else:
            _get(exchange, body | {"ready": False, "error": reason, "code": Unavailable.code}, 503)


def _get(exchange: Exchange, body: object, status: int = 200) -> None:
    if exchange.method in (b"GET", b"HEAD"):
        exchange.respond(status, msgspec.json.encode(body))
    else:
        _wrong_method(exchange, b"GET, HEAD")


def _wrong_method(exchange: Exchange, allowed: bytes) -> None:
    error = Invalid(f"this route takes {allowed.decode()}, not {exchange.method.decode()}")
    exchange.fail(error, 405, JSON + b"Allow: %b\r\n" % allowed)
