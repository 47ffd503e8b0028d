"""Whether a calm edge answers for itself, and quickly: at least 90% of requests under 20 ms.

Each round measures the capacity of an edge with `--max-batch 1`, and at once offers the three rivals 40% of
it, with Poisson arrivals. Rounds are long, so there are a fifth of --rounds.
"""

from benchmarks.measure import Options, Result
from benchmarks.routing.figures import capacity_figure, side_by_side
from benchmarks.routing.runs import as_json, by_rival, poisson_arrivals, take_turns
from benchmarks.routing.sites import prepared_sites

NAME = "calm edge"
ROUNDS_SHARE = 1 / 5
RUN_LENGTHS = 5  # a run lasts this many times --seconds
UNBATCHED_CONNECTIONS = (2,)  # one to run, and one waiting
LOAD = 0.4
QUICK_MS, QUICK_TARGET = 20, 90


def edge_calm(options: Options) -> Result:
    capacities, rounds = [], []
    with (
        prepared_sites(options) as sites,
        sites.centre() as centre,
        sites.rivals(centre) as ports,
        sites.edge(max_batch=1) as unbatched,
    ):
        setup = sites.describe(NAME, centre)
        for index in range(options.share_of_rounds(ROUNDS_SHARE)):
            capacities.append(sites.capacity(unbatched, UNBATCHED_CONNECTIONS))
            rate = LOAD * capacities[-1]
            arrivals_s = poisson_arrivals(rate, RUN_LENGTHS * options.seconds, index)
            rounds.append(take_turns(f"{NAME} at {rate:.0f}/s", ports, sites.minilm, arrivals_s, index))
    runs = by_rival(rounds)
    figures = [
        *side_by_side(NAME, runs, QUICK_TARGET, QUICK_MS),
        capacity_figure(f"{NAME}: unbatched capacity", capacities),
        *setup,
    ]
    return Result(figures, {"capacities": capacities, **as_json(runs)})
