"""Read where a run's processes are now, or where they were at its last stall."""

from dataclasses import dataclass, field

from orchestrator.agent.rpc import stack as stack_rpc
from orchestrator.client.fleet import combine_errors
from orchestrator.core.errors import OrchestratorError, Unreachable
from orchestrator.core.model.report import State
from orchestrator.core.model.stack import ProcessStacks, SavedStall
from orchestrator.lookup.find import Target


@dataclass(frozen=True)
class RunStacks:
    run: str
    processes: list[ProcessStacks]
    stall: SavedStall | None = None  # This is set if the stacks are the saved ones.
    unreachable: dict[str, str] = field(default_factory=dict)


def read(target: Target, saved: bool) -> RunStacks:
    """Return the stacks of the running processes, or the saved ones if asked or if none runs."""
    run = target.run
    status = run.status(brief=target.brief)
    chosen = target.processes(status)
    running = [process for process in chosen if process.state is State.RUNNING]
    is_any_hidden = any(process.state is State.UNREACHABLE for process in chosen)
    if saved or not (running or is_any_hidden):
        return _read_saved(target, was_asked_for=saved)
    found, unreachable = run.read_stacks(running)
    if is_any_hidden:
        unreachable = status.unreachable | unreachable
    by_name = {stacks.process: stacks for stacks in found}
    processes = [by_name[process.name] for process in running if process.name in by_name]
    if processes:
        return RunStacks(status.run, processes, unreachable=unreachable)
    if unreachable:
        raise Unreachable("\n".join(unreachable.values()), "Try again once the hosts answer.")
    return _read_saved(target, was_asked_for=False)


def _read_saved(target: Target, was_asked_for: bool) -> RunStacks:
    entry = target.run.entry
    pattern = target.selection.pattern
    heads = [entry.head] if target.run.plan.job.link else entry.hosts
    answers = target.run.desk.fleet.ask(
        heads, lambda connection: connection.call(stack_rpc.latest_stall, entry.run, pattern)
    )
    stall = max(filter(None, answers.results.values()), key=lambda s: s.time, default=None)
    if stall:
        processes = [each for each in stall.processes if target.selection.covers(each.process)]
        unreachable = {host: error.message for host, error in answers.errors.items()}
        return RunStacks(entry.run, processes, stall, unreachable)
    if answers.errors:
        raise combine_errors(answers.errors)
    what = target.selection.word or entry.run
    if was_asked_for:
        hint = "Without --saved, this shows where the processes are now."
        raise OrchestratorError(f"no stall of {what} has been saved", hint)
    raise OrchestratorError(
        f"nothing of {what} is running, and no stall of it has been saved",
        f"See `orch status {entry.run}`.",
    )
