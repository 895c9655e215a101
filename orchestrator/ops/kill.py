"""End runs or some of their processes, or send them a signal."""

from orchestrator.backends.desk import Desk
from orchestrator.backends.run import Killed
from orchestrator.core.errors import BadInput
from orchestrator.core.messages import Manner
from orchestrator.core.names import TENSORBOARD
from orchestrator.core.report import State
from orchestrator.ops.find import Target, every_live_run, find_live

ENDING_SIGNALS = ("SIGTERM", "SIGINT", "SIGQUIT", "SIGKILL")
# Numbered as on Linux, whatever the desk is.
_SIGNALS = {
    **{"1": "HUP", "2": "INT", "3": "QUIT", "6": "ABRT", "9": "KILL", "10": "USR1"},
    **{"12": "USR2", "14": "ALRM", "15": "TERM", "18": "CONT", "19": "STOP", "28": "WINCH"},
}


def signal_named(word: str) -> str:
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
    return [target] if target else []


def refuse_if_a_name(targets: list[Target], task: str) -> None:
    """In `inv kill export`, a user who means the role would lose the whole run."""
    entries = [target.run.entry for target in targets]
    if any(task in (entry.name, *entry.roles, "tensorboard") for entry in entries):
        name = TENSORBOARD if task == "tensorboard" else task
        raise BadInput(
            f"{task} may be what to kill, or the next task; nothing was killed",
            f"For the first, use `orch kill {name}`. For the second, make it two commands.",
        )


def kill(target: Target, manner: Manner) -> Killed:
    """A signal that does not ask a process to end is only delivered."""
    run, names = target.run, names_of(target)
    if run.desk.dry:
        live = [p for p in target.processes(run.status()) if p.state is State.RUNNING]
        return Killed(run.entry.run, [process.name for process in live])
    if manner.signal in ENDING_SIGNALS:
        return run.kill(names, manner)
    return run.send_signal(names, manner.signal)


def names_of(target: Target) -> list[str] | None:
    if target.is_whole:
        return None
    if target.selection.word == TENSORBOARD:
        return [TENSORBOARD]
    chosen = target.processes(target.run.status())
    if target.selection.trial is not None:
        return [f"{target.selection.word}/"]
    return [process.name for process in chosen if process.host]
