"""Take from a peer's tree what this one lacks.

Files are gathered out of sight, and put in place together once all are there and checked. So a
transfer that is cut short leaves the tree as it was, and the next one goes on from its bytes.
"""

import errno
import hashlib
import os
import stat
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Callable, Container, Dict, Iterator, List, Optional, Set

from orchestrator.agent.system import disk, linux, store
from orchestrator.agent.transfer import batches, ledger, staging
from orchestrator.agent.transfer.batches import Batch, Span
from orchestrator.agent.transfer.channel import Channel
from orchestrator.agent.transfer.ledger import PARTIAL, Entry, Kind, Ledger, Tree
from orchestrator.agent.transfer.send import Greeting

OnProgress = Callable[[int, int], None]  # It gets the bytes that are there, and their total.

_LEAST_SKEW = 5 * 10**9  # A smaller difference of clocks may be only the network's delay.
_MOST_SYNCED_SINGLY = 50
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


class NoRoom(OSError):
    def __init__(self, needed: int, allowed: int) -> None:
        super().__init__(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.needed = needed
        self.allowed = allowed


@dataclass
class Outcome:
    files: int = 0
    size: int = 0
    # These changed as they were read, could not be read, or have something else in their way.
    missed: List[str] = field(default_factory=list)


def receive_tree(
    channel: Channel, tree: Tree, writers: Container[str], on_progress: OnProgress
) -> Outcome:
    """Bring the tree up to date. `writers` are the hosts that have last worked on these files."""
    with _made_writable(tree.root):
        greeting = _greet(channel, tree)
        if greeting.is_same_folder:
            return Outcome()
        offered = _read_offer(channel, greeting)
        with ledger.up_to_date(tree) as own:
            return _Receiver(channel, tree, own, on_progress).receive(offered, writers)


def _read_offer(channel: Channel, greeting: Greeting) -> List[Entry]:
    """A script that looks for its newest checkpoint must find it by this host's clock."""
    skew = time.time_ns() - greeting.now
    if abs(skew) < _LEAST_SKEW:
        skew = 0
    return [
        replace(_checked(entry), modified=max(0, entry.modified + skew))
        for entry in channel.receive_all(Entry)
    ]


def _greet(channel: Channel, tree: Tree) -> Greeting:
    """Have the peer look for a new file of ours, which it sees only if the folder is shared."""
    folder = f"{tree.root}/{PARTIAL}"
    for old in store.listing(folder):  # A transfer that was killed may have left its probe.
        if old.rpartition(".")[0] == f"probe-{tree.host}":
            store.remove_tree(f"{folder}/{old}")
    name = f"probe-{tree.host}.{os.urandom(8).hex()}"
    try:
        os.makedirs(f"{folder}/{name}")
    except OSError as error:
        # A folder that we may not write in often lacks nothing, as the listing will show.
        if error.errno not in _READ_ONLY or not os.path.isdir(tree.root):
            raise
    try:
        channel.send(name)
        greeting: Greeting = channel.receive(Greeting)
        return greeting
    finally:
        with suppress(OSError):
            os.rmdir(f"{folder}/{name}")
            os.rmdir(folder)


def _checked(entry: Entry) -> Entry:
    if {"", ".", "..", PARTIAL}.intersection(entry.path.split("/")) or "\0" in entry.path:
        raise PermissionError(f"the path {entry.path!r} would leave its folder")
    return entry


def should_take(theirs: Entry, ours: Optional[Entry], host: str, writers: Container[str]) -> bool:
    """Say whether the peer's version of a path replaces ours, which has other contents."""
    if ours is None or theirs.follows(ours):
        return True
    if ours.kind is Kind.DELETED:
        # Only the job's own deletion counts. Elsewhere, somebody has just freed some space.
        return not (ours.follows(theirs) and host in writers)
    if ours.follows(theirs) or theirs.kind is Kind.DELETED:
        return False
    if ours.writer == theirs.writer:  # That host has begun a new ledger, but has the same clock.
        return theirs.written > ours.written
    # They were written independently, as when every rank saves a file of the same name.
    return ours.writer not in writers and theirs.modified > ours.modified


class _Receiver:
    def __init__(self, channel: Channel, tree: Tree, own: Ledger, on_progress: OnProgress) -> None:
        self._channel = channel
        self._tree = tree
        self._own = own
        self._on_progress = on_progress
        self._root = os.path.realpath(tree.root)
        self._outcome = Outcome()
        self._done = 0
        self._total = 0
        self._staging = staging.folder_for(tree)

    def receive(self, offered: List[Entry], writers: Container[str]) -> Outcome:
        entries = self._own.entries
        before = dict(entries)
        taken = []
        for theirs in offered:
            ours = entries.get(theirs.path)
            if ours and ours.has_contents_of(theirs):
                entries[theirs.path] = ours.merged_with(theirs)
            elif should_take(theirs, ours, self._tree.host, writers):
                taken.append(theirs.merged_with(ours) if ours else theirs)
        self._download([entry for entry in taken if entry.kind is Kind.FILE])
        self._outcome.missed += [entry.path for entry in offered if entry.is_unreadable]
        missed = set(self._outcome.missed)
        self._put_in_place([entry for entry in taken if entry.path not in missed])
        if entries != before or self._own.arriving:
            self._own.arriving = {}
            ledger.save(self._tree, self._own)
        if taken and not missed:
            store.remove_tree(self._staging)
            with suppress(OSError):
                os.rmdir(f"{self._root}/{PARTIAL}")
        return self._outcome

    def _partial(self, entry: Entry) -> str:
        """Each version has a name of its own, so the bytes of two are never joined."""
        key = ascii((entry.path, entry.size, entry.writer, entry.written))
        return f"{self._staging}/{hashlib.sha256(key.encode()).hexdigest()[:32]}"

    def _download(self, files: List[Entry]) -> None:
        partials = {entry.path: self._partial(entry) for entry in files}
        wanted = []
        if files:
            os.makedirs(self._staging, mode=0o700, exist_ok=True)
            kept = set(os.listdir(self._staging))
            for entry in files:
                offset = 0
                if os.path.basename(partials[entry.path]) in kept:
                    os.chmod(partials[entry.path], 0o600)  # It may have been made read-only.
                    offset = min(entry.size, os.path.getsize(partials[entry.path]))
                wanted.append(Span(entry.path, offset, entry.size))
            self._done = sum(span.offset for span in wanted)
            self._total = sum(span.end for span in wanted)
            self._check_room()
        self._channel.send_all(wanted)
        self._channel.flush()
        missed = self._receive_contents(wanted, partials)
        for path in sorted(missed):
            store.remove(partials.pop(path))
            self._outcome.missed.append(path)
        _make_durable(list(partials.values()))

    def _receive_contents(self, wanted: List[Span], partials: Dict[str, str]) -> Set[str]:
        """Return the paths whose contents have not arrived as they were listed."""
        missed = set()
        for spans in batches.divide(wanted):
            for span, chunk in zip(spans, batches.unpack(self._channel.receive(Batch))):
                if len(chunk.data) != span.length or chunk.error:
                    missed.add(span.source)
                if span.source not in missed:
                    batches.write_file(partials[span.source], span, chunk, 0o600)
                self._done += span.length
            self._on_progress(self._done, self._total)
        for span in wanted:
            if span.offset:
                ours = batches.digest(Span(partials[span.source], 0, span.offset))
                if self._channel.receive(str) != ours or not ours:
                    missed.add(span.source)
        return missed

    def _check_room(self) -> None:
        """The last of the disk is left for the checkpoints of those that already run."""
        free, reserve = disk.space(self._staging)
        free += self._done
        allowed = max(free - reserve, free // 2)
        if self._total > allowed:
            raise NoRoom(self._total, allowed)

    def _put_in_place(self, taken: List[Entry]) -> None:
        if not taken:
            return
        self._own.arriving = {entry.path: entry for entry in taken}
        ledger.save(self._tree, self._own)
        # Deletions come first and from the inside out, since a file may take a folder's place.
        taken.sort(key=lambda entry: entry.path)
        deleted = [entry for entry in reversed(taken) if entry.kind is Kind.DELETED]
        for entry in deleted + [entry for entry in taken if entry.kind is not Kind.DELETED]:
            folder = os.path.dirname(f"{self._root}/{entry.path}")
            try:
                if os.path.realpath(folder) != folder:
                    raise NotADirectoryError(folder)  # A link could lead out of the tree.
                with _made_writable(folder):
                    self._own.entries[entry.path] = self._place(entry)
            except (FileExistsError, NotADirectoryError, IsADirectoryError):
                self._outcome.missed.append(entry.path)
        self._restore_folders(taken)

    def _place(self, entry: Entry) -> Entry:
        """Return the entry as it now is on this disk, whose times may be coarser."""
        path = f"{self._root}/{entry.path}"
        folder = os.path.dirname(path)
        ours = self._own.entries.get(entry.path)
        if ours and ours.kind not in (entry.kind, Kind.DELETED):
            _remove(path, ours.kind)
        if entry.kind is Kind.DELETED:
            return entry
        if not os.path.isdir(folder):
            os.makedirs(folder)
        if entry.kind is Kind.FOLDER:
            os.makedirs(path, mode=entry.mode & 0o777 | 0o700, exist_ok=True)
        elif entry.kind is Kind.LINK:
            store.remove(path)
            os.symlink(entry.link, path)
        else:
            staging.move(self._partial(entry), path, entry)
            self._outcome.files += 1
            self._outcome.size += entry.size
        return replace(entry, modified=os.lstat(path).st_mtime_ns)

    def _restore_folders(self, taken: List[Entry]) -> None:
        """Give folders their times back, since some programs sort checkpoints by them."""
        times = {entry.path: entry.modified for entry in taken if entry.kind is Kind.FOLDER}
        for folder in {os.path.dirname(entry.path) for entry in taken}:
            if folder in self._own.entries:
                times.setdefault(folder, self._own.entries[folder].modified)
        for folder, modified in times.items():
            path = f"{self._root}/{folder}"
            if os.path.isdir(path) and os.path.realpath(path) == path:
                with suppress(PermissionError):
                    os.utime(path, ns=(modified, modified))


@contextmanager
def _made_writable(folder: str) -> Iterator[None]:
    """A job may guard its checkpoints by making their folder read-only."""
    if not os.path.isdir(folder) or os.stat(folder).st_mode & stat.S_IRWXU == stat.S_IRWXU:
        yield
        return
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    with suppress(OSError):  # If the folder is not ours, a write that is needed fails instead.
        os.chmod(folder, mode | stat.S_IRWXU)
    try:
        yield
    finally:
        with suppress(OSError):
            os.chmod(folder, mode)


def _remove(path: str, kind: Kind) -> None:
    if kind is Kind.FOLDER:
        with suppress(OSError):  # It stays if it holds files that the peer never had.
            os.rmdir(path)
    else:
        store.remove(path)


def _make_durable(paths: List[str]) -> None:
    """A file that a power cut has emptied would count as this host's own, newer version."""
    is_many = len(paths) > _MOST_SYNCED_SINGLY
    for path in paths[:1] if is_many else paths:
        with open(path, "rb") as file:
            if is_many:
                linux.sync_disk(file.fileno())
            else:
                os.fsync(file.fileno())
