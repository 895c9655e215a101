"""A new run, and the live runs of the same desk and folder that have its name."""

from collections.abc import Callable
from dataclasses import replace

from orchestrator.backends.base import Run
from orchestrator.client.desk import Desk
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.report import State
from orchestrator.core.wire.messages import StopOptions


class Replacement:
    def __init__(
        self, desk: Desk, replaces: bool, namesakes: Callable[[dict[str, list[str]]], list[Run]]
    ) -> None:
        """`namesakes` takes the ids of the live runs that each host knows by the name."""
        self._desk, self._replaces, self._namesakes = desk, replaces, namesakes
        self.predecessors: list[Run] = []

    def find(self, host_info: dict[str, HostInfo]) -> None:
        """Raises unless the user agrees to replace whatever is found."""
        self.predecessors = self._namesakes({h: f.live_namesakes for h, f in host_info.items()})
        if not self.predecessors or self._replaces:
            return
        entry, prompts = self.predecessors[0].entry, self._desk.prompts
        clash = f"a run named {entry.name} is live: {entry.run}"
        if self._desk.dry:
            self._desk.reporter.warning(f"{clash}; this plan is for --replace")
        elif not (prompts and prompts.confirm(f"A{clash[1:]}. Replace it?")):
            hint = "Add --replace to end it, or --name to start another beside it."
            raise OrchestratorError(clash, hint)
        self._replaces = True

    def vacated(self, host_info: dict[str, HostInfo]) -> dict[str, HostInfo]:
        """The hosts as they will be once the predecessors have left their cards."""
        leaving = {
            (host_info[process.host].room.machine, gpu)
            for run in self.predecessors
            for process in run.reconcile().processes
            if process.host in host_info
            and (process.trial is None or process.state is State.RUNNING)
            for gpu in process.gpus
        }
        freed = {}
        for name, own in host_info.items():
            resources = own.room
            cards = [
                replace(c, busy="")
                if (resources.machine, c.index) in leaving and not c.has_stranger
                else c
                for c in resources.cards
            ]
            freed[name] = replace(own, room=replace(resources, cards=cards))
        return freed

    def end_predecessors(self) -> bool:
        """True if there were any."""
        for run in self.predecessors:
            self._desk.reporter.step(f"Ending {run.entry.run}")
            killed = run.kill(None, StopOptions())
            if not killed.is_complete:
                hosts = ", ".join([*killed.survivors, *killed.unreachable])
                raise OrchestratorError(
                    f"{run.entry.run} could not be ended on {hosts}, so nothing new was started",
                    f"See `orch kill {run.entry.run}`, or use another --name.",
                )
        return bool(self.predecessors)
