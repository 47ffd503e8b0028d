"""The demo in words and figures: ASCII, within 80 columns. Shares are over the requests offered."""

import textwrap
from typing import Any

from duetime.demo.script import CENTRE_RUN_MS, DEADLINE_MS, EDGE_RUN_MS, FALLBACK_RUN_MS, PHASES, RTT_MS
from duetime.demo.tally import DEADLINE_NS, MISSES, PLACES, Counts, Stretch, Tally

WIDTH = 79
NOTABLE_LAG_NS = DEADLINE_NS // 5

_ROW = "{:<8}{:>8}{:>7}{:>8}{:>9}{:>7}{:>9}{:>9}{:>7}{:>7}"


def opening() -> list[str]:
    edge = f"{EDGE_RUN_MS} ms a request; fallback model {FALLBACK_RUN_MS} ms"
    return [
        f"Two real Duetime nodes on this machine, and {DEADLINE_MS} ms to answer each request.",
        "Models that sleep stand in for accelerators, and the link's delay is emulated.",
        "",
        f"  callers --> edge {f' {RTT_MS} ms round trip ':-^39}> centre",
        f"              {edge:<46}{CENTRE_RUN_MS} ms a batch",
        "",
    ]


def share(count: int, offered: int) -> str:
    """Rounding never makes some look like all, or like none."""
    if count in (0, offered):
        return "100%" if count else "0%"
    return f"{min(max(100 * count / offered, 0.1), 99.9):.1f}%"


def caption(stretch: Stretch) -> str:
    return f"{stretch.phase.name}: {stretch.phase.story}"


def outcome(counts: Counts) -> str:
    parts = [(place, counts.ends[place]) for place in PLACES] + [("missed", counts.missed)]
    return ", ".join(f"{name} {share(count, counts.offered)}" for name, count in parts if count)


def table(tally: Tally) -> list[str]:
    """A heading, a row for each phase, and their sum."""
    begun = {stretch.phase: stretch.counts for stretch in tally.stretches}
    return [
        _ROW.format("", "offered", *PLACES, "missed", "on time", "degraded", "p50 ms", "p99 ms"),
        *(_row(phase.name, begun.get(phase, Counts())) for phase in PHASES),
        _row("all", tally.total),
    ]


def _row(name: str, counts: Counts) -> str:
    if not counts.offered:
        return name
    numbers = (counts.offered, *(counts.ends[place] for place in PLACES), counts.missed)
    return _ROW.format(
        name,
        *(f"{number:,}" for number in numbers),
        *(share(count, counts.offered) for count in (counts.on_time, counts.degraded)),
        *(f"{counts.percentile_ms(percent):.0f}" for percent in (50, 99)),
    )


def closing(tally: Tally) -> list[str]:
    total = tally.total
    answered = total.on_time + total.degraded
    text = (
        f"{answered:,} of {total.offered:,} requests ({share(answered, total.offered)}) were answered within "
        f"{DEADLINE_MS} ms: {share(total.on_time, total.offered)} on time by the full model, and "
        f"{share(total.degraded, total.offered)} by the smaller fallback, marked as degraded."
    )
    if total.missed:
        misses = ", ".join(f"{total.ends[miss]:,} {miss}" for miss in MISSES if total.ends[miss])
        text += f" Missed: {misses}."
        if tally.worst_lag_ns > NOTABLE_LAG_NS:
            text += (
                f" This machine was busy: the demo itself sent up to {tally.worst_lag_ns / 1e6:,.0f} ms "
                "behind its plan, which counts against the deadline."
            )
    return [
        *textwrap.wrap(text, WIDTH),
        "",
        "To do the same with your own model, at the centre and then at the edge:",
        "  duetime serve model.onnx --host 0.0.0.0",
        f"  duetime serve model.onnx --deadline {DEADLINE_MS}ms --upstream http://CENTRE:8000",
    ]


def summary(tally: Tally) -> dict[str, Any]:
    phases = [
        {
            "name": stretch.phase.name,
            "rate": stretch.phase.rate,
            "duration_s": round(((stretch.end_ns or tally.now_ns) - stretch.start_ns) / 1e9, 3),
            **stretch.counts.summary(),
        }
        for stretch in tally.stretches
    ]
    return {
        "deadline_ms": DEADLINE_MS,
        "emulated_rtt_ms": RTT_MS,
        "model_sleep_ms": {"edge": EDGE_RUN_MS, "centre": CENTRE_RUN_MS, "fallback": FALLBACK_RUN_MS},
        "worst_send_lag_ms": round(tally.worst_lag_ns / 1e6, 1),
        "phases": phases,
        "total": tally.total.summary(),
    }
