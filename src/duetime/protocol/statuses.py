"""The one table from errors to statuses, and the form of an error's body."""

from functools import lru_cache

import msgspec

from duetime import errors

HTTP_STATUS = {
    errors.Invalid.code: 400,
    errors.NotFound.code: 404,
    errors.TooLarge.code: 413,
    errors.Unsupported.code: 415,
    errors.Refused.code: 429,
    errors.Failed.code: 500,
    errors.Unavailable.code: 503,
    errors.Expired.code: 504,
}


@lru_cache(maxsize=256)  # under overload the same refusal goes out many thousand times a second
def error_body(code: str, message: str) -> bytes:
    return msgspec.json.encode({"error": message, "code": code})
