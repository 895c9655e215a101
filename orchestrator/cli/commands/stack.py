"""`orch stack`: show where every program of a run is, with equal stacks folded."""

import time

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.cells import Styled
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput
from orchestrator.core.model.stack import Frame
from orchestrator.core.ranges import fold
from orchestrator.core.stacks import Comparison, Fold, location
from orchestrator.core.text import duration
from orchestrator.lookup.find import find
from orchestrator.ops import stack

_MOST_PIDS = 8


def run(desk: Desk, console: Console, options: Options) -> int:
    target = find(desk, options.word, options.text("run"))
    if not target.selection.is_of_job:
        message = f"{target.selection.word} is no process of the job"
        raise BadInput(message, "Name a process, a role or a trial: `orch stack w-3`.")
    stacks = stack.read(target, options.on("saved"))
    comparison = Comparison(stacks.processes)
    if console.is_json:
        console.json(_as_json(stacks, comparison))
    else:
        _show(console, stacks, comparison)
    for message in stacks.unreachable.values():
        console.say(Styled("unreachable: ", "yellow"), message)
    return 1 if stacks.unreachable else 0


def _as_json(stacks: stack.RunStacks, comparison: Comparison) -> dict[str, object]:
    return {
        "run": stacks.run,
        "summary": comparison.summary(),
        "odd_one": comparison.suspects[0] if comparison.has_odd_one else None,
        "saved_at": stacks.stall.time if stacks.stall else None,
        "processes": stacks.processes,
        "unreachable": stacks.unreachable,
    }


def _show(console: Console, stacks: stack.RunStacks, comparison: Comparison) -> None:
    if stall := stacks.stall:
        console.out(f"Saved at a stall, {duration(time.time() - stall.time)} ago.")
    console.out(Styled(comparison.summary(), "bold"))
    for each in comparison.folds:
        console.out()
        console.out(Styled(comparison.sentence(each), "bold"), Styled(_describe_pids(each), "dim"))
        if each.example.threads:
            _show_frames(console, each.example.threads[0], "  ")
            _show_other_threads(console, each)


def _describe_pids(each: Fold) -> str:
    pids = [str(program.pid) for _, program in each.members if program.pid]
    if not pids or len(pids) > _MOST_PIDS:
        return ""
    states = dict.fromkeys(program.state for _, program in each.members if program.threads)
    return f"  ({', '.join([f'pid {pids[0]}', *pids[1:], *states])})"


def _show_other_threads(console: Console, each: Fold) -> None:
    owners: dict[tuple[Frame, ...], list[str]] = {}
    for process, program in each.members:
        for frames in program.threads[1:]:
            owners.setdefault(tuple(frames), []).append(process)
    for thread, processes in sorted(owners.items(), key=lambda item: len(item[1])):
        who = "A thread" if len(processes) == 1 else f"{len(processes)} threads"
        heading = f"  {who} of {fold(processes)}:"
        if all(frame.is_library for frame in thread):
            console.out(Styled(f"{heading} {_describe_library_thread(thread)}", "dim"))
        else:
            console.out(heading)
            _show_frames(console, list(thread), "    ")


def _describe_library_thread(frames: tuple[Frame, ...]) -> str:
    """Name the thread's target and its innermost call. Such threads are many, and mostly idle."""
    target = next((frame for frame in frames if frame.file != "threading.py"), frames[-1])
    ends = dict.fromkeys([target, frames[-1]])
    return " ... ".join(f"{location(frame)} in {frame.function}" for frame in ends)


def _show_frames(console: Console, frames: list[Frame], indent: str) -> None:
    for frame in frames:
        style = "dim" if frame.is_library else ""
        console.out(Styled(f"{indent}{location(frame)} in {frame.function}", style))
