"""The bounds on what a caller can make the server hold, and for how long. httptools has none of its own."""

from dataclasses import dataclass

from duetime.config.settings import SECOND_NS

MAX_HEAD = 64 * 2**10
MAX_CHUNKS = 2**16
MAX_CHUNK_FRAMING = 2**20  # sizes, extensions and trailers together
MAX_PIPELINED = 64  # requests at work on one connection; the rest wait unread
MAX_UPLOADING = 2**30  # bodies still arriving, on all connections together

HEAD_TIMEOUT_NS = 10 * SECOND_NS
BODY_TIMEOUT_NS = 30 * SECOND_NS  # of silence; and in all, plus the time that the body earns:
BODY_NS_PER_BYTE = SECOND_NS // 1024
WRITE_TIMEOUT_NS = 30 * SECOND_NS  # with no progress
LINGER_NS = 10 * SECOND_NS  # for the caller to read a last reply and close


@dataclass(slots=True)
class Uploads:
    """The room for request bodies, shared by all connections."""

    max_body: int
    held: int = 0
