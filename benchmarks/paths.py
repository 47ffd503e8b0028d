"""Where the benchmarks read their sources and keep what they build."""

from pathlib import Path

SOURCES = Path(__file__).resolve().parent
ROOT = SOURCES.parent
BUILD = ROOT / "build" / "benchmarks"


def is_stale(product: Path, *sources: Path) -> bool:
    return not product.exists() or any(s.stat().st_mtime > product.stat().st_mtime for s in sources)
