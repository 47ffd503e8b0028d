"""Readers for the values of the configuration file. Each raises a ValueError that says what it expected."""

import re
from collections.abc import Callable
from typing import Any

from duetime.config.settings import VersionPolicy
from duetime.errors import quoted

Reader = Callable[[Any], Any]

MAX_CANARIES = 16


def shown(value: object) -> str:
    return quoted(value) if isinstance(value, str) else str(value)[:80]


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError(f"expected one line of text in quotes, got {shown(value)}")
    return value.strip()


def text_or_none(value: object) -> str | None:
    return None if text(value).lower() == "none" else text(value)


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false, got {shown(value)}")
    return value


def whole(lowest: int, highest: int) -> Reader:
    def read(value: object) -> int:
        if type(value) is not int or not lowest <= value <= highest:
            raise ValueError(f"expected a whole number from {lowest} to {highest}, got {shown(value)}")
        return value

    return read


def with_unit(parse: Callable[[str], int], *, zero_allowed: bool = False) -> Reader:
    def read(value: object) -> int:
        amount = parse(str(value))
        if not (amount or zero_allowed):
            raise ValueError(f"expected more than zero, got {shown(value)}")
        return amount

    return read


def one_of(*choices: str) -> Reader:
    def read(value: object) -> str:
        if (choice := text(value).lower()) not in choices:
            *most, last = (f'"{each}"' for each in choices)
            raise ValueError(f"expected {', '.join(most)} or {last}, got {shown(value)}")
        return choice

    return read


def numbers(value: object) -> dict[str, float]:
    if not isinstance(value, dict) or not all(
        isinstance(number, float) or (isinstance(number, int) and -(2**63) <= number < 2**64)
        for number in value.values()
    ):
        raise ValueError(f"expected a table of numbers, such as {{ input_ids = 1 }}, got {shown(value)}")
    return value


def amount(example: str) -> Reader:
    def read(value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e9:
            raise ValueError(f"expected a number of 0 or more, such as {example}, got {shown(value)}")
        return float(value)

    return read


def names(value: object) -> tuple[str, ...]:
    if not (value and isinstance(value, list | str)):
        raise ValueError(f'expected a list of names, such as ["score"], got {shown(value)}')
    return tuple(map(text, [value] if isinstance(value, str) else value))


def outputs(value: object) -> dict[str, Any]:
    if not (value and isinstance(value, dict)):
        raise ValueError(f"expected a table of outputs, such as {{ risk = 0.5 }}, got {shown(value)}")
    return value


def gpus(value: object) -> tuple[int, ...]:
    if not isinstance(value, list):
        raise ValueError(f"expected a list of GPU numbers, such as [0, 1], got {shown(value)}")
    return tuple(sorted(set(map(whole(0, 255), value))))


def header_name(value: object) -> str:
    if not re.fullmatch(r"[a-z0-9_.-]{1,100}", name := text(value).lower()):
        raise ValueError(f'expected the name of a header, such as "X-User-Id", got {shown(value)}')
    return name


def version(value: object) -> str:
    if isinstance(value, float) or not re.fullmatch(r"[0-9]{1,18}", str(value).strip()):
        raise ValueError(f"expected the number of a version, got {shown(value)}")
    return str(int(str(value)))


def version_policy(value: object) -> VersionPolicy:
    if isinstance(value, list) and value:
        return VersionPolicy(None, tuple(dict.fromkeys(map(version, value))))
    if match := re.fullmatch(r"all|latest(?: +([1-9][0-9]{0,3}))?", str(value).strip().lower()):
        return VersionPolicy(None if match[0] == "all" else int(match[1] or 1))
    raise ValueError(f'expected "latest", "latest 2", "all" or a list such as [1, 3], got {shown(value)}')


def canary(value: object) -> dict[str, float]:
    expected = f'expected a table of up to {MAX_CANARIES} versions and shares, such as {{ 2 = "10%" }}'
    if not isinstance(value, dict) or len(value) > MAX_CANARIES:
        raise ValueError(f"{expected}, got {shown(value)}")
    shares = {}
    for number, share in value.items():
        if not (match := re.fullmatch(r"\s*([0-9]{1,3}(?:\.[0-9]{1,6})?)\s*%\s*", str(share))):
            raise ValueError(f"{expected}, got the share {shown(share)}")
        shares[version(number)] = float(match[1]) / 100
    if sum(shares.values()) > 1 + 1e-9:
        raise ValueError(f"expected shares of at most 100% in all, got {100 * sum(shares.values()):g}%")
    return shares


def as_given(value: object) -> object:
    """For a value that is read later, once more is known."""
    return value
