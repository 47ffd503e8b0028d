"""Simulate 1,000 edges that spill at once on one centre, and the loss of one region among many.

Every figure is simulated, and the same for the same seed. Deadlines are 100 ms.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.simulated.fleets import DEADLINE_NS, END_NS, LOSS_NS, RoundTrips, region_lost, stampede
from benchmarks.simulated.world import MS, S, between, quantile_ms, shares
from benchmarks.tables import read_table

EDGES, BURST_NS = 1000, 2 * S
IN_REACH_MS = 0.8 * DEADLINE_NS / MS  # a longer round trip leaves too little for a wait and a run


def read_round_trips(path: Path) -> dict[str, RoundTrips]:
    """For each cloud."""
    table = read_table(path, texts=["cloud", "src", "dst"], numbers=["avg_ms"])
    clouds: dict[str, dict[str, dict[str, float]]] = {}
    for cloud, source, target, trip_ms in zip(*table.values(), strict=True):
        if source or target:  # a row of totals has neither
            clouds.setdefault(cloud.lower(), {}).setdefault(source.lower(), {})[target.lower()] = trip_ms
    for cloud, trips in clouds.items():
        for source, row in trips.items():
            if missing := trips.keys() - row.keys():
                raise BenchmarkError(f"{path} has no round trip in {cloud} from {source} to {min(missing)}")
    return dict(clouds)


def print_stampedes(seed: int) -> None:
    for title, share, ladder in (("twice", 2, False), ("half of", 0.5, False), ("half of", 0.5, True)):
        result = stampede(EDGES, share, BURST_NS, seed, ladder=ladder)
        got = shares(result.calls)
        print(
            f"{EDGES:,} edges with {'a' if ladder else 'no'} ladder, and a centre for {title} their excess: "
            f"of {len(result.calls):,}, {got['on_time']:.2%} on time, {got['degraded']:.2%} degraded, "
            f"{got['refused']:.2%} refused, {got['expired']:.2%} expired; the centre was asked for "
            f"{result.centre_asked:.0%} of its capacity, and gave {result.centre_use:.0%}"
        )


def print_losses(cloud: str, trips: RoundTrips, seed: int) -> None:
    """Every second region serves. The one that is lost is that which is nearest to the most callers."""
    serving = sorted(trips)[::2]
    nearest = {region: sorted(serving, key=row.__getitem__) for region, row in trips.items()}
    lost = max(serving, key=[order[0] for order in nearest.values()].count)
    covered = [r for r in trips if any(trips[r][each] <= IN_REACH_MS for each in serving if each != lost)]
    moved = [region for region in covered if nearest[region][0] == lost]
    if not moved:
        raise BenchmarkError(f"no caller in {cloud} has a second region within {IN_REACH_MS:g} ms")
    print(f"{cloud}: callers in {len(trips)} regions, and {len(serving)} that serve; {lost} is lost")
    for how in ("dead", "frozen"):
        calls = region_lost(trips, serving, lost, how, DEADLINE_NS, seed)
        for title, regions in (
            ("that had it nearest", moved),
            ("with another in reach", covered),
            ("in all", trips),
        ):
            pooled = [call for region in regions for call in calls[region]]
            before, after = (
                between(pooled, 0, LOSS_NS - DEADLINE_NS),
                between(pooled, LOSS_NS - DEADLINE_NS, END_NS),
            )
            print(
                f"  {how}, the {len(regions)} regions {title}: "
                f"on time {shares(before)['on_time']:.2%} before and {shares(after)['on_time']:.2%} after; "
                f"p50 {quantile_ms(before, 0.5):.0f} ms and {quantile_ms(after, 0.5):.0f} ms"
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulated", description=__doc__)
    parser.add_argument("--regions", type=Path, metavar="FILE", help="a CSV file: cloud, src, dst, avg_ms")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    arguments = parser.parse_args()
    clouds = read_round_trips(arguments.regions) if arguments.regions else {}
    print("Simulated, not measured.")
    for cloud, trips in clouds.items():
        print_losses(cloud, trips, arguments.seed)
    if not clouds:
        print("The loss of a region is left out: give round trips with --regions.")
    print_stampedes(arguments.seed)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
