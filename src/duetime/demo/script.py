"""What the demo sets up and does. No result is here: those are all measured."""

from dataclasses import dataclass

DEADLINE_MS = 100
RTT_MS = 30
EDGE_RUN_MS = 10  # for one request
CENTRE_RUN_MS = 4  # for a batch
FALLBACK_RUN_MS = 1  # for a batch

EDGE_RATE = 1000 // EDGE_RUN_MS
CALM_RATE = 30
PEAK_RATE = EDGE_RATE * 5 // 2


@dataclass(frozen=True)
class Phase:
    name: str
    rate: int
    share: float
    """Of the demo's duration."""
    story: str


CALM = Phase("calm", CALM_RATE, 0.2, f"{CALM_RATE} requests a second; the edge can run at most {EDGE_RATE}")
BURST = Phase(
    "burst", PEAK_RATE, 0.25, f"{PEAK_RATE} a second, {PEAK_RATE / EDGE_RATE:g} times what the edge can run"
)
OUTAGE = Phase("outage", PEAK_RATE, 0.25, f"still {PEAK_RATE} a second, and the centre is killed (SIGKILL)")
RECOVERY = Phase("recovery", PEAK_RATE, 0.3, f"still {PEAK_RATE} a second, and a new centre is up")
PHASES = (CALM, BURST, OUTAGE, RECOVERY)
