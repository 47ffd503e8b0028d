"""Duetime, a latency-first inference server.

The interface is the `duetime` command, its configuration file and its HTTP routes. Every module is internal.
"""

__version__ = "0.1.0"
