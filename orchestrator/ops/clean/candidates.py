"""Find the runs that `clean` may consider, and what broken deploys have left."""

from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.agent.rpc import runs as runs_rpc
from orchestrator.agent.rpc.clean import run_folders
from orchestrator.backends import choose
from orchestrator.client import ownership, run_index
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput
from orchestrator.core.model.deployer import Deployer
from orchestrator.core.model.job import Host
from orchestrator.core.model.report import State
from orchestrator.lookup.find import named_to_delete
from orchestrator.lookup.without import require_own_hosts
from orchestrator.ops.clean.hosts import Hosts
from orchestrator.ops.clean.plan import RunFolder, Scope
from orchestrator.ops.runs import RunEntry, every_host, list_runs, merge_listings


@dataclass(frozen=True)
class Candidate:
    item: RunFolder
    is_of_this_desk: bool
    is_chosen: bool  # The user's flags cover it.


class CandidateSearch:
    """It fills in `hosts` as it goes."""

    def __init__(self, desk: Desk, scope: Scope, hosts: Hosts) -> None:
        self._desk = desk
        self._scope = scope
        self._hosts = hosts
        self._named: str | None = None

    def find(self, indexed: dict[str, run_index.Entry]) -> list[Candidate]:
        desk = self._desk
        if self._scope.run:
            self._named, asked = self._find_named(self._scope.run)
        else:
            asked = every_host(desk, self._scope.hosts)
        asked = [host for host in asked if host.name not in desk.without]
        listing = merge_listings(list_runs(desk, asked))
        self._hosts.errors.update(listing.errors)
        self._hosts.connections = self._reach(asked)
        recorded = listing.runs + self._find_lost(indexed.values())
        candidates = [self._describe_recorded(known, asked) for known in recorded]
        return candidates + self._find_leftovers({each.entry.run for each in listing.runs}, indexed)

    def _describe_recorded(self, known: RunEntry, asked: list[Host]) -> Candidate:
        entry = known.entry
        without = self._desk.without
        own_hosts = [host for host in entry.hosts if host.name not in without]
        item = RunFolder(
            entry.run,
            known.state,
            [host.name for host in own_hosts],
            kept="" if known.state.has_ended else f"it is {known.state.value}",
            deployed_by=self._deployed_by(entry),
            left_out=entry.given_up + [host.name for host in entry.hosts if host.name in without],
        )
        candidate = self._as_candidate(item, entry)
        if candidate.is_chosen:
            # A host that was given up is cleaned too if it has come back.
            own_hosts += [host for host in asked if host.name in entry.given_up]
            self._hosts.by_run[entry.run] = [] if item.kept else self._reach(own_hosts)
        return candidate

    def _as_candidate(self, item: RunFolder, entry: run_index.Entry) -> Candidate:
        is_of_this_desk = ownership.is_of_this_desk(entry)
        if self._named:
            is_chosen = item.run == self._named
        else:
            is_chosen = not item.deployed_by or (is_of_this_desk and self._scope.all_projects)
        return Candidate(item, is_of_this_desk, is_chosen)

    def _deployed_by(self, entry: run_index.Entry) -> str:
        return "" if ownership.is_own(self._desk, entry) else ownership.deployed_by(entry)

    def _reach(self, hosts: list[Host]) -> list[Connection]:
        errors = self._hosts.errors
        return self._desk.fleet.reach([host for host in hosts if host.name not in errors])

    def _find_lost(self, entries: Iterable[run_index.Entry]) -> list[RunEntry]:
        """Return the runs on SSH hosts that have no host but those which we go without."""
        return [
            RunEntry(entry, State.LOST)
            for entry in entries
            if choose.for_run(entry).has_supervisors
            and all(host.name in self._desk.without for host in entry.hosts)
        ]

    def _find_named(self, word: str) -> tuple[str, list[Host]]:
        """Return the id and the hosts of a run, or of what a deploy left when it broke off."""
        try:
            run = named_to_delete(self._desk, word)
        except BadInput:
            hosts = every_host(self._desk, None)
            answers = self._desk.fleet.ask(
                hosts, lambda connection: connection.call(run_folders.leftovers)
            )
            hosts = [host for host in hosts if word in answers.results.get(host.name, [])]
            if not hosts:
                raise
            return word, hosts
        require_own_hosts(run)
        return run.entry.run, run.entry.hosts

    def _find_leftovers(
        self, recorded: set[str], indexed: dict[str, run_index.Entry]
    ) -> list[Candidate]:
        """Return what broken deploys left."""

        def list_on(connection: Connection) -> dict[str, Deployer]:
            return connection.call(runs_rpc.deployers, connection.call(run_folders.leftovers))

        found: dict[str, dict[Connection, Deployer]] = {}
        for connection, deployers in self._hosts.ask(self._hosts.connections, list_on).items():
            for run, deployer in deployers.items():
                found.setdefault(run, {})[connection] = deployer
        leftovers = []
        for run, places in found.items():
            # A recorded run may have left files on a host that it went on without.
            if run not in recorded or self._hosts.by_run.get(run):
                self._hosts.by_run[run] = list(
                    dict.fromkeys([*self._hosts.by_run.get(run, []), *places])
                )
            if run in recorded:
                continue
            deployer = max(places.values(), key=lambda each: each.desk)
            entry = indexed.get(run) or run_index.Entry(
                run=run,
                name="",
                project="",
                created=0,
                hosts=[],
                roles=[],
                is_sweep=False,
                grace=0,
                made_here=False,
                deployer=deployer,
            )
            names = [connection.host.name for connection in places]
            item = RunFolder(run, None, names, deployed_by=self._deployed_by(entry))
            leftovers.append(self._as_candidate(item, entry))
        return leftovers
