"""Duetime's benchmarks: its targets, measured beside mosec and Triton. Run `python -m benchmarks --help`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before ONNX Runtime is imported, here or in any server
