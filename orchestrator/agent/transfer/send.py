"""List a tree to a peer, and send the files that it asks for."""

import os
import time
import zlib
from dataclasses import dataclass
from typing import BinaryIO, Optional

from orchestrator.agent.transfer import ledger
from orchestrator.agent.transfer.channel import BLOCK, Channel
from orchestrator.agent.transfer.ledger import PARTIAL, Entry, Kind, Tree


@dataclass(frozen=True)
class Greeting:
    """The sender answers the receiver's probe with this."""

    is_same_folder: bool
    now: int  # This is the sender's clock, in nanoseconds.


@dataclass(frozen=True)
class Wanted:
    path: str
    offset: int  # The receiver has kept this many bytes from an earlier try.


def send_tree(channel: Channel, tree: Tree) -> None:
    """This is the other end of `receive_tree`."""
    probe = os.path.basename(channel.receive(str))
    is_same_folder = os.path.lexists(f"{tree.root}/{PARTIAL}/{probe}")
    channel.send(Greeting(is_same_folder, time.time_ns()))
    channel.flush()
    if is_same_folder:
        return
    entries = ledger.current_entries(tree)
    channel.send_all(entries.values())
    for wanted in list(channel.receive_all(Wanted)):
        entry = entries[wanted.path]  # Nothing is sent that was not listed.
        file = _open(tree, entry)
        channel.send(file is not None)
        if file:
            with file:
                channel.send(_send_file(channel, file, entry, wanted.offset))
    channel.flush()


def _open(tree: Tree, entry: Entry) -> Optional[BinaryIO]:
    if entry.kind is not Kind.FILE:
        return None
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return open(os.open(f"{tree.root}/{entry.path}", flags), "rb", buffering=0)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _send_file(channel: Channel, file: BinaryIO, entry: Entry, offset: int) -> Optional[int]:
    """Return the checksum of the whole file, or None if it is no longer as it was listed."""
    checksum = 0
    position = 0
    while position < entry.size:
        count = min(BLOCK, entry.size - position)
        # The receiver counts on the listed size, even if the file has shrunk since.
        block = file.read(count) or bytes(count)
        checksum = zlib.crc32(block, checksum)
        channel.write(block[max(0, offset - position) :])
        position += len(block)
    status = os.fstat(file.fileno())
    is_as_listed = (status.st_size, status.st_mtime_ns) == (entry.size, entry.modified)
    return checksum if is_as_listed else None
