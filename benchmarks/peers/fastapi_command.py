"""The command that serves a folder's `fastapi_app.py` as quickly as uvicorn can."""

from pathlib import Path


def uvicorn(python: Path, folder: Path, port: int) -> list[str | Path]:
    return [
        *(python, "-m", "uvicorn", "fastapi_app:app", "--app-dir", folder),
        *("--host", "127.0.0.1", "--port", str(port)),
        *("--loop", "uvloop", "--http", "httptools", "--timeout-keep-alive", "600"),
        *("--no-access-log", "--no-proxy-headers", "--log-level", "warning"),
    ]
