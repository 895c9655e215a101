"""On the login node, ask the tasks of a Slurm run for their processes' stacks."""

import time
from typing import Dict, List

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.slurm.inbox import Inbox
from orchestrator.core.model.stack import READ_TIMEOUT, ProcessStacks
from orchestrator.core.wire import messages

_TIMEOUT = READ_TIMEOUT + 4
_NO_INBOX = "it has just ended, or an older orchestrator started it"


@read_only
def read(session: Session, run: str, names: List[str]) -> List[ProcessStacks]:
    """Return the stacks. Requests and answers pass through files, of which none is left."""
    inboxes = {name: Inbox(session.folders(run), name) for name in names}
    found = []
    asked: Dict[str, str] = {}
    try:
        for name, inbox in inboxes.items():
            try:
                asked[name] = inbox.post(messages.ReadStacks(name))
            except FileNotFoundError:
                found.append(ProcessStacks(name, problem=_NO_INBOX))
        give_up_at = time.monotonic() + _TIMEOUT
        while asked and time.monotonic() < give_up_at:
            time.sleep(0.2)
            for name in list(asked):
                if stacks := inboxes[name].take_answer(asked[name]):
                    del asked[name]
                    found.append(stacks)
        return found + [ProcessStacks(name, problem="its node did not answer") for name in asked]
    finally:
        for name, message_id in asked.items():
            inboxes[name].withdraw(message_id)
