"""List a tree to a peer, and send the files that it asks for."""

import os
import time
from dataclasses import dataclass

from orchestrator.agent.transfer import batches, ledger
from orchestrator.agent.transfer.batches import Chunk, Span
from orchestrator.agent.transfer.channel import Channel
from orchestrator.agent.transfer.ledger import PARTIAL, Kind, Tree


@dataclass(frozen=True)
class Greeting:
    """The sender answers the receiver's probe with this."""

    is_same_folder: bool
    now: int  # This is the sender's clock, in nanoseconds.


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

    def read(span: Span) -> Chunk:
        entry = entries[span.source]  # Nothing is sent that was not listed.
        try:
            chunk = batches.read_file(f"{tree.root}/{entry.path}", span, os.O_NOFOLLOW)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
            return Chunk(b"", error=str(error))
        if (Kind.FILE, chunk.size, chunk.modified) != (entry.kind, entry.size, entry.modified):
            return Chunk(b"", error="it is no longer as it was listed")
        return chunk

    wanted = list(channel.receive_all(Span))
    for spans in batches.divide(wanted):
        channel.send(batches.pack(spans, read))
    for span in wanted:
        if span.offset:  # The receiver checks the bytes that it has kept from an earlier try.
            channel.send(batches.digest(Span(span.source, 0, span.offset), read))
    channel.flush()
