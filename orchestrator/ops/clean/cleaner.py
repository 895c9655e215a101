"""Make a plan of what to delete, for the user to confirm, and then carry it out."""

from collections.abc import Callable
from dataclasses import replace

from orchestrator.agent.rpc import give_up as give_up_rpc
from orchestrator.agent.rpc import locks
from orchestrator.agent.rpc.clean import partial_files, run_folders
from orchestrator.agent.session import Session
from orchestrator.client import run_index
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.ops.clean.candidates import CandidateSearch
from orchestrator.ops.clean.hosts import Hosts
from orchestrator.ops.clean.inspection import Inspector
from orchestrator.ops.clean.plan import CleanPlan, RunFolder, Scope

_BATCH_SIZE = 200  # A host keeps a file open for each run that it is about to delete.


class Cleaner:
    def __init__(self, desk: Desk, scope: Scope) -> None:
        if scope.run and (scope.hosts or scope.all_projects):
            raise BadInput("--run names all that is to go", "Leave out --hosts and --all-projects.")
        self._desk = desk
        self._scope = scope
        self._hosts = Hosts()
        # The index is read first, because listing the runs drops broken deploys from it.
        self._indexed = {entry.run: entry for entry in run_index.entries()}
        unended = (entry for entry in self._indexed.values() if not entry.has_ended)
        roots = sorted({host.root for entry in unended for host in entry.hosts})
        self._inspector = Inspector(desk, scope, self._hosts, roots)

    def plan(self, counts_unpulled: bool) -> CleanPlan:
        """Work out what would be deleted, without changing anything.

        Without `counts_unpulled`, a run that was never pulled has no count of its files.
        """
        candidates = CandidateSearch(self._desk, self._scope, self._hosts).find(self._indexed)
        items = [each.item for each in candidates if each.is_chosen]
        plan = self._inspector.inspect(items, to_delete=False)
        plan.deletable = self._inspector.with_pull_states(plan.deletable, counts_unpulled)
        plan.cache_bytes = self._clean_cache([item.run for item in plan.deletable], to_delete=False)
        for each in candidates:
            if self._scope.run or each.item.kept or each.is_chosen:
                continue
            if each.is_of_this_desk:
                plan.of_other_projects += 1
            else:
                plan.of_others.append(each.item)
        return plan

    def delete(self, shown: CleanPlan) -> CleanPlan:
        """Delete what was shown, except whatever has changed or come into use since."""
        done = CleanPlan()
        for start in range(0, len(shown.deletable), _BATCH_SIZE):
            batch = self._delete_batch(shown.deletable[start : start + _BATCH_SIZE])
            done.deletable += batch.deletable
            done.kept += batch.kept
        gone = {item.run for item in done.deletable if item.state}
        for entry in list(run_index.entries()):
            if entry.run in gone:
                for host in entry.hosts:
                    if host.name in self._desk.without:
                        self._desk.given_up.add(entry.run, host)
                run_index.forget(entry)
        cache_bytes = self._clean_cache([], to_delete=True)
        return replace(
            shown, deletable=done.deletable, kept=shown.kept + done.kept, cache_bytes=cache_bytes
        )

    def _delete_batch(self, items: list[RunFolder]) -> CleanPlan:
        locked = self._hosts.runs_by_connection(items)
        done = self._inspector.inspect(items, to_delete=True)
        for item in done.deletable:
            self._delete_records_of_left_out(item)
        for step in (run_folders.delete_shared, run_folders.delete_own):
            failed = self._on_each_run(done.deletable, step)
            done.kept += [replace(i, kept=failed[i.run]) for i in done.deletable if i.run in failed]
            done.deletable = [item for item in done.deletable if item.run not in failed]
        self._hosts.ask(
            locked, lambda connection: connection.call(locks.release, locked[connection])
        )
        return done

    def _delete_records_of_left_out(self, item: RunFolder) -> None:
        """Where such a host shared a disk with another, its records would keep the folder."""
        connections = self._hosts.by_run[item.run]
        absent = list(set(item.left_out).difference(each.host.name for each in connections))
        if absent:
            self._hosts.ask(
                connections, lambda c: c.call(give_up_rpc.delete_records, item.run, absent)
            )

    def _on_each_run(
        self, items: list[RunFolder], step: Callable[[Session, str], None]
    ) -> dict[str, str]:
        """Take a step for each run on each of its hosts, and return the failures by run."""
        runs = self._hosts.runs_by_connection(items)
        failed: dict[str, str] = {}

        def work(connection: Connection) -> None:
            replies = {run: connection.send(step, run) for run in runs[connection]}
            for run, result in replies.items():
                try:
                    result()
                except OrchestratorError as error:
                    failed[run] = f"some of it is left: {error.message}"
                    self._hosts.errors[connection.host.name] = error

        self._hosts.ask(runs, work)
        return failed

    def _clean_cache(self, leaving: list[str], to_delete: bool) -> int:
        """Count or delete all that lies outside the runs' folders and is of no more use."""
        partial = self._hosts.ask(
            self._hosts.answering(self._hosts.connections),
            lambda connection: connection.call(partial_files.spare, to_delete),
        )
        return sum(partial.values()) + self._clean_objects(leaving, to_delete)

    def _clean_objects(self, leaving: list[str], to_delete: bool) -> int:
        """Count or delete the cached files that only `leaving` runs, or none, need."""
        seen = self._hosts.ask(
            self._hosts.answering(self._hosts.connections),
            lambda connection: connection.call(run_folders.spare_objects, leaving, to_delete),
        )
        sizes = sorted((spare.identity, spare.size) for spare in seen.values())
        if to_delete:
            return sum(size for _, size in sizes)
        return sum(dict(sizes).values())  # Hosts that share a disk report the same files.
