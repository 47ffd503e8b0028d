"""The one table from errors to statuses, and the form of an error's body."""

from functools import lru_cache

import msgspec

from duetime import errors

_STATUSES = {
    errors.Invalid.code: (400, "INVALID_ARGUMENT"),
    errors.Unauthenticated.code: (401, "UNAUTHENTICATED"),
    errors.Forbidden.code: (403, "PERMISSION_DENIED"),
    errors.NotFound.code: (404, "NOT_FOUND"),
    errors.TooLarge.code: (413, "RESOURCE_EXHAUSTED"),
    errors.Unsupported.code: (415, "UNIMPLEMENTED"),
    errors.Blocked.code: (422, "FAILED_PRECONDITION"),
    errors.Refused.code: (429, "RESOURCE_EXHAUSTED"),  # never UNAVAILABLE, which kserve's client retries
    errors.Failed.code: (500, "INTERNAL"),
    errors.Unavailable.code: (503, "UNAVAILABLE"),
    errors.Expired.code: (504, "DEADLINE_EXCEEDED"),
}
HTTP_STATUS = {code: http for code, (http, _) in _STATUSES.items()}
GRPC_STATUS = {code: grpc for code, (_, grpc) in _STATUSES.items()}


@lru_cache(maxsize=256)  # under overload the same refusal goes out many thousand times a second
def error_body(code: str, message: str, reason: str | None = None) -> bytes:
    return msgspec.json.encode({"error": message, "code": code} | ({"reason": reason} if reason else {}))
