"""Make room for a new run by ending its predecessors: the live runs that it replaces."""

from dataclasses import replace

from orchestrator.backends.base import Run
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.host_info import Card, HostInfo
from orchestrator.core.model.report import State
from orchestrator.core.scheduling import card_pool
from orchestrator.core.wire.messages import StopOptions


def with_cards_freed(
    host_info: dict[str, HostInfo], predecessors: list[Run]
) -> dict[str, HostInfo]:
    """Return the hosts as they will be once the predecessors have left their cards."""
    leaving: dict[tuple[str, int], int] = {}  # This has the MiB promised, or 0 for a whole card.
    for run in predecessors:
        for process in run.reconcile().processes:
            holds_cards = process.trial is None or process.state is State.RUNNING
            if holds_cards and process.host in host_info:
                promised = run.plan.job.role(process.role).gpu_memory_mb
                for gpu in process.gpus:
                    key = (host_info[process.host].room.machine, gpu)
                    leaving[key] = leaving.get(key, 0) + promised
    freed = {}
    for name, info in host_info.items():
        cards = [
            _once_left(card, leaving.get((info.room.machine, card.index)))
            for card in info.room.cards
        ]
        freed[name] = replace(info, room=replace(info.room, cards=cards))
    return freed


def _once_left(card: Card, promised_mb: int | None) -> Card:
    if promised_mb is None:
        return card
    if card.has_stranger or card.promised_mb > promised_mb:
        return replace(card, free_mb=card.free_mb + promised_mb)
    return card_pool.as_if_idle(card)


def end_predecessors(predecessors: list[Run]) -> None:
    """Kill the runs, and raise if a part of one outlives that, or a queue may still hold it.

    A host that is down does not block the new run. The kill is finished if it comes back.
    """
    for run in predecessors:
        run.desk.reporter.step(f"Ending {run.entry.run}")
        killed = run.kill(None, StopOptions())
        if killed.unreachable and not killed.survivors and not run.entry.is_slurm:
            hosts = ",".join(killed.unreachable)
            run.desk.reporter.warning(
                f"{run.entry.run} may go on on {hosts}, and is ended there once that answers. "
                f"If it is gone for good: `orch kill {run.entry.run} --without {hosts}`."
            )
        elif not killed.is_complete:
            hosts = ", ".join([*killed.survivors, *killed.unreachable])
            raise OrchestratorError(
                f"{run.entry.run} could not be ended on {hosts}, so nothing new was started",
                f"See `orch kill {run.entry.run}`, or use another --name.",
            )
