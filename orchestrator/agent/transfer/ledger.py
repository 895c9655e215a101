"""Keep a version for each path of a tree, so that no clock has to say which copy is newer.

A version counts the changes that each tree has made to the path. One version follows another if
it includes all of that one's changes. If neither does, the two were written independently.
"""

import errno
import os
import stat
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Callable, Dict, Iterator, List, Optional, Set, Tuple

from orchestrator.agent.system import store
from orchestrator.agent.system.file_lock import FileLock
from orchestrator.agent.system.tree import walk
from orchestrator.core.wire import codec

# This folder in a tree holds unfinished files, if the tree's records are on another disk.
PARTIAL = ".orch-partial"
_NOTE = ".deleted"  # Such a file beside the ledger lists what one process has deleted.


class Kind(str, Enum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"
    DELETED = "deleted"


@dataclass(frozen=True)
class Tree:
    """A tree is a folder whose files travel, with the place for its ledger."""

    root: str
    records: str
    host: str
    includes: Callable[[str, os.stat_result], bool] = lambda path, status: True
    enters: Callable[[str], bool] = lambda folder: True
    # A person may delete in this tree, to free space or start afresh. That must not spread.
    may_be_cleared: bool = False


@dataclass(frozen=True)
class Entry:
    path: str
    kind: Kind
    size: int = 0
    modified: int = 0  # This is in nanoseconds, on the clock of the host that lists the entry.
    mode: int = 0
    link: str = ""
    version: Dict[str, int] = field(default_factory=dict)
    # These describe the original, and stay the same in every copy of it.
    writer: str = ""
    written: int = 0
    inode: int = 0
    is_unreadable: bool = False  # This folder could not be listed.
    # No process is known to have deleted it. It keeps its version, so a copy may come back.
    is_deleted_by_hand: bool = False

    def follows(self, other: "Entry") -> bool:
        """Say whether this version includes every change of the other."""
        return all(self.version.get(tree, 0) >= count for tree, count in other.version.items())

    def merged_with(self, other: "Entry") -> "Entry":
        version = dict(self.version)
        for tree, count in other.version.items():
            version[tree] = max(count, version.get(tree, 0))
        return replace(self, version=version)

    def has_contents_of(self, other: "Entry") -> bool:
        if self.kind is not other.kind or self.link != other.link:
            return False
        is_same_file = (self.size, self.written) == (other.size, other.written)
        return self.kind is not Kind.FILE or is_same_file

    @property
    def is_deleted_by_job(self) -> bool:
        return self.kind is Kind.DELETED and not self.is_deleted_by_hand

    def is_on_disk_as(self, found: "Entry") -> bool:
        if self.kind is not found.kind or self.link != found.link or self.is_deleted_by_hand:
            return False
        is_same_file = (self.size, self.modified) == (found.size, found.modified)
        return self.kind is not Kind.FILE or is_same_file


@dataclass
class Ledger:
    name: str  # Versions count this tree's changes under this name.
    entries: Dict[str, Entry] = field(default_factory=dict)
    # These were being put in place. After a crash they must not count as this tree's changes.
    arriving: Dict[str, Entry] = field(default_factory=dict)


def ledger_path(records: str) -> str:
    return f"{records}/ledger.json"


def lock_path(records: str) -> str:
    return f"{records}/lock"


def save(tree: Tree, ledger: Ledger) -> None:
    store.save(ledger_path(tree.records), ledger)


@contextmanager
def up_to_date(tree: Tree) -> Iterator[Ledger]:
    """Lock the tree's ledger, and enter in it what has changed on the disk."""
    os.makedirs(tree.records, mode=0o700, exist_ok=True)
    with FileLock(lock_path(tree.records)) as lock:
        lock.take()
        notes = _deletion_notes(tree.records)
        ledger, has_changed = _read_with_changes(tree, notes)
        if has_changed:
            save(tree, ledger)
        for note in notes:
            store.remove(note)
        yield ledger


def current_entries(tree: Tree) -> Dict[str, Entry]:
    """Return what the tree offers, even from a full disk, which is a good reason to move a job."""
    try:
        with up_to_date(tree) as ledger:
            entries = ledger.entries
    except OSError as error:
        if error.errno not in store.DISK_FULL:
            raise
        entries = _read_with_changes(tree, _deletion_notes(tree.records))[0].entries
    return {path: entry for path, entry in entries.items() if not entry.is_deleted_by_hand}


def missing_paths(root: str, records: str) -> Set[str]:
    """Return the paths that have gone from a tree, though its ledger has no process delete them."""
    stored = store.load(Ledger, ledger_path(records))
    return {
        path
        for path, entry in (stored.entries if stored else {}).items()
        if not (entry.is_deleted_by_job or os.path.lexists(f"{root}/{path}"))
    }


def note_deletions(records: str, paths: Set[str]) -> None:
    """Note that a process has deleted these. This does not wait for a transfer's lock."""
    if paths:
        store.write(f"{records}/{os.urandom(8).hex()}{_NOTE}", codec.dumps(sorted(paths)))


def _deletion_notes(records: str) -> List[str]:
    return [f"{records}/{name}" for name in store.listing(records) if name.endswith(_NOTE)]


def _read_with_changes(tree: Tree, notes: List[str]) -> Tuple[Ledger, bool]:
    """Return the ledger as the disk now is, and whether the stored one differs."""
    found = {entry.path: entry for entry in _scan(tree)}
    stored = store.load(Ledger, ledger_path(tree.records))
    was_cleared = bool(stored and tree.may_be_cleared and _was_emptied(stored.entries, found))
    ledger = Ledger(os.urandom(6).hex()) if stored is None or was_cleared else stored
    noted = {path for note in notes for path in store.load(List[str], note) or []}
    has_lost_paths = _enter_missing(tree, ledger, found, noted)
    return ledger, _enter_changes(ledger, found) or has_lost_paths or was_cleared


def _was_emptied(known: Dict[str, Entry], found: Dict[str, Entry]) -> bool:
    """`rm -r *` leaves hidden files, and still counts as emptying."""
    if all(entry.kind is Kind.FOLDER for entry in found.values()):
        return bool(known)
    return _has_visible_file(known) and not _has_visible_file(found)


def _has_visible_file(entries: Dict[str, Entry]) -> bool:
    return any(
        entry.kind in (Kind.FILE, Kind.LINK) and not path.startswith(".")
        for path, entry in entries.items()
    )


def _enter_missing(tree: Tree, ledger: Ledger, found: Dict[str, Entry], noted: Set[str]) -> bool:
    """Add the job's deletions to `found`, and return whether the ledger has lost other paths."""
    has_changed = False
    for path, known in list(ledger.entries.items()):
        if path in found or known.is_deleted_by_job:
            continue
        try:
            os.lstat(f"{tree.root}/{path}")
        except PermissionError:
            continue  # It may well be there, and a deletion would spread to the other hosts.
        except OSError:
            deleted = Entry(path, Kind.DELETED, writer=tree.host)
            if not tree.may_be_cleared or path in noted or path in ledger.arriving:
                found[path] = deleted
            elif not known.is_deleted_by_hand:
                by_hand = replace(deleted, version=known.version, is_deleted_by_hand=True)
                ledger.entries[path] = by_hand
                has_changed = True
        else:  # The tree no longer includes it.
            del ledger.entries[path]
            has_changed = True
    return has_changed


def _enter_changes(ledger: Ledger, found: Dict[str, Entry]) -> bool:
    """Return whether any version has changed."""
    has_changed = bool(ledger.arriving)
    for path, entry in found.items():
        before = ledger.entries.get(path)
        arriving = ledger.arriving.get(path)
        if arriving and arriving.is_on_disk_as(entry):
            ledger.entries[path] = arriving
        elif before is None or not before.is_on_disk_as(entry):
            version = dict(before.version) if before else {}
            version[ledger.name] = version.get(ledger.name, 0) + 1
            ledger.entries[path] = replace(entry, version=version)
            has_changed = True
        elif entry.kind is Kind.FOLDER:
            ledger.entries[path] = replace(
                before, modified=entry.modified, is_unreadable=entry.is_unreadable
            )
    ledger.arriving = {}
    return has_changed


def _scan(tree: Tree) -> Iterator[Entry]:
    def enters(folder: str) -> bool:
        return os.path.basename(folder) != PARTIAL and tree.enters(folder)

    if is_unreadable(tree.root):  # It would pass for empty, and the job would start from nothing.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), tree.root)
    for path, status in walk(tree.root, enters):
        if tree.includes(path, status) and (entry := _describe(tree, path, status)):
            yield entry


def _describe(tree: Tree, path: str, status: os.stat_result) -> Optional[Entry]:
    """Return None for a socket, a pipe or a device."""
    kinds = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.LINK}
    kind = kinds.get(stat.S_IFMT(status.st_mode))
    if kind is None:
        return None
    return Entry(
        path,
        kind,
        size=status.st_size if kind is Kind.FILE else 0,
        modified=status.st_mtime_ns,
        mode=status.st_mode & 0o777,
        link=_link_text(tree.root, path) if kind is Kind.LINK else "",
        writer=tree.host,
        written=status.st_mtime_ns,
        inode=status.st_ino,
        is_unreadable=kind is Kind.FOLDER and is_unreadable(f"{tree.root}/{path}"),
    )


def is_unreadable(folder: str) -> bool:
    try:
        os.close(os.open(f"{folder}/.", os.O_RDONLY))  # The dot needs the right to enter it.
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _link_text(root: str, path: str) -> str:
    """An absolute link into the tree becomes relative, since another host's root may differ."""
    text = os.readlink(f"{root}/{path}")
    for top in (root, os.path.realpath(root)):
        if text.startswith(f"{top}/"):
            return os.path.relpath(text, os.path.dirname(f"{top}/{path}"))
    return text
