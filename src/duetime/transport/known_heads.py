"""Request heads that have been parsed before.

A client sends the same few heads over and over, and parsing one takes a dozen calls from httptools into
Python: as long as a small model runs, and half the cost of a refusal. So a read that is exactly a known head
and its body skips the parser. The key is the head's bytes, so a hit means just what a parse would.
"""

from duetime.transport.exchange import Exchange

MAX_HEADS = 1024
MAX_HEAD = 1024

# The method, the target, the headers (shared, so never to be changed) and the length of the body.
KnownHead = tuple[bytes, bytes, dict[bytes, bytes], int]


class KnownHeads(dict[bytes, KnownHead]):
    def learn(self, head: bytes, rest: bytes, parsed: Exchange) -> None:
        """`head + rest` was given to an idle parser, which made one whole request of it."""
        if (
            parsed.body == rest
            and not parsed.connection_header
            and b"transfer-encoding" not in parsed.headers
        ):
            if len(self) >= MAX_HEADS:
                self.clear()
            self[head] = (parsed.method, parsed.target, parsed.headers, len(rest))
