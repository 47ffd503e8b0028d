"""The digest of a pipeline's configuration.

It covers the settings as they were understood, so not spelling or comments, and the source of each function's
file. It leaves out secrets, folders, the log's own settings, and whatever has its default: a release that
adds a setting then changes no digest.
"""

import hashlib
import json
from dataclasses import fields, is_dataclass
from pathlib import Path

from duetime.config.built_in_settings import TextSettings
from duetime.config.pipeline_settings import PipelineSettings

_LEFT_OUT = ("log", "secrets")


def configuration_digest(settings: PipelineSettings) -> str:
    return hashlib.sha256(json.dumps(_plain(settings), default=str).encode()).hexdigest()


def _plain(value: object) -> object:
    if is_dataclass(value):
        # A field that is not shown is a secret, or else a function's source.
        shown = [each for each in fields(value) if each.repr or each.name == "source"]
        chosen = {
            each.name: given
            for each in shown
            if each.name not in _LEFT_OUT and (given := getattr(value, each.name)) not in (each.default, {})
        }
        if isinstance(value, TextSettings) and "://" not in value.tokenizer:
            chosen["tokenizer"] = Path(value.tokenizer)
        return {name: _plain(chosen[name]) for name in sorted(chosen)}
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    return value.name if isinstance(value, Path) else value
