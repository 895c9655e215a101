"""Make the job's Python import the project from this run's copy, and all else as it would by hand.

This file goes to the hosts as a `sitecustomize`. An editable install names the folder that it was
made in: an earlier run's copy, or a checkout on the host. Each such path is turned into the same
path in this copy, and keeps its place in the order of imports.

It imports only what Python has loaded already, so as not to hide modules of the program's own.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


class CopyFinder:
    """Finds top-level modules in the copy and its src/: those of the given names, or any."""

    def __init__(self, copy: str, names: set[str] | None = None) -> None:
        self._folders = [copy, f"{copy}/src"]
        self._names = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None or (self._names is not None and name not in self._names):
            return None
        finder = sys.modules["_frozen_importlib_external"].PathFinder
        spec: ModuleSpec | None = finder.find_spec(name, self._folders)
        return spec


def install(copy: str) -> None:
    sys.path[:] = [_in_copy(entry, copy) for entry in sys.path]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # Setuptools maps packages to folders in these.
            _redirect(getattr(module, "MAPPING", {}), copy)
            for folders in getattr(module, "NAMESPACES", {}).values():
                folders[:] = [_in_copy(folder, copy) for folder in folders]
        elif name == "editables.redirector":  # Hatch and PDM may use this.
            _redirect(getattr(module.RedirectingFinder, "_redirections", {}), copy)
    if outdated := _installed_by_an_earlier_run(copy):
        sys.meta_path.insert(0, CopyFinder(copy, outdated))
    # An editable install leads nowhere once `clean` has deleted the run that made it.
    sys.meta_path.append(CopyFinder(copy))


def _redirect(paths: dict[str, str], copy: str) -> None:
    paths.update({name: _in_copy(path, copy) for name, path in paths.items()})


def _in_copy(path: str, copy: str) -> str:
    """Return the same path in the copy, if it lies in another version of this project."""
    is_installed = "-packages" in path or f"/lib/python{sys.version_info[0]}" in path
    if is_installed or not os.path.isabs(path) or f"{path}/".startswith(f"{copy}/"):
        return path
    run_copy = _run_copy(path, copy)
    project = path
    while project not in (run_copy, os.path.dirname(project)) and _project_name(project) is None:
        project = os.path.dirname(project)
    if run_copy and not os.path.isdir(run_copy):
        top = run_copy
    else:
        top = run_copy or project
        name = _project_name(project)
        own_name = _project_name(f"{copy}/{os.path.relpath(project, top)}")
        # `install` may name a folder of its copy in a .pth file, which needs no project file.
        if name != own_name or (name is None and not run_copy):
            return path
    moved = os.path.normpath(f"{copy}/{os.path.relpath(path, top)}")
    return moved if os.path.exists(moved) or os.path.exists(f"{moved}.py") else path


def _run_copy(path: str, copy: str) -> str | None:
    """Return the frozen copy that a path lies in, of any run under the same root as ours."""
    runs = copy.rpartition("/runs/")[0] + "/runs"
    for folder in (runs, os.path.realpath(runs)):
        parts = path[len(folder) + 1 :].split("/")
        if path.startswith(f"{folder}/") and parts[1:2] == ["code"]:
            return f"{folder}/{parts[0]}/code"
    return None


def _project_name(folder: str) -> str | None:
    """Return the name that a project declares, "" if that is not plain, or None for no project."""
    texts = [_read(f"{folder}/{name}") for name in _PROJECT_FILES]
    lines = [line for text in texts for line in text.replace("(", "\n").splitlines()]
    for line in lines:
        key, _, value = line.partition("=")
        if key.strip() == "name":
            return _normalised(value.partition("#")[0].partition(",")[0].strip(" \t\"')"))
    return "" if lines else None


def _normalised(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


def _installed_by_an_earlier_run(copy: str) -> set[str]:
    """Return the top-level modules that a plain `pip install .` has taken from another run."""
    name = _project_name(copy)
    if not name:
        return set()
    for folder in sys.path:
        if not (folder.endswith("-packages") and os.access(folder, os.R_OK)):
            continue
        for entry in os.listdir(folder):
            if not entry.endswith(".dist-info") or _normalised(entry.partition("-")[0]) != name:
                continue
            origin = _read(f"{folder}/{entry}/direct_url.json")
            run = origin.rpartition("/runs/")[2].partition('/code"')[0]
            if '/code"' in origin and "editable" not in origin and f"/runs/{run}/" not in copy:
                files = _read(f"{folder}/{entry}/RECORD").splitlines()
                return {file.partition("/")[0].partition(".")[0] for file in files}
    return set()


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _import_the_hidden_one() -> None:
    here = os.path.abspath(os.path.dirname(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    try:
        _import_the_hidden_one()
    finally:
        if "ORCH_COPY" in os.environ:
            install(os.environ["ORCH_COPY"])
