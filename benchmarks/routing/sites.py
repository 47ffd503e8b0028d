"""The edge and the centre, and how much the edge can serve.

The edge runs the real MiniLM on the servers' core. A request is 16 tokens in JSON, and asks for its 24 KB
answer as a binary tensor. The centre is a node on the load's core, which also carries the link. There a
sleeping model with MiniLM's tensors stands in for an accelerator. Every path's answer is checked first.

Capacity is the best closed-loop rate of an edge with no upstream, over a few connection counts.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.calls import checked_answer, infer
from benchmarks.errors import BenchmarkError
from benchmarks.folders import link_model, scratch_folder
from benchmarks.load import closed_loop
from benchmarks.measure import Figure, Options
from benchmarks.minilm import TOKENS, minilm_workload
from benchmarks.models import Workload
from benchmarks.routing import CLOUD_ONLY, DEADLINE_MS, EDGE_ONLY, ROUTED
from benchmarks.routing.link import link_to, round_trip
from benchmarks.routing.stand_ins import CENTRE_BATCH_MS, CENTRE_ROW_MS, sleeping_minilm
from benchmarks.servers import Duetime, Server, serve

SIXTEEN_TOKENS = (TOKENS[0], *TOKENS[1:-1] * 7, TOKENS[-1])
BATCHED_CONNECTIONS = (4, 8, 12)  # more would wait past the deadline
CHECK_DEADLINE = "1s"


@dataclass(frozen=True)
class Centre:
    server: Server
    near_port: int  # the link's other end


@dataclass(frozen=True)
class Sites:
    """Starts edges and centres."""

    options: Options
    minilm: Workload
    stand_in: Workload
    repository: Path
    cache: Path

    @contextlib.contextmanager
    def centre(self) -> Iterator[Centre]:
        setting = Duetime(deadline_ms=DEADLINE_MS)
        with serve(setting, self.stand_in, self.options.load_core) as server, link_to(server.port) as port:
            checked_answer(self.minilm, *infer(port, self.minilm))
            yield Centre(server, port)

    @contextlib.contextmanager
    def edge(self, centre: Centre | None = None, max_batch: int | None = None) -> Iterator[int]:
        serving = (self.repository, *upstream_flags([centre.near_port] if centre else []))
        setting = Duetime(max_batch, cache=self.cache, serving=serving, deadline_ms=DEADLINE_MS)
        with serve(setting, self.minilm, self.options.server_core) as server:
            # The check that `serve` makes is patient, so a routed edge may leave it to the centre.
            checked_answer(self.minilm, *infer(server.port, self.minilm, CHECK_DEADLINE))
            yield server.port

    @contextlib.contextmanager
    def rivals(self, centre: Centre) -> Iterator[dict[str, int]]:
        with self.edge(centre) as routed, self.edge() as alone:
            yield {ROUTED: routed, EDGE_ONLY: alone, CLOUD_ONLY: centre.near_port}

    def capacity(self, port: int, connections: Sequence[int]) -> float:
        rate = max(closed_loop(port, self.minilm, count, self.options.seconds).rate for count in connections)
        if not rate:
            raise BenchmarkError(f"the edge answered nothing within {DEADLINE_MS} ms, so it has no capacity")
        return rate

    def describe(self, name: str, centre: Centre) -> list[Figure]:
        note = f"and {CENTRE_ROW_MS} ms a row: a sleeping model stands in for an accelerator"
        return [
            Figure(f"{name}: a batch at the centre", CENTRE_BATCH_MS, "ms", note=note),
            round_trip(name, centre.near_port, centre.server.port, self.minilm),
        ]


@contextlib.contextmanager
def prepared_sites(options: Options) -> Iterator[Sites]:
    minilm = minilm_workload(SIXTEEN_TOKENS, binary_answer=True)
    with scratch_folder() as scratch:
        repository = link_model(scratch / "models", minilm)
        yield Sites(options, minilm, sleeping_minilm(scratch, minilm), repository, scratch / "cache")


def upstream_flags(ports: Sequence[int]) -> tuple[str, ...]:
    return tuple(word for port in ports for word in ("--upstream", f"http://127.0.0.1:{port}"))
