"""The node's two streams: what start-up announces, on standard output, and its log, on standard error."""

import json
import logging
import sys
from datetime import datetime, timezone

_announcements = logging.getLogger("duetime.start")


def announce(text: str) -> None:
    _announcements.info("%s", text)


def set_up_logs(log_format: str, worker: int | None = None) -> None:
    """Libraries' warnings take the same form as ours, so that a stream of JSON holds nothing else."""
    logging.captureWarnings(True)
    logging.getLogger("duetime").setLevel(logging.INFO)
    _announcements.propagate = False
    for logger, stream in ((logging.getLogger(), sys.stderr), (_announcements, sys.stdout)):
        handler = logging.StreamHandler(stream)
        if log_format == "json":
            handler.setFormatter(_Json(worker))
        elif logger is not _announcements:
            handler.setFormatter(_Text("" if worker is None else f"worker {worker}: "))
        logger.handlers = [handler]


class _Text(logging.Formatter):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def format(self, record: logging.LogRecord) -> str:
        return f"{record.levelname.lower()}: {self._prefix}{super().format(record)}"


class _Json(logging.Formatter):
    def __init__(self, worker: int | None) -> None:
        super().__init__()
        self._origin = {} if worker is None else {"worker": worker}

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
            "logger": record.name,
            **self._origin,
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)
