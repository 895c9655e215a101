"""Tiny wheels for a wheelhouse, so that tests of `packages` need no network."""

import platform
import zipfile
from pathlib import Path

from uv import find_uv_bin

from tests.support.pythons import VENV


def write_wheel(folder, name, version, requires=(), command=None):
    """Write a wheel whose module has VERSION. Its `command` prints its own name and that."""
    module = f"VERSION = {version!r}\ndef main():\n    print({command!r}, VERSION, flush=True)\n"
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}.py": module,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if command:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{command} = {name}:main\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    return _write(Path(folder) / f"{name}-{version}-py3-none-any.whl", files)


def write_uv_wheel(folder):
    """Write a wheel of uv whose program hands over to the real one, which is 40 MB."""
    name = f"uv-99.0.0-py3-none-manylinux_2_17_{platform.machine()}.whl"
    program = f'#!/bin/sh\nexec "{find_uv_bin()}" "$@"\n'
    return _write(Path(folder) / name, {"uv-99.0.0.data/scripts/uv": program})


def make_bare(host, wheelhouse):
    """Leave a host only the system's Python, and a pip.conf that allows only the wheelhouse."""
    profile = (host.home / ".bash_profile").read_text().replace(f"{VENV}/bin:", "")
    host.write(".bash_profile", f"{profile}export PIP_CONFIG_FILE=~/pip.conf\n")
    host.write("pip.conf", f"[global]\nno-index = true\nfind-links = {wheelhouse}\n")


def _write(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path
