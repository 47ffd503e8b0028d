"""The OpenAPI description of the HTTP routes."""

from typing import Any


def description(*, needs_key: bool) -> dict[str, Any]:
    raise NotImplementedError
