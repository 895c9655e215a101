"""Store the contents of a project's files that the desk sends, and give them out again."""

import os
from contextlib import contextmanager, suppress
from typing import Iterator, List

from orchestrator.agent.rpc.deploy.project_copy import CopyLock
from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state import objects
from orchestrator.agent.system import store
from orchestrator.agent.transfer import batches
from orchestrator.agent.transfer.batches import Batch, Chunk, Span
from orchestrator.core.errors import OrchestratorError


def receive(session: Session, spans: List[Span], batch: Batch) -> None:
    """Store a batch. Each content is checked against its hash whenever a copy is made of it."""
    store.private_folder(session.root, "objects")
    session.state(CopyLock).show_progress()
    for span, chunk in zip(spans, batches.unpack(batch)):
        path = objects.path_of(session.root, span.source)
        if span.is_last and not span.offset:
            with suppress(FileExistsError):  # For a small file, a rename would double the cost.
                batches.write_file(path, span, chunk, 0o600, os.O_EXCL)
                continue
        staging = f"{path}.{session.host}.{os.getpid()}.tmp"
        batches.write_file(staging, span, chunk, 0o600)
        if span.is_last:
            os.replace(staging, path)


@read_only
def sizes(session: Session, names: List[str]) -> List[int]:
    with _explaining_absence():
        return [os.path.getsize(objects.path_of(session.root, name)) for name in names]


@read_only
def read(session: Session, spans: List[Span], may_deflate: bool) -> Batch:
    def read_object(span: Span) -> Chunk:
        path = objects.path_of(session.root, os.path.basename(span.source))
        return batches.read_file(path, span)

    with _explaining_absence():
        return batches.pack(spans, read_object, may_deflate)


@contextmanager
def _explaining_absence() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        message = "its cache of project files no longer has the run's code"
        raise OrchestratorError(message, "Add --sync to send the project as it is.") from error
