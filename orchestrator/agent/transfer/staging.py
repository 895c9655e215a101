"""Keep a tree's unfinished files out of sight, until they are put in place or cleaned away."""

import errno
import os
from contextlib import suppress
from typing import List

from orchestrator.agent.system import file_lock, store
from orchestrator.agent.system.tree import walk
from orchestrator.agent.transfer.ledger import PARTIAL, Entry, Tree, lock_path


def folder_for(tree: Tree) -> str:
    """Return a folder on the tree's own disk, so that a file is put in place by a rename."""
    if _is_on_one_disk(tree):
        return _beside_ledger(tree.records, tree.host)
    if not os.path.exists(_root_note(tree.records)):
        store.write(_root_note(tree.records), os.fsencode(tree.root))
    return _in_tree(tree.root, tree.host)


def move(partial: str, path: str, entry: Entry) -> None:
    """Put a whole file in place in one step, with the entry's time and mode."""
    try:
        _rename(partial, path, entry)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy_across_mount(partial, path, entry)


def _rename(source: str, path: str, entry: Entry) -> None:
    os.utime(source, ns=(entry.modified, entry.modified))
    os.chmod(source, entry.mode & 0o777)
    os.replace(source, path)


def _copy_across_mount(partial: str, path: str, entry: Entry) -> None:
    from shutil import copyfile

    folder = f"{os.path.dirname(path)}/{PARTIAL}"
    copy = f"{folder}/{os.path.basename(partial)}"
    os.makedirs(folder, mode=0o700, exist_ok=True)
    try:
        store.remove(copy)  # A try that was killed may have left it read-only.
        copyfile(partial, copy)
        with open(copy, "rb") as file:
            os.fsync(file.fileno())
        _rename(copy, path, entry)
    finally:
        store.remove(copy)
        with suppress(OSError):
            os.rmdir(folder)
    os.unlink(partial)


def spare(records: str, host: str, to_delete: bool) -> int:
    """Measure or delete the unfinished files of a tree, unless a transfer is at work on it."""
    folders = [_beside_ledger(records, host)]
    if root := store.read(_root_note(records)):
        folders.append(_in_tree(os.fsdecode(root), host))
    folders = [each for each in folders if os.path.isdir(each) and not os.path.islink(each)]
    if not folders or file_lock.is_held(lock_path(records)):
        return 0
    size = _size(folders)
    if not to_delete:
        return size
    with file_lock.FileLock(lock_path(records)) as lock:
        if not lock.try_take():
            return 0
        for folder in folders:
            store.remove_tree(folder)
        if root:
            with suppress(OSError):
                os.rmdir(f"{os.fsdecode(root)}/{PARTIAL}")
    return size


def _is_on_one_disk(tree: Tree) -> bool:
    return os.stat(tree.records).st_dev == os.stat(tree.root).st_dev


def _size(folders: List[str]) -> int:
    statuses = (status for folder in folders for _, status in walk(folder, lambda _: True))
    return sum(status.st_blocks * 512 for status in statuses)


def _beside_ledger(records: str, host: str) -> str:
    return f"{records}/partial-{host}"


def _in_tree(root: str, host: str) -> str:
    return f"{root}/{PARTIAL}/{host}"


def _root_note(records: str) -> str:
    """This file names the tree, since the name of `records` is only a digest."""
    return f"{records}/root"
