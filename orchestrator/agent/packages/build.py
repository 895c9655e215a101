"""Build an environment with uv. This is a program of its own, so that it runs after `setup`."""

import os
import re
import shutil
import subprocess
import sys
from typing import List

from orchestrator.agent.packages import environments, inputs, settings, uv_program
from orchestrator.agent.packages.environments import Order
from orchestrator.agent.system import store
from orchestrator.core.wire import codec

_OWN_INDEX = r"(?m)^\s*(?:-i\b|--index-url\b|default = true)"


def main() -> None:
    order = codec.loads(Order, sys.argv[1].encode())
    files = inputs.read(order.workdir, order.file)
    names_index = any(re.search(_OWN_INDEX, text) for text in files.texts.values())
    found = settings.read(os.environ, names_index)
    os.environ.update(found.variables)
    uv = uv_program.provide(environments.uv_path(order.root), found)
    if uv is None:
        sys.exit(environments.NO_UV)
    # On the disk of the environments, the cache can give them hard links in place of copies.
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if not os.path.isdir(f"{user_cache}/uv"):
        os.environ.setdefault("UV_CACHE_DIR", environments.cache_path(order.root))
    os.chdir(os.path.dirname(files.path) if files.is_project else order.workdir)
    _Builder(order, files, uv, found.flags).build()


class _Builder:
    def __init__(self, order: Order, files: inputs.Inputs, uv: str, flags: List[str]) -> None:
        self._order = order
        self._files = files
        self._uv = uv
        self._flags = flags

    def build(self) -> None:
        order = self._order
        if self._desk_has_all():
            self._borrow_from_desk()
        else:
            self._run("venv", "--quiet", *self._venv_flags(), order.folder)
            self._install(*self._requirements())
            if order.needs_pip:  # Any other pip on PATH would install outside the environment.
                self._install("pip")
        if not os.path.lexists(f"{order.folder}/bin/uv"):
            os.symlink(os.path.abspath(self._uv), f"{order.folder}/bin/uv")

    def _venv_flags(self) -> List[str]:
        return [] if self._files.is_project else ["--no-project"]

    def _requirements(self) -> List[str]:
        files = self._files
        # An editable install would lead into this run's copy, and other runs share the result.
        flags = ["--no-editable", "--reinstall"] if files.takes_project_files else []
        if os.path.basename(files.path) != inputs.LOCK:
            return [*flags, "-r", files.path, *(["."] if files.has_commands else [])]
        # `uv sync` would take each file from the address in the lock, whatever the host says.
        export = ["export", "--quiet", "--frozen", "--no-editable"]
        if not files.has_commands:
            export.append("--no-emit-project")
        listed = f"{self._order.folder}/requirements.txt"
        self._run(*export, "--output-file", listed)
        if not self._flags:
            flags += self._project_indexes()
        return [*flags, "--no-deps", "-r", listed]

    def _project_indexes(self) -> List[str]:
        """The export does not say which packages come from an index that the project names."""
        locked = set(re.findall(r'registry = "([^"]+)"', self._files.texts[inputs.LOCK]))
        project = self._files.texts.get(inputs.PROJECT, "")
        own = [url for url in sorted(locked) if "://" in url and url.rstrip("/") in project]
        if not own:
            return []
        # The lock's hashes see to it that no other index can put in a file of its own.
        return ["--index-strategy=unsafe-best-match", *(f"--index={url}" for url in own)]

    def _desk_has_all(self) -> bool:
        """Tell whether this is a local host whose Python meets a plain list of requirements."""
        order = self._order
        files = self._files
        if not order.may_borrow or files.is_project or files.takes_project_files:
            return False
        if files.texts[".python-version"] or shutil.which("python") != f"{order.desk_bin}/python":
            return False
        check = ["pip", "install", "--offline", "--no-index", "--dry-run", "-r", files.path]
        python = ["--python", f"{order.desk_bin}/python"]
        tried = subprocess.run([self._uv, *check, *python], capture_output=True)
        return b"Would make no changes" in tried.stderr

    def _borrow_from_desk(self) -> None:
        order = self._order
        python = f"{order.desk_bin}/python"
        print(f"{python} has all that {order.file} asks for, so its packages are used")
        self._run("venv", "--quiet", "--no-project", "--python", python, order.folder)
        ask = [python, "-Ic", "import sysconfig; print(sysconfig.get_path('purelib'))"]
        theirs = subprocess.check_output(ask, text=True).strip()
        ours = subprocess.check_output([f"{order.folder}/bin/python", *ask[1:]], text=True).strip()
        store.write(f"{ours}/desk.pth", f"import site; site.addsitedir({theirs!a})\n".encode())

    def _install(self, *words: str) -> None:
        python = f"{self._order.folder}/bin/python"
        self._run("pip", "install", "--python", python, *self._flags, *words)

    def _run(self, *words: str) -> None:
        if subprocess.run([self._uv, *words]).returncode:
            sys.exit(1)
