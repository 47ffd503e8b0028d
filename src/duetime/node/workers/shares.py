"""Divides the machine's cores and GPUs between a node's workers."""

import logging
import os
import sys

from duetime.config.settings import ServerSettings
from duetime.node.hardware import Share
from duetime.runtimes.cores import available_cores
from duetime.runtimes.gpus import gpu_count

log = logging.getLogger(__name__)


def divide_machine(settings: ServerSettings) -> list[Share]:
    cores = available_cores()
    if settings.workers > (budget := min(settings.threads or cores, cores)):
        log.warning(
            "%d workers share %d cores, so each will misjudge its time; use fewer", settings.workers, budget
        )
    cpus = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    # Under a quota, or a smaller budget, the CPUs that we would choose may be the ones that are busy.
    return divide(settings.workers, budget, cores, cpus if len(cpus) == budget else [], gpu_count())


def divide(workers: int, budget: int, cores: int, cpus: list[int], gpus: int) -> list[Share]:
    shares = []
    for worker in range(workers):
        first, last = (budget * index // workers for index in (worker, worker + 1))
        shares.append(
            Share(
                worker,
                cores=max(last - first, 1),
                gpus=tuple(range(worker, gpus, workers)),
                one_core=cores <= workers or (bool(cpus) and last - first == 1),
                cpus=tuple(cpus[first:last]) if 1 < workers <= budget else (),
            )
        )
    return shares
