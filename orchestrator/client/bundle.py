"""Pack the agent's source for hosts: as a stream for an SSH session, or as a zip file for Slurm."""

import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from functools import cache
from hashlib import sha256

from orchestrator.agent import boot
from orchestrator.core.model.job import Host

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_FOLDERS = ("agent", "core")
_SUFFIXES = (".py", ".sh")
_NOT_LINUX = "a host needs Linux, and this one is "
_TOO_OLD = "orchestrator needs Python 3.8 or newer here, and found "


def command(host: Host) -> list[str]:
    """Return the only command that the login shell sees. It runs what `first_line` gives."""
    # In UTF-8 mode, names and values keep their bytes, whatever the host's locale is.
    python = [host.python or "python3", "-Xutf8", "-ISc"]
    return [*python, 'exec(open(0,"rb",0,closefd=False).readline())']


def first_line(host: Host, may_write: bool, timeout: float) -> bytes:
    """Return the line of Python that checks the host's system and then boots the agent."""
    arguments = (host.root, host.name, version(), may_write, timeout)
    return (
        f"import sys;sys.version_info<(3,8) and sys.exit({_TOO_OLD!r}+sys.version.split()[0]);"
        f"sys.platform=='linux' or sys.exit({_NOT_LINUX!r}+sys.platform);"
        f"exec({_files()['orchestrator/agent/boot.py']!a});boot{arguments!a}\n"
    ).encode()


def python_bin(host: Host) -> str:
    """Return the folder that leads PATH on a local host, so that it uses the desk's Python."""
    return os.path.dirname(sys.executable) if host.local else ""


@cache
def version() -> str:
    """Return the name under which hosts cache this agent."""
    return sha256("\0".join([*_files(), *_files().values()]).encode()).hexdigest()[:16]


@cache
def as_stream() -> bytes:
    """Return the agent in the form that `boot` asks for when its cache lacks it."""
    return boot.BUNDLE + zlib.compress(json.dumps(_files()).encode())


def as_zip(main_module: str) -> bytes:
    """Return the agent as a zip file that Python can run. It calls `main` of the given module.

    It holds source, because the compute nodes' Python may differ from the login node's.
    """
    import zipfile  # Only a deploy under Slurm pays for this import.

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", f"from {main_module} import main\nmain()\n")
        for path, text in _files().items():
            archive.writestr(path, text)
    return buffer.getvalue()


@cache
def _files() -> dict[str, str]:
    """Return the text of every file that runs on hosts, by its path."""
    files = {"orchestrator/__init__.py": ""}
    for folder in _FOLDERS:
        for path in sorted(_sources(f"{_PACKAGE}/{folder}")):
            with open(path, encoding="utf-8") as file:
                files[f"orchestrator{path.removeprefix(_PACKAGE)}"] = file.read()
    return files


def _sources(top: str) -> Iterator[str]:
    """Every command lists these, and pathlib would take twice as long."""
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        yield from (f"{folder}/{name}" for name in names if name.endswith(_SUFFIXES))
