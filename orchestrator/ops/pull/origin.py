"""Write down where a pulled run came from: its command line, its commit and its diff."""

import os
import shlex
from pathlib import Path

from orchestrator.agent.rpc.pull import origin
from orchestrator.backends.base import Run
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.plan import Plan
from orchestrator.ops.pull import local_files


def write(run: Run, folder: Path) -> list[str]:
    """Write the files that are missing or out of date, and return their names."""
    plan = run.plan
    diff = run.desk.fleet.one(run.host(plan.head)).call(origin.diff, plan.run, plan.origin.sync_id)
    commit = f"{plan.origin.commit}\n" if plan.origin.commit else ""
    files = {
        "command.txt": os.fsencode(_command_file(plan)),
        "commit.txt": commit.encode(),
        "git.diff": diff,
    }
    written = []
    for name, content in files.items():
        try:
            path = local_files.path_inside(folder, name)
            if content and not (path.is_file() and path.read_bytes() == content):
                written.append(name)
                if not run.desk.dry:
                    path.write_bytes(content)
            elif not content and plan.origin.sync_id and not run.desk.dry:
                path.unlink(missing_ok=True)  # An earlier pull wrote it, of the code before a sync.
        except OSError as error:
            message = f"cannot write {folder / name}: {error.strerror}"
            raise OrchestratorError(message, "Name another folder with --to.") from error
    return written


def _command_file(plan: Plan) -> str:
    notes = f"{plan.run} was deployed from {plan.origin.project}"
    if plan.resumes and plan.job.args:
        notes += f"\nIt was last resumed with these --args: {shlex.join(plan.job.args)}"
    if plan.origin.earlier_commits:
        commits = ", ".join(commit or "no commit" for commit in plan.origin.earlier_commits)
        notes += f"\ncommit.txt and git.diff are of its last --sync. Before, it ran: {commits}"
    comments = "".join(f"# {line}\n" for line in notes.splitlines())
    return f"{comments}{shlex.join(plan.origin.command_line)}\n"
