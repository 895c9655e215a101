"""Send a host the contents that it lacks for its copy of the project."""

from collections.abc import Callable
from typing import Protocol

from orchestrator.agent.rpc.deploy import contents
from orchestrator.agent.transfer import batches
from orchestrator.agent.transfer.batches import Batch, Span
from orchestrator.client.connection import Connection
from orchestrator.client.pipeline import pipeline
from orchestrator.core.errors import OrchestratorError

# It gets the bytes that have arrived, and their total.
Progress = Callable[[int, int], None]
# It brings these contents to a host, and returns False if it could not.
Sender = Callable[[list[Span], Progress], bool]

_ROUNDS = 5  # The lists go first, then the files, and then any that the host finds damaged.
_SMALL = 1 << 16  # This many bytes need no progress line, and share the next build's round trip.


class CodeSource(Protocol):
    """A version of the project comes from here: from the desk's disk, or from a host."""

    parts: list[str]  # These name the objects that list its files.
    paths: set[str]

    def spans(self, names: list[str]) -> list[Span]:
        """Return the whole of each of these contents."""

    def read(self, spans: list[Span], may_deflate: bool) -> Batch: ...

    def explain_damage(self, host: str, names: list[str]) -> OrchestratorError:
        """Return the error for contents that never arrive with the hash that they should have."""


def no_peer(spans: list[Span], progress: Progress) -> bool:
    return False


def deliver(
    source: CodeSource,
    connection: Connection,
    missing: list[str],
    build: Callable[[], list[str]],
    progress: Progress,
    send_by_peer: Sender = no_peer,
) -> None:
    """Send what is missing and `build` again, until nothing is."""

    def start(spans: list[Span], may_deflate: bool) -> Callable[[], None]:
        return connection.send(contents.receive, spans, source.read(spans, may_deflate))

    for _ in range(_ROUNDS):
        if not missing:
            return
        spans = source.spans(missing)
        unanswered = []
        if sum(span.length for span in spans) <= _SMALL:
            unanswered = [start(batch, True) for batch in batches.divide(spans)]
        elif missing[0] in source.parts:
            send_all(spans, start, lambda done, total: None)
        elif not send_by_peer(spans, progress):
            send_all(spans, start, progress)
        missing = build()
        for await_answer in unanswered:
            await_answer()
    if missing:
        raise source.explain_damage(connection.host.name, missing)


def send_all(
    spans: list[Span],
    start: Callable[[list[Span], bool], Callable[[], object]],
    progress: Progress,
) -> None:
    total = sum(span.length for span in spans)
    done = 0
    for batch, _ in pipeline(spans, start):
        done += sum(span.length for span in batch)
        progress(min(done, total - 1), total)
    progress(total, total)
