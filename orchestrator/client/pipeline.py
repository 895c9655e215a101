"""Keep several batches on their way to or from a host, so that neither end waits for the other."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from orchestrator.agent.transfer import batches
from orchestrator.agent.transfer.batches import Span

T = TypeVar("T")

_MOST_UNDER_WAY = 4
_FAST = 25e6  # Above this many bytes a second, deflating takes longer than it saves.


def pipeline(
    spans: Iterable[Span], start: Callable[[list[Span], bool], Callable[[], T]]
) -> Iterator[tuple[list[Span], T]]:
    """Yield each batch's spans with its answer, in order.

    `start` gets a batch's spans and whether to deflate it, and returns what waits for the answer.
    """
    began = time.monotonic()
    done = 0
    under_way: deque[tuple[list[Span], Callable[[], T]]] = deque()
    for batch in batches.divide(spans):
        is_slow = done <= _FAST * (time.monotonic() - began)
        under_way.append((batch, start(batch, is_slow)))
        if len(under_way) == _MOST_UNDER_WAY:
            oldest, answer = under_way.popleft()
            yield oldest, answer()
            done += sum(span.length for span in oldest)
    for oldest, answer in under_way:
        yield oldest, answer()
