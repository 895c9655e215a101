"""Give the desk the list and the contents of what a run has written on this host."""

import io
from dataclasses import replace
from functools import partial
from typing import Dict, Iterator, List, Optional

from orchestrator.agent.rpc.pull.listing import Folder, Lister, Listing
from orchestrator.agent.rpc.pull.receipts import Receipts
from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.state.log_file import LogFile, LogText
from orchestrator.agent.transfer import batches
from orchestrator.agent.transfer.batches import Batch, Chunk, Span
from orchestrator.core.model.plan import Plan

_FILES_PER_PAGE = 2000


class _Listed(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.pages: Iterator[Listing] = iter([])
        self.split_logs: Dict[str, LogFile] = {}


@read_only
def begin_listing(session: Session, plan: Plan, wanted: Optional[str]) -> None:
    lister = Lister(session, plan, wanted)
    listed = session.state(_Listed)
    listed.pages = _pages(lister, Receipts(session, plan.run))
    listed.split_logs = lister.split_logs


@read_only
def next_page(session: Session) -> Listing:
    return next(session.state(_Listed).pages, Listing(is_last=True))


@read_only
def read(session: Session, spans: List[Span], may_deflate: bool) -> Batch:
    return batches.pack(spans, partial(_read, session.state(_Listed).split_logs), may_deflate)


@read_only
def digests(session: Session, spans: List[Span]) -> List[str]:
    reader = partial(_read, session.state(_Listed).split_logs)
    return [batches.digest(span, reader) for span in spans]


def _pages(lister: Lister, receipts: Receipts) -> Iterator[Listing]:
    folders: List[Folder] = []
    count = 0
    for folder in lister.folders():
        folders.append(replace(folder, has_receipts=receipts.cover(folder)))
        count += len(folder.files)
        if count >= _FILES_PER_PAGE:
            yield Listing(folders)
            folders = []
            count = 0
    yield Listing(folders, lister.links, lister.problems, is_last=True)


def _read(split_logs: Dict[str, LogFile], span: Span) -> Chunk:
    log = split_logs.get(span.source)
    if log is None:
        return batches.read_path(span)
    try:
        with io.BufferedReader(LogText(log)) as text:
            text.seek(span.offset)
            return Chunk(text.read(span.length), modified=log.modified)
    except OSError as error:
        return Chunk(b"", error=error.strerror or str(error))
