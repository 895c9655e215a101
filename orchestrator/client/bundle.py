"""The agent's source, as it is sent to hosts."""

import json
import zlib
from functools import cache
from hashlib import sha256
from pathlib import Path

from orchestrator.agent import boot
from orchestrator.core.model.job import Host

_PACKAGE = Path(__file__).parent.parent
_TOO_OLD = "orchestrator needs Python 3.8 or newer here, and found "


def command(host: Host) -> list[str]:
    """All that the login shell sees. It runs the line that `first_line` gives."""
    return [host.python or "python3", "-ISc", 'exec(open(0,"rb",0,closefd=False).readline())']


def first_line(host: Host, may_write: bool, timeout: float) -> bytes:
    arguments = (host.root, host.name, version(), may_write, timeout)
    return (
        f"import sys;sys.version_info<(3,8) and sys.exit({_TOO_OLD!r}+sys.version.split()[0]);"
        f"exec({_sources()[boot.__name__]!a});boot{arguments!a}\n"
    ).encode()


@cache
def version() -> str:
    return sha256("\0".join(_sources().values()).encode()).hexdigest()[:16]


@cache
def packed() -> bytes:
    return boot.BUNDLE + zlib.compress(json.dumps(_sources()).encode())


@cache
def _sources() -> dict[str, str]:
    sources = {"orchestrator": ""}
    for path in sorted([*_PACKAGE.glob("agent/**/*.py"), *_PACKAGE.glob("core/**/*.py")]):
        parts = path.relative_to(_PACKAGE).with_suffix("").parts
        name = ".".join(["orchestrator", *parts]).removesuffix(".__init__")
        sources[name] = path.read_text(encoding="utf-8")
    return sources
