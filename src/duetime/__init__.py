"""Duetime, a latency-first inference server.

The interface is the `duetime` command, its configuration file and its HTTP routes. Every module is internal.
"""

from duetime.version import __version__

__all__ = ["__version__"]
