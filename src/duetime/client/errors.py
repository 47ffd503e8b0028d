"""The one error that no server sends."""

from duetime.errors import RequestError


class Unreachable(RequestError):
    """No connection could be made, or no whole reply came. The request may have run."""

    code = "unreachable"
