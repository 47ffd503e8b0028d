"""Why a server cannot be used, in words that follow its name.

A server's own words are never passed on, since they may repeat a key or a password.
"""

import os
import re
import socket
import ssl

from hiredis import ReplyError

from duetime.errors import one_line


class Down(Exception):
    """It may be back by itself."""


class Misconfigured(Down):
    """Somebody has to change a setting, here or on the server."""


class Closed(Down):
    """One connection has gone, which says little about the server."""


class Oversized(Closed):
    """We hung up on a reply that would not end."""


NOT_REDIS = "does not answer as Redis does; check the url's port, and whether it needs rediss://"
IN_A_CLUSTER = "is a node of a cluster; set cluster = true"

_REFUSALS: dict[str, tuple[type[Down], str]] = {
    "LOADING": (Down, "is loading its data"),
    "BUSY": (Down, "is busy with a script; wait for it, or end it with SCRIPT KILL"),
    "MASTERDOWN": (Down, "is a replica that has lost its primary"),
    "CLUSTERDOWN The": (Down, "says that the cluster is down; see CLUSTER INFO"),
    "ERR max number of clients": (Down, "has too many clients; raise its maxclients"),
    "DENIED": (Misconfigured, "is in protected mode; give it a password, and name that in password_env"),
    "NOAUTH": (Misconfigured, "asks for a password; name the variable that holds it in {variable}"),
    "WRONGPASS": (Misconfigured, "refused the user or the password; check {variable}"),
    "ERR invalid password": (Misconfigured, "refused the password; check {variable}"),
    "ERR (Client sent )?AUTH": (Misconfigured, "has no password; leave {variable} out"),
    "ERR DB index|ERR SELECT": (Misconfigured, "has no database of that number; check the end of the url"),
    "ERR This instance has cluster": (Misconfigured, "is not a node of a cluster; leave cluster out"),
    "ERR unknown command .(?i:sentinel)": (Misconfigured, "is not a sentinel; give the sentinels' urls"),
    "ERR unknown command .(?i:hmget|get|select|cluster)": (
        Misconfigured,
        'does not serve keys; if it is a sentinel, set sentinel = "NAME"',
    ),
}
_FORBIDDEN = re.compile(r"NOPERM .* to run the '(hmget|get|select|cluster|sentinel)(\|[a-z-]{1,40})?'")


def refusal(error: ReplyError, variable: str = "password_env") -> Down | None:
    """None for an error that may concern one key only."""
    text = str(error)
    if command := _FORBIDDEN.match(text):
        name = command[1] + (command[2] or "")
        return Misconfigured(f"does not let this user run {name.upper()}; add +{name} to its ACL")
    for start, (kind, problem) in _REFUSALS.items():
        if re.match(start, text):
            return kind(problem.format(variable=variable))
    return None


def code_of(error: ReplyError) -> str:
    code = re.match(r"[A-Z]{1,20}\b", str(error))
    return code[0] if code else "ERR"


def unreachable(error: Exception) -> Down:
    if isinstance(error, ssl.SSLCertVerificationError):
        return Misconfigured(
            f"has a certificate that fails the check ({error.verify_message}); "
            "give its authority in ca, and a host that it names in url"
        )
    if isinstance(error, ssl.SSLError):
        if re.search("ALERT.*(CERTIFICATE|UNKNOWN_CA)", str(error)):
            return Misconfigured("wants a client certificate that it trusts; set client_cert and client_key")
        return Down(f"failed at TLS ({one_line(error)}); check that its port is the one for TLS")
    number = error.errno if isinstance(error, OSError) and not isinstance(error, socket.gaierror) else None
    cause = os.strerror(number) if number else one_line(error)
    return Down(f"cannot be reached ({cause}); check that it runs, and the url")
