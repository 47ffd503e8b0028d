"""Reading decision logs, and replaying them with the real command."""

import json
import subprocess

from tests.support.node import COMMAND, wait_for


def log_table(*lines, pipeline="payment"):
    return f'\n[pipelines.{pipeline}.log]\npath = "decisions"\n' + "\n".join(lines) + "\n"


def _strict(word):
    raise AssertionError(f"{word} is not JSON")


def records_in(folder, kind="decision"):
    """Of the whole lines."""
    lines = [line for path in sorted(folder.glob("*.jsonl")) for line in path.read_bytes().split(b"\n")[:-1]]
    records = [json.loads(line, parse_constant=_strict) for line in lines]
    return [record for record in records if record["kind"] == kind]


def record_of(folder, request_id):
    (record,) = wait_for(lambda: [each for each in records_in(folder) if each["id"] == request_id])
    return record


def replay(*arguments, **options):
    return subprocess.run(
        [*COMMAND, "replay", *map(str, arguments)], capture_output=True, text=True, **options
    )
