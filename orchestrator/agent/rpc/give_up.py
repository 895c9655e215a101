"""Do a host's part when a run goes on, or ends, without some of its hosts."""

import os
from contextlib import suppress
from typing import List

from orchestrator.agent.rpc import kill as kill_rpc
from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state.locks import RunLocks
from orchestrator.agent.system import store
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import messages


def end_given_up(session: Session, run: str) -> kill_rpc.KillResult:
    """End the run on this host, which it has given up. Its files stay."""
    with suppress(OSError):
        store.write(session.folders(run).given_up, b"")
    return kill_rpc.kill_run(session, run, messages.AT_ONCE, 0)


def store_plan(session: Session, plan: Plan) -> None:
    """Store a plan that has given up hosts, unless a later one is here."""
    folders = session.folders(plan.run)
    stored = store.load(Plan, folders.plan)
    if os.path.isdir(folders.own) and (stored is None or stored.version < plan.version):
        store.save(folders.plan, plan)


@read_only
def journal_copies(session: Session, run: str) -> List[str]:
    """Return this host's copies of the lists of finished trials that heads have kept."""
    folder = session.folders(run).journal_copies
    texts = (store.read(f"{folder}/{name}") or b"" for name in store.listing(folder))
    return [text.decode(errors="replace") for text in texts]


def add_to_journal(session: Session, run: str, lines: bytes) -> None:
    """Give a new head the trials that finished under its predecessors."""
    store.append(session.folders(run).journal, lines, durable=True)


@read_only
def sharers(session: Session, run: str) -> List[str]:
    """Return the hosts that keep the run's files on the same disk as this one."""
    return store.listing(f"{session.folders(run).shared}/hosts")


def delete_records(session: Session, run: str, hosts: List[str]) -> None:
    """Delete the own folders of these hosts, where they shared this disk. `clean` has the run."""
    if run in session.state(RunLocks).locks:
        for host in set(hosts).intersection(sharers(session, run)):
            store.remove_tree(Folders(session.root, run, host).own)
