"""Tell what a process deletes in a kept folder from what a person deletes there between runs.

Only the first may spread to other hosts, which may have the last copy of a checkpoint.
"""

from contextlib import contextmanager, suppress
from typing import Iterator, Sequence

from orchestrator.agent.state import kept_files
from orchestrator.agent.transfer import ledger
from orchestrator.core.model.folders import Folders


@contextmanager
def noting_deletions(folders: Folders, kept: Sequence[str]) -> Iterator[None]:
    """A deletion that cannot be noted does not spread, which loses nothing."""
    watched = []
    for root in kept:
        with suppress(OSError):
            records = kept_files.ledger_folder(folders, root)
            watched.append((root, records, ledger.missing_paths(root, records)))
    yield
    for root, records, missing_before in watched:
        with suppress(OSError):
            ledger.note_deletions(records, ledger.missing_paths(root, records) - missing_before)
