"""How an answer says where it came from: in headers, and in parameters since stock clients hide those."""

from functools import lru_cache
from typing import Any, NamedTuple

from duetime.protocol.infer_response import AnswerParameters
from duetime.request import Origin
from duetime.routing.choice import LOCAL
from duetime.serving.version import Target
from duetime.transport.outgoing import header_lines


class Marks(NamedTuple):
    lines: bytes
    trailers: tuple[tuple[str, str], ...]
    version: str
    """Empty for the target's own, since an upstream may hold the same model under another number."""
    parameters: AnswerParameters | None


def marks_of(origin: Origin, target: Target, own_name: str) -> Marks:
    return _marks(origin[:-1], target.model.version, target.digest, own_name)  # all but the network's time


@lru_cache(maxsize=1024)
def _marks(fields: tuple[Any, ...], own_version: str, own_digest: str, own_name: str) -> Marks:
    origin = Origin(*fields)
    if origin.digest and own_digest:
        is_other = origin.digest != own_digest
    else:
        is_other = bool(own_version and origin.version not in ("", own_version) and not origin.degraded)
    served_by, quality = origin.served_by or own_name, "degraded" if origin.degraded else "full"
    headers = {
        "Duetime-Served-By": served_by,
        "Duetime-Quality": quality,
        "Duetime-Place": origin.place,
        "Duetime-Reason": origin.reason,
    }
    parameters: AnswerParameters = {
        "served_by": served_by,
        "quality": quality,
        "place": origin.place,
        "reason": origin.reason,
    }
    if origin.model:
        parameters["fallback"] = origin.model
    if is_other:
        parameters["other_version"] = True
    return Marks(
        header_lines(headers),
        tuple((name.lower(), value) for name, value in headers.items()),
        origin.version if is_other or not own_version else "",
        None if origin.place == LOCAL else parameters,
    )
