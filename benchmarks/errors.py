"""The one error that the harness reports without a traceback."""


class BenchmarkError(Exception):
    """A measurement cannot be taken. The message gives the cause and what to do."""
