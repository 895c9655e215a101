"""List the files under a folder."""

import os
import stat
from typing import Callable, Iterator, Tuple


def walk(root: str, enters: Callable[[str], bool]) -> Iterator[Tuple[str, os.stat_result]]:
    """Yield each path under a folder, parents first. No link is followed."""
    queue = [""]
    for folder in queue:
        try:
            names = os.listdir(f"{root}/{folder}")
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        for name in names:
            path = folder + name
            try:
                status = os.lstat(f"{root}/{path}")
            except (FileNotFoundError, PermissionError):
                continue
            if stat.S_ISDIR(status.st_mode):
                if not enters(f"{root}/{path}"):
                    continue
                queue.append(f"{path}/")
            yield path, status
