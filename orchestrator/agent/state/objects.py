"""Keep the contents of projects' files on a host, each named by its hash.

A project's list of files is stored there too, in parts, so that one changed file costs one part
and itself.
"""

import json
import os
from contextlib import suppress
from hashlib import sha256
from typing import Dict, List, NamedTuple, Optional

from orchestrator.agent.state import locks
from orchestrator.agent.system import store
from orchestrator.agent.transfer import batches
from orchestrator.agent.transfer.batches import Span
from orchestrator.core.model.folders import Folders

FILE = "file"
PROGRAM = "program"
LINK = "link"
NAME_LENGTH = 32


class ProjectFile(NamedTuple):
    kind: str
    name: str  # This names the object with its contents.


def name_of(content: bytes) -> str:
    return sha256(content).hexdigest()[:NAME_LENGTH]


def name_of_file(path: str, size: int) -> str:
    """Return an empty text if the file cannot be read to that size."""
    return batches.digest(Span(path, 0, size))[:NAME_LENGTH]


def path_of(root: str, name: str) -> str:
    return f"{root}/objects/{name}"


def parts_of(folders: Folders) -> List[str]:
    """Return the names of the objects that list the files of a run's copy."""
    return (store.read(f"{folders.own}/{locks.PARTS}") or b"").decode().split()


def read_part(root: str, name: str) -> Optional[bytes]:
    """Return None if it is missing or damaged."""
    text = store.read(path_of(root, name)) or b""
    return text if name_of(text) == name else None


def list_files(root: str, parts: List[str]) -> Dict[str, ProjectFile]:
    """Return the files that the readable ones of these parts list, by their paths."""
    texts = (read_part(root, name) or b"[]" for name in parts)
    return {
        path: ProjectFile(kind, name) for text in texts for path, kind, name in json.loads(text)
    }


def missing(root: str, parts: List[str], files: Dict[str, ProjectFile]) -> List[str]:
    """Return the parts that are missing or, if none is, the contents of their files that are."""
    lacking = [name for name in parts if read_part(root, name) is None]
    names = {file.name for file in files.values()}
    return lacking or sorted(name for name in names if not os.access(path_of(root, name), os.F_OK))


def is_as_sent(root: str, path: str, name: str) -> bool:
    if os.path.islink(path):
        return name_of(os.fsencode(os.readlink(path))) == name
    with suppress(OSError):
        if os.path.samefile(path, path_of(root, name)):
            return True
    return os.path.isfile(path) and name_of_file(path, os.path.getsize(path)) == name


def place(root: str, file: ProjectFile, target: str) -> bool:
    """Make a real copy, as a run may write to its files. Return False if the object is damaged."""
    source = path_of(root, file.name)
    if file.kind == LINK:
        text = store.read(source) or b""
        if name_of(text) != file.name:
            return False
        os.symlink(text, target)
        return True
    digest = sha256()
    mode = 0o777 if file.kind == PROGRAM else 0o666
    # File objects would cost more than a small file does.
    stored = os.open(source, os.O_RDONLY)
    try:
        created = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            while block := os.read(stored, 1 << 16):
                digest.update(block)
                while block:
                    block = block[os.write(created, block) :]
        finally:
            os.close(created)
    finally:
        os.close(stored)
    return digest.hexdigest().startswith(file.name)
