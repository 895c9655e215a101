"""Run a job's `notify` once, for `doctor --notify-test`."""

import os
from typing import Dict

from orchestrator.agent.rpc.exec import ExecContext
from orchestrator.agent.session import Session
from orchestrator.agent.state import notifier
from orchestrator.agent.system import linux
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core import notifications
from orchestrator.core.model.plan import Plan


def send(session: Session, context: ExecContext, secrets: Dict[str, str]) -> str:
    """Return why the command failed, if it did."""
    login = session.state(LoginShell).login()
    path = ":".join(filter(None, [context.bin, login.env.get("PATH", os.defpath)]))
    plan = Plan("", context.job, [context.planned_host(session)], [])
    process = context.process(session, context.job.notify)
    linux.adopt_orphans("orch:doctor")
    env = {**login.env, "PATH": path, **secrets}
    return notifier.try_once(plan, process, env, notifications.for_test())
