"""A kill that missed a host is noted in the index, until a later contact finishes it."""

from collections.abc import Collection

from orchestrator.backends.base import Killed, Run
from orchestrator.core.model.status import RunStatus
from orchestrator.core.wire.messages import StopOptions


def note(run: Run, names: list[str] | None, stop_options: StopOptions, killed: Killed) -> None:
    """Note what is left to do after a kill of `names`, or of the whole run."""
    entry = run.entry
    missed = list(killed.unreachable)
    if names is None:
        forget(run)
        if missed:
            run.note(kill_is_owed=True, owed_hosts=missed, owed_manner=stop_options)
    elif not missed:
        forget_processes(run, names)
    elif not entry.kill_is_owed:
        processes = sorted({*entry.owed_processes, *names})
        hosts = sorted({*entry.owed_hosts, *missed})
        run.note(owed_processes=processes, owed_hosts=hosts, owed_manner=stop_options)
    if missed:
        note_rejections(run)


def note_rejections(run: Run) -> None:
    """Note the hosts that have rejected our login, so that other commands do not try them."""
    rejecting = run.desk.fleet.rejections(host.name for host in run.entry.hosts)
    if rejecting:
        run.note(rejecting_hosts=sorted({*run.entry.rejecting_hosts, *rejecting}))


def forget(run: Run) -> None:
    run.note(
        kill_is_owed=False,
        owed_processes=[],
        owed_hosts=[],
        rejecting_hosts=[],
        owed_manner=StopOptions(),
    )


def forget_processes(run: Run, names: Collection[str]) -> None:
    left = [name for name in run.entry.owed_processes if name not in names]
    if left:
        run.note(owed_processes=left)
    elif not run.entry.kill_is_owed:
        forget(run)


def forget_ended(run: Run, status: RunStatus) -> None:
    """Forget the processes that have ended.

    The head may have ended them over the link, on a host that the desk never reaches.
    """
    if run.entry.owed_processes:
        going = [process for process in status.processes if not process.state.has_ended]
        names = {name for process in going for name in (process.name, f"{process.trial}/")}
        forget_processes(run, set(run.entry.owed_processes) - names)


def finish(run: Run, resumes: int, answering: Collection[str]) -> bool:
    """Kill again if a host that was missed is `answering`, and say whether that was done."""
    entry = run.entry
    if run.desk.dry or not entry.owes_a_kill:
        return False
    if resumes != entry.resumes:  # What runs now was started after the kill, on purpose.
        forget(run)
        return False
    back = [host for host in entry.owed_hosts if host in answering]
    if not back:
        return False
    names = None if entry.kill_is_owed else entry.owed_processes
    what = f"{', '.join(names)} of {entry.run}" if names else entry.run
    run.desk.reporter.step(f"Finishing the kill of {what} on {', '.join(back)}")
    run.kill(names, entry.owed_manner)
    return True
