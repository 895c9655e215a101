"""Decide which transfers bring a trial's files to its hosts before its processes start again.

One host gathers the files of all the others, and the rest then take them from it. That needs two
transfers for each host, where each asking all would need their number squared.
"""

from contextlib import suppress
from typing import Callable, Collection, Dict, Iterable, List, Optional, Set

from orchestrator.core.command import experiments, placeholders
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.job import Host, Job
from orchestrator.core.model.names import trial_name
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import stages
from orchestrator.core.scheduling.placer import FileHosts
from orchestrator.core.scheduling.trial import Member, Outgoing, Phase, Transfer, Trial
from orchestrator.core.text import size
from orchestrator.core.wire import messages


def is_on(plan: Plan) -> bool:
    return plan.job.carry and plan.job.link


def lets_work_move(job: Job, hosts: Iterable[Host], has_run: bool) -> bool:
    """Say whether a trial's outputs would all follow it to other hosts."""
    workdirs = [folder for host in hosts if (folder := job.workdir or host.workdir)]
    leaves_some = any(not is_searched(job, folder) for folder in workdirs)
    return job.carry and job.link and not (has_run and leaves_some)


def is_searched(job: Job, workdir: str) -> bool:
    """Say whether outputs are looked for in a `workdir` of the user's.

    Only patterns can tell them from the rest of it, and a placeholder may make it many folders.
    """
    return bool(job.carry_only) and not any(placeholders.references(workdir))


def place_near_files(
    place: Callable[[FileHosts], List[Placement]], file_hosts: FileHosts, usable: Collection[str]
) -> List[Placement]:
    """Put processes where their files are if there is room, and otherwise anywhere."""
    wishes = {name: hosts for name, hosts in file_hosts.items() if set(hosts) & set(usable)}
    if wishes:
        with suppress(Unavailable):
            return place(wishes)
    return place({})


def can_be_fetched(file_hosts: FileHosts, answering: Collection[str]) -> bool:
    return all(set(hosts) & set(answering) for hosts in file_hosts.values())


def note_earlier_hosts(plan: Plan, trial: Trial, file_hosts: FileHosts) -> None:
    """Have a newly placed trial wait for the files that its processes have left on these hosts."""
    if not is_on(plan):
        return
    known = {planned_host.host.name for planned_host in plan.current_hosts}
    placed_on = {placement.name: placement.host for placement in trial.slots}
    for process, hosts in file_hosts.items():
        if placed_on.get(process) in hosts:
            trial.earlier_hosts[process] = placed_on[process]
        elif usable := [host for host in hosts if host in known]:
            trial.earlier_hosts[process] = usable[0]
    for member in trial.members.values():
        member.needs_files = bool(trial.earlier_hosts)


def describe(trial: Trial) -> List[str]:
    """Return a sentence for each transfer that is slow or held up, for `status`."""
    notes = []
    for transfer in trial.transfers:
        whose = "the run" if trial.number is None else trial_name(trial.number)
        files = f"The files of {transfer.order.process or whose}"
        if transfer.problem:
            notes.append(f"{files} cannot reach {transfer.host} yet: {transfer.problem}.")
        elif transfer.total:
            amount = f"{size(transfer.done)} of {size(transfer.total)}"
            notes.append(f"{files} are on their way to {transfer.host}: {amount}.")
    return notes


