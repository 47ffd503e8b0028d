"""grpcio's binding to gRPC's C core, which is the layer under both of its own servers.

Those servers accept one call at a time, each through several hops between threads. Under load, calls then
queue where the scheduler cannot see them and reach it one by one, so nothing is batched or refused, and
each costs about five times the processor time. The binding is not a public interface: the tests run it
against a real client, and `GrpcServer` turns a mismatch into an error at start-up.
"""

import importlib
import os
from typing import Any

# Both are read once, as grpcio loads.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it would log each failed handshake, in a form of its own
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # every child of a node starts a new program at once

grpc: Any = importlib.import_module("grpc")
core: Any = importlib.import_module("grpc._cython.cygrpc")
