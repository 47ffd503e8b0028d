"""The gzip and deflate content codings."""

import zlib

from duetime.config.units import format_size
from duetime.errors import Invalid, TooLarge, Unsupported, quoted

MAX_GZIP_MEMBERS = 64

_SMALL_BODY = 1024
_WINDOW_BITS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}


def decompress(body: bytes, content_encoding: bytes, limit: int) -> bytes:
    coding = content_encoding.strip().lower()
    if coding in (b"", b"identity"):
        return body
    if coding not in _WINDOW_BITS:
        raise Unsupported(f"Content-Encoding {quoted(coding)} is not supported; use gzip or deflate")
    plain = b""
    for _ in range(MAX_GZIP_MEMBERS):
        stream = zlib.decompressobj(_WINDOW_BITS[coding])
        try:
            plain += stream.decompress(body, limit + 1 - len(plain))
        except zlib.error as error:
            raise Invalid(
                f"the body is not the {coding.decode()} data that it claims to be: {error}"
            ) from None
        if len(plain) > limit:
            raise TooLarge(
                f"the body is over {format_size(limit)} once decompressed; send less, or raise max_body"
            )
        if not stream.eof:
            raise Invalid(f"the {coding.decode()} data in the body is cut short")
        body = stream.unused_data
        if not body:
            return plain
    raise Invalid(f"the body has more than {MAX_GZIP_MEMBERS} compressed members")


def choose_coding(accept_encoding: bytes) -> bytes | None:
    """The coding that the caller likes best, of those we have. None is to send the body as it is."""
    best, best_weight = None, 0.0
    for entry in accept_encoding.lower().translate(None, b" \t").split(b","):
        coding, _, written = entry.partition(b";q=")
        try:
            weight = float(written or 1)
        except ValueError:
            continue
        if coding in (b"gzip", b"deflate", b"identity") and weight > best_weight:
            best, best_weight = coding, weight
    return None if best == b"identity" else best


def compress(body: bytes, coding: bytes) -> bytes:
    # Most HTTP libraries ask for gzip unbidden, and clearing full-size tables costs more than a small model.
    window_bits, memory_level = _WINDOW_BITS[coding], zlib.DEF_MEM_LEVEL
    if len(body) <= _SMALL_BODY:
        window_bits, memory_level = window_bits - 5, 2
    stream = zlib.compressobj(zlib.Z_BEST_SPEED, zlib.DEFLATED, window_bits, memory_level)
    return stream.compress(body) + stream.flush()