class Carrier:
    """Keeps each trial's `transfers`, and clears `needs_files` once they are done."""

    def __init__(self, plan: Plan, is_linked: Callable[[str], bool]) -> None:
        self.neighbours: Dict[str, List[str]] = {}  # Each host sees the files of these others.
        self._plan = plan
        self._is_linked = is_linked
        self._is_independent = experiments.independent_role(plan) is not None

    def advance(self, trial: Trial) -> List[Outgoing]:
        outgoing = []
        if trial.transfers and self._is_outdated(trial):
            outgoing = self.cancel(trial)
        if not trial.transfers and trial.is_reserved and not trial.is_stopping:
            self._begin(trial)
        return outgoing + self._send_due(trial)

    def receive(self, trial: Trial, host: str, message: messages.Fetching) -> None:
        transfer = next((t for t in trial.transfers if t.is_for(host, message.order)), None)
        if transfer is None:
            return
        transfer.done = message.done
        transfer.total = message.total
        transfer.problem = message.problem
        if message.is_done:
            trial.transfers.remove(transfer)
            if not trial.transfers:
                self._finish(trial, transfer.processes)

    def cancel(self, trial: Trial) -> List[Outgoing]:
        sent = [transfer for transfer in trial.transfers if transfer.is_sent]
        trial.transfers = []
        return [Outgoing(each.host, messages.CancelFetch(each.order)) for each in sent]

    def repeat_for(self, trial: Trial, host: str) -> None:
        """A host ends its transfers when it links again, so it must be told anew."""
        for transfer in trial.transfers:
            if transfer.host == host:
                transfer.is_sent = False

    def _is_outdated(self, trial: Trial) -> bool:
        """Say whether the transfers are of no more use, or wait for a host that they can spare."""
        members = [trial.members[name] for name in trial.transfers[0].processes]
        if trial.is_stopping or all(member.is_over for member in members):
            return True
        if self._needs_every_host(trial, members):
            order = trial.transfers[0].order
            return not order.process and order.generation != self._generation(trial)
        hosts = {host for each in trial.transfers for host in [each.host, *each.order.sources]}
        return not all(map(self._is_linked, hosts))

    def _needs_every_host(self, trial: Trial, members: Iterable[Member]) -> bool:
        """A process that starts again alone and in place has its own files, so it need not wait."""
        roles = [self._plan.job.role(member.slot.role) for member in members]
        needs_others = any(r.collective or r.stops_on_failure or r.after_success for r in roles)
        return bool(trial.earlier_hosts) or needs_others

    def _due(self, trial: Trial) -> Dict[str, Member]:
        unsucceeded = trial.unsucceeded_roles
        due = {
            name: member
            for name, member in trial.members.items()
            if member.needs_files
            and member.phase is Phase.WAITING
            and unsucceeded.isdisjoint(self._plan.job.role(member.slot.role).after_success)
        }
        # A process that is being stopped may yet save a checkpoint.
        if due and any(member.phase is Phase.RESTARTING for member in trial.members.values()):
            return {}
        return due

    def _begin(self, trial: Trial) -> None:
        due = self._due(trial)
        if not due:
            return
        if not is_on(self._plan):
            transfers = []
        elif self._is_independent:
            transfers = self._plan_each(trial, due)
        else:
            if not self._needs_every_host(trial, due.values()):
                due = {name: each for name, each in due.items() if self._is_linked(each.slot.host)}
            transfers = self._plan_together(trial, due) if due else []
        trial.transfers = transfers
        if not transfers:
            self._finish(trial, list(due))

    def _plan_each(self, trial: Trial, due: Dict[str, Member]) -> List[Transfer]:
        transfers = []
        for name, member in due.items():
            host = member.slot.host
            earlier = trial.earlier_hosts.get(member.slot.name, host)
            if sources := self._elsewhere(host, [earlier]):
                order = messages.Fetch(trial.number, name, member.attempt, sources, sources)
                transfers.append(Transfer(host, order, list(due)))
        return transfers

    def _plan_together(self, trial: Trial, due: Dict[str, Member]) -> List[Transfer]:
        writers = list(dict.fromkeys(trial.earlier_hosts.values())) or trial.hosts
        holders = writers
        if not self._needs_every_host(trial, due.values()):
            holders = [host for host in writers if self._is_linked(host)]
        own_sources: Dict[str, List[str]] = {}
        for member in due.values():
            earlier = trial.earlier_hosts.get(member.slot.name, member.slot.host)
            own_sources.setdefault(member.slot.host, []).append(earlier)
        # Every transfer passes through the head, so gathering there saves a hop.
        hub = self._plan.head if self._plan.head in own_sources else next(iter(own_sources))
        generation = self._generation(trial)
        gathers = len({*holders, *own_sources}) > 2  # Two hosts can exchange their files at once.
        transfers = []
        for host, own in own_sources.items():
            # Of two files with one name, the first to come stays, and a process's own comes first.
            sources = self._elsewhere(host, own + (holders if host == hub else [hub]))
            if host != hub and not self._elsewhere(host, holders):
                sources = []  # It has everything already.
            if sources:
                order = messages.Fetch(trial.number, "", generation, sources, writers)
                transfers.append(Transfer(host, order, list(due), gathers and host == hub))
        return transfers

    def _elsewhere(self, host: str, sources: List[str]) -> List[str]:
        """Return those of the sources that are still in the run, and whose disk is not ours."""
        known = {planned_host.host.name for planned_host in self._plan.current_hosts}
        own: Set[str] = {host, *self.neighbours.get(host, [])}
        return [source for source in dict.fromkeys(sources) if source in known - own]

    def _send_due(self, trial: Trial) -> List[Outgoing]:
        outgoing = []
        first = [transfer for transfer in trial.transfers if transfer.is_first]
        for transfer in first or trial.transfers:
            away = self._first_away([transfer.host, *transfer.order.sources])
            if away:
                transfer.problem = f"{away} does not answer"
            elif not transfer.is_sent:
                transfer.is_sent = True
                transfer.problem = ""
                outgoing.append(Outgoing(transfer.host, transfer.order))
        return outgoing

    def _first_away(self, hosts: List[str]) -> Optional[str]:
        return next((host for host in hosts if not self._is_linked(host)), None)

    def _finish(self, trial: Trial, processes: List[str]) -> None:
        for name in processes:
            trial.members[name].needs_files = False
            trial.earlier_hosts.pop(trial.members[name].slot.name, None)
        if processes and not self._is_independent:  # Each of their hosts has all the files now.
            trial.earlier_hosts = {}

    def _generation(self, trial: Trial) -> int:
        """Return a number that grows with each new attempt, and each success that is awaited."""
        awaited = stages.awaited_roles(self._plan.job.roles)
        return sum(
            2 * each.attempt + each.has_succeeded if each.slot.role in awaited else each.attempt
            for each in trial.members.values()
        )
