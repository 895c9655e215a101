"""Keep copies of a sweep's journal on other hosts, so that finished trials outlast the head."""

import os
from typing import Callable, Dict, List

from orchestrator.core.model.folders import Folders
from orchestrator.core.wire import messages

_COPIES = 2  # A copy on every host would cost traffic in proportion to hosts times trials.
_PIECE = 1 << 18


class JournalSender:
    """The head sends its journal to the first hosts that are linked."""

    def __init__(self, folders: Folders, send: Callable[[str, messages.Message], None]) -> None:
        self._path = folders.journal
        self._send = send
        self._sent: Dict[str, int] = {}

    def forget(self, host: str) -> None:
        """What was on its way to a host may be lost with the link, so it is all sent again."""
        self._sent.pop(host, None)

    def send_new(self, hosts: List[str]) -> None:
        if not (hosts and os.path.exists(self._path)):
            return
        with open(self._path, "rb") as file:
            for host in hosts[:_COPIES]:
                offset = file.seek(self._sent.get(host, 0))
                while data := file.read(_PIECE):
                    self._send(host, messages.JournalPiece(offset, data))
                    offset += len(data)
                self._sent[host] = offset


def store_piece(folders: Folders, head: str, piece: messages.JournalPiece) -> None:
    """Write the piece at its offset, so that one which comes again changes nothing."""
    os.makedirs(folders.journal_copies, exist_ok=True)
    copy = os.open(f"{folders.journal_copies}/{head}.jsonl", os.O_WRONLY | os.O_CREAT, 0o600)
    with open(copy, "wb") as file:
        file.seek(piece.offset)
        file.write(piece.data)
