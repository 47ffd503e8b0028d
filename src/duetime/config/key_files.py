"""API keys, from the environment and from files. Never from flags, which any user of the host can list."""

import os
import re
from pathlib import Path

from duetime.config.text_files import read_text
from duetime.errors import SetupError

MAX_KEY_LENGTH = 512

_KEY = re.compile(rf"[!-~]{{1,{MAX_KEY_LENGTH}}}")
_RULE = f"a key is up to {MAX_KEY_LENGTH} ASCII letters, digits and signs, with no space"


def read_keys(variable: str | None, file: Path | None) -> tuple[str, ...]:
    """No message repeats a key. A source that is given but empty is an error, lest the node start open."""
    keys = []
    if variable and (listed := os.environ.get(variable)) is not None:
        keys = [key.strip() for key in listed.split(",") if key.strip()]
        if not keys:
            raise SetupError(f"{variable} is set but empty; give it a key, or unset it")
        if not all(map(_KEY.fullmatch, keys)):
            raise SetupError(f"{variable}: {_RULE}; separate several with commas")
    if file is not None:
        lines = [(number, line.strip()) for number, line in enumerate(read_text(file).split("\n"), 1)]
        lines = [(number, line) for number, line in lines if line and not line.startswith("#")]
        if not lines:
            raise SetupError(f"{file} holds no key; write one on each line")
        for number, line in lines:
            if not _KEY.fullmatch(line):
                raise SetupError(f"{file}, line {number}: {_RULE}; start a comment's line with #")
            keys.append(line)
    return tuple(keys)
