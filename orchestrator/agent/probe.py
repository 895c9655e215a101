"""Look at a host before a deploy. Nothing on it is changed."""

import os
from typing import List

from orchestrator.agent import doors, kernel, logind, ports, store, tools
from orchestrator.agent.login import Shell
from orchestrator.agent.reservations import Reservations
from orchestrator.agent.session import Part, Session
from orchestrator.core.facts import FIRST_TENSORBOARD_PORT, Facts
from orchestrator.core.job import Job
from orchestrator.core.names import slug
from orchestrator.core.plan import Plan

_SPARE_PORTS = 64
_TRIED_IN_HASTE = 32


class Holdings(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.reservations = Reservations()

    def close(self) -> None:
        self.reservations.release_all()


def ports_wanted(job: Job) -> int:
    size = sum(role.count for role in job.roles if isinstance(role.count, int))
    return _SPARE_PORTS + size * min(job.trial_count, job.parallel or _SPARE_PORTS)


def look(session: Session, job: Job, will_start: bool, in_haste: bool = False) -> Facts:
    """`in_haste`, only the first ports are tried: a host is seldom given more of a large job."""
    if will_start:
        session.part(Shell)
        kernel.raise_file_limit()
    reservations = session.part(Holdings).reservations
    came_from, _, arrived_on, _ = (os.environ.get("SSH_CONNECTION", "").split() or [""] * 4)[:4]
    fixed = [range(r.port, r.port + ports_wanted(job)) for r in job.roles if r.port]
    avoided = reservations.reserved_ports().union(*fixed)
    tried = _TRIED_IN_HASTE if in_haste else ports_wanted(job)
    return Facts(
        room=reservations.room(job, tried, ports_wanted(job) - tried),
        home=os.path.expanduser("~"),
        root=session.root,
        arrived_on=arrived_on.replace("::ffff:", ""),
        came_from=came_from.replace("::ffff:", ""),
        interfaces=kernel.interfaces(),
        has_tmux=tools.which("tmux") is not None,
        tensorboard_port=min(ports.free_from(FIRST_TENSORBOARD_PORT, 1, avoided), default=None),
        live_namesakes=live_namesakes(session, job.name),
        warnings=logind.dangers(),
    )


def live_namesakes(session: Session, name: str) -> List[str]:
    alike = [run for run in store.listing(f"{session.root}/runs") if run.startswith(slug(name))]
    plans = (store.load(Plan, live.plan) for live in doors.live_among(map(session.folders, alike)))
    return [plan.run for plan in plans if plan and plan.job.name == name]
