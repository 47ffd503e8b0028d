"""How long to wait before connecting again. This is pure."""

FIRST_S, LAST_S = 0.1, 3.0
FORGOTTEN_NS = 20 * 10**9  # longer than any attempt that fails


class Backoff:
    def __init__(self) -> None:
        self._pause_s = FIRST_S
        self._failed_ns: int | None = None

    def pause_s(self, now_ns: int) -> float:
        """A connection has failed or ended. It goes by the time between those, as one may fail once made."""
        is_recent = self._failed_ns is not None and now_ns - self._failed_ns < FORGOTTEN_NS
        self._pause_s, self._failed_ns = min(self._pause_s * 2, LAST_S) if is_recent else FIRST_S, now_ns
        return self._pause_s
