"""grpcio's binding to gRPC's C core, which is the layer under both of its own servers.

Those servers accept one call at a time, each through several hops between threads. Under load, calls then
queue where the scheduler cannot see them and reach it one by one, so nothing is batched or refused, and
each costs about five times the processor time. The binding is not a public interface: the tests run it
against a real client, and `GrpcServer` turns a mismatch into an error at start-up.
"""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any

# Both are read once, as grpcio loads.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it would log each failed handshake, in a form of its own
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # every child of a node starts a new program at once

grpc: Any = importlib.import_module("grpc")
core: Any = importlib.import_module("grpc._cython.cygrpc")


@contextlib.contextmanager
def threads_that_wait_their_turn() -> Iterator[None]:
    """Threads that start within this do not push others off a core when they wake.

    Every reply wakes gRPC's threads. If they displaced the event loop each time, it would lose a third of
    its rate to the switches.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                if os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                    stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
