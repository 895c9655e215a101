"""Find the project's folder and its hosts.yaml, without reading any file."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

INVENTORY_FILE = "hosts.yaml"


def project_folder(start: Path) -> Path:
    """Return the folder that a deploy from `start` copies.

    A dotfiles repository or a stray file in the home folder does not make all of it a project.
    """
    start = start.resolve()
    home = Path(os.path.expanduser("~")).resolve()
    folders = [
        each for each in _list_upward(start) if each == start or not home.is_relative_to(each)
    ]
    return (
        _find_folder_with(folders, INVENTORY_FILE)
        or _find_folder_with(folders, "tasks.py", ".git")
        or start
    )


def find_inventory(start: Path) -> Path | None:
    folder = _find_folder_with(_list_upward(start.resolve()), INVENTORY_FILE)
    if folder is None:
        from platformdirs import user_config_path

        folder = _find_folder_with([user_config_path("orchestrator")], INVENTORY_FILE)
    return folder / INVENTORY_FILE if folder else None


def _list_upward(start: Path) -> list[Path]:
    """Return the folder and its parents.

    Public parents like /tmp are left out, since any user could plant commands there for us to run.
    """
    return [start, *(folder for folder in start.parents if not _is_public(folder))]


def _is_public(folder: Path) -> bool:
    public = stat.S_IWOTH | stat.S_ISVTX
    return os.path.exists(folder) and folder.stat().st_mode & public == public


def _find_folder_with(folders: Iterable[Path], *names: str) -> Path | None:
    found = (each for each in folders if any(os.path.lexists(each / name) for name in names))
    return next(found, None)
