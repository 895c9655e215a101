"""End runs or some of their processes, or send them a signal."""

from dataclasses import replace

from orchestrator.backends.base import Killed, Run
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.names import TENSORBOARD
from orchestrator.core.model.report import State
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.core.wire.messages import StopOptions
from orchestrator.lookup.find import Target, find_live
from orchestrator.lookup.search import every_live_run

ENDING_SIGNALS = ("SIGTERM", "SIGINT", "SIGQUIT", "SIGKILL")
# The numbers are those of Linux, whatever system the desk has.
_SIGNALS = {
    "1": "HUP",
    "2": "INT",
    "3": "QUIT",
    "6": "ABRT",
    "9": "KILL",
    "10": "USR1",
    "12": "USR2",
    "14": "ALRM",
    "15": "TERM",
    "18": "CONT",
    "19": "STOP",
    "28": "WINCH",
}


def signal_named(word: str) -> str:
    """Return a name such as SIGTERM for `15`, `term` or `SIGTERM`."""
    name = _SIGNALS.get(word, word).upper().removeprefix("SIG")
    if name not in _SIGNALS.values():
        hint = f"Use one of {', '.join(_SIGNALS.values())}."
        raise BadInput(f"--signal: {word!r} is not a signal that can be sent", hint)
    return f"SIG{name}"


def targets(desk: Desk, what: str | None, run: str | None, everything: bool) -> list[Target]:
    if everything and (what or run):
        raise BadInput(
            "--all means every live run of this project", "Leave out --all, or the name."
        )
    if everything:
        return [Target(each) for each in every_live_run(desk)]
    target = find_live(desk, what, run)
    if target and desk.without:
        from orchestrator.lookup.without import require_own_hosts

        require_own_hosts(target.run)
    return [target] if target else []


def refuse_if_a_name(targets: list[Target], task: str) -> None:
    """Raise if the next task's name also names a role or a run, as in `inv kill export`.

    A user who meant the role would otherwise lose the whole run.
    """
    for entry in (target.run.entry for target in targets):
        if task not in (entry.name, *entry.roles, "tensorboard"):
            continue
        if task in entry.roles:
            what = f"{task} --run {entry.run}"
        elif task == "tensorboard":
            what = f"{TENSORBOARD} --run {entry.run}"
        else:
            what = entry.run
        raise BadInput(
            f"{task} may be what to kill, or the next task; nothing was killed",
            f"For the first, use `orch kill {what}`. For the second, make it two commands.",
        )


def kill(target: Target, stop_options: StopOptions) -> Killed:
    """End the target. A signal that does not ask a process to end is only delivered."""
    run = target.run
    ends = stop_options.signal in ENDING_SIGNALS
    if run.desk.without.intersection(host.name for host in run.entry.hosts):
        if not (ends and target.is_whole):
            hint = "Name no part and no other signal, or leave out --without."
            raise BadInput("--without ends the whole run", hint)
        return run.kill_without(stop_options)
    is_part = not target.is_whole and target.selection.word != TENSORBOARD
    chosen: list[ProcessStatus] = []
    waiting: list[str] = []
    unlisted: list[str] = []
    if is_part or run.desk.dry:
        status = run.reconcile(brief=target.brief if is_part else None)
        unlisted = _find_unlisted(target, status)
        chosen = [] if unlisted else target.processes(status)
        if ends and not status.state.has_ended:
            waiting = unlisted or [p.name for p in chosen if p.state is State.PENDING]
    if run.desk.dry:
        live = [process.name for process in chosen if process.state is State.RUNNING]
        return Killed(run.entry.run, live, cancelled=waiting)
    if not ends:
        return run.send_signal(_names(target, chosen), stop_options.signal)
    killed = run.kill(_names(target, chosen), stop_options)
    if unlisted and killed.is_complete and not killed.processes:
        return replace(killed, cancelled=waiting)
    return _confirm_cancelled(run, killed, waiting) if waiting and killed.is_complete else killed


def _find_unlisted(target: Target, status: RunStatus) -> list[str]:
    """Name a waiting trial or process that `status` cannot list, as its hosts decide its count."""
    selection = target.selection
    if any(selection.covers(process.name) for process in status.processes):
        return []
    if selection.trials:
        waiting = {trial.name for trial in status.trials if trial.state is State.PENDING}
        return [name for name in selection.trials if name in waiting]
    name = selection.word if selection.trial is not None else selection.process
    trial = name.partition("/")[0] if status.trials else None
    is_placed = any(process.host for process in status.processes if process.trial == trial)
    states = {each.name: each.state for each in status.trials}
    waits = (states.get(trial) if trial else status.state) is State.PENDING and not is_placed
    is_sized_by_hosts = any(
        isinstance(role.count, str) or role.fills_gpus for role in target.run.plan.job.roles
    )
    return [name] if name and waits and is_sized_by_hosts else []


def _confirm_cancelled(run: Run, killed: Killed, waiting: list[str]) -> Killed:
    """Check that the head has cancelled what was waiting, and add that to the result."""
    expected = set(waiting).difference(killed.processes)
    after = [process for process in run.reconcile().processes if process.name in expected]
    if waiting_still := [p.name for p in after if p.state is State.PENDING and p.host is None]:
        raise OrchestratorError(
            f"{waiting_still[0]} still waits to start: the run's head did not cancel it",
            f"End the whole run with `orch kill {run.entry.run}`.",
        )
    return replace(killed, cancelled=[process.name for process in after])


def _names(target: Target, chosen: list[ProcessStatus]) -> list[str] | None:
    """Return the target in the form that `Run.kill` takes."""
    if target.is_whole:
        return None
    if target.selection.word == TENSORBOARD:
        return [TENSORBOARD]
    if target.selection.trials:
        return [f"{trial}/" for trial in target.selection.trials]
    if target.selection.trial is not None:
        return [f"{target.selection.word}/"]
    return [process.name for process in chosen] or [target.selection.process]
