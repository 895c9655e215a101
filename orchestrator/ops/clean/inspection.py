"""Ask the hosts what each run's folder holds, and whether there is a reason to keep it."""

from dataclasses import replace

from orchestrator.agent.rpc.clean import in_use as clean_in_use
from orchestrator.agent.rpc.clean import run_folders
from orchestrator.agent.rpc.clean.run_folders import FolderInfo
from orchestrator.agent.rpc.pull.receipts import Unpulled
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.core.ranges import fold
from orchestrator.ops.clean.hosts import Hosts
from orchestrator.ops.clean.plan import CleanPlan, PullState, RunFolder, Scope


class Inspector:
    """It remembers what it has shown, so that a run which has changed since is kept."""

    def __init__(self, desk: Desk, scope: Scope, hosts: Hosts, roots: list[str]) -> None:
        """Runs that have not ended may lie under the `roots`, and may name others."""
        self._desk = desk
        self._scope = scope
        self._hosts = hosts
        self._roots = roots
        self._shown: dict[str, dict[Connection, FolderInfo]] = {}

    def inspect(self, items: list[RunFolder], to_delete: bool) -> CleanPlan:
        """Sort runs into deletable and kept. With `to_delete`, the hosts also lock them."""
        runs = self._hosts.runs_by_connection(items)
        seen = self._hosts.ask(
            runs,
            lambda connection: connection.call(run_folders.inspect, runs[connection], to_delete),
        )
        # This comes after the locks are taken, so that the answer is still true when we delete.
        in_use = self._find_uses(items, {*self._hosts.connections, *runs})
        plan = CleanPlan(errors=self._hosts.errors)
        for item in items:
            places = self._hosts.by_run[item.run]
            parts = {
                connection: seen[connection][item.run]
                for connection in places
                if item.run in seen.get(connection, {})
            }
            self._hosts.by_run[item.run] = list(parts)
            by_name = {connection.host.name: part for connection, part in parts.items()}
            combined = self._combine_hosts(item, by_name, in_use.get(item.run, ""))
            if not to_delete:
                self._shown[item.run] = parts
            elif not combined.kept and self._has_changed(item.run, parts):
                combined = replace(combined, kept="it has changed since it was shown")
            if combined.kept:
                if item.state or self._scope.run:
                    plan.kept.append(combined)
            elif combined.idle >= self._scope.older_than:
                plan.deletable.append(combined)
        return plan

    def with_pull_states(self, items: list[RunFolder], counts_all: bool) -> list[RunFolder]:
        """Add what has been pulled of runs that were inspected.

        Counting reads the run's whole copy of the project. Unless it `counts_all`, this spares
        that where it is plain that nothing was ever pulled.
        """
        counted = {item.run for item in items if counts_all or not self._is_never_pulled(item)}
        sharers: dict[Connection, dict[str, list[str]]] = {}
        for run in counted:
            for connection, part in self._shown[run].items():
                if part.sharers[:1] == [connection.host.name]:
                    sharers.setdefault(connection, {})[run] = part.sharers
        seen = self._hosts.ask(sharers, lambda c: c.call(run_folders.count_unpulled, sharers[c]))
        counts: dict[str, list[Unpulled]] = {run: [] for run in counted}
        for connection, runs in sharers.items():
            for run in runs:
                counts[run].append(seen.get(connection, {}).get(run, Unpulled(is_known=False)))
        return [
            _with_unpulled(item, counts[item.run])
            if item.run in counted
            else replace(item, pulled=PullState.NEVER)
            for item in items
        ]

    def _is_never_pulled(self, item: RunFolder) -> bool:
        parts = self._shown[item.run].values()
        if item.state is None or item.left_out or any(part.has_receipts for part in parts):
            return False
        return any(part.has_logs for part in parts)

    def _find_uses(self, items: list[RunFolder], connections: set[Connection]) -> dict[str, str]:
        """Return why runs are in use. Each host is asked about all, since disks may be shared."""
        runs = [item.run for item in items if not item.kept]
        answering = self._hosts.answering(connections)
        # The user vouches for the hosts that we go without.
        asked = [connection.host.name for connection in answering] + sorted(self._desk.without)
        if not runs:
            return {}
        seen = self._hosts.ask(
            answering,
            lambda connection: connection.call(clean_in_use.find, runs, asked, self._roots),
        )
        if silent := sorted(
            connection.host.name for connection in answering if connection not in seen
        ):
            return dict.fromkeys(runs, f"{fold(silent)} did not say whether it is in use")
        reasons: dict[str, str] = {}
        for connection in sorted(seen, key=lambda connection: connection.host.name):
            for run, reason in seen[connection].items():
                reasons.setdefault(run, f"{connection.host.name}: {reason}")
        return reasons

    def _has_changed(self, run: str, parts: dict[Connection, FolderInfo]) -> bool:
        shown = self._shown[run]
        return any(part.changed > shown[connection].changed for connection, part in parts.items())

    def _combine_hosts(self, item: RunFolder, parts: dict[str, FolderInfo], use: str) -> RunFolder:
        """Add up what the hosts say of a run, with the first reason to keep it, if any."""
        reasons = [item.kept, *(f"{host}: {p.kept}" for host, p in parts.items() if p.kept)]
        if unreachable := [host for host in item.hosts if host in self._hosts.errors]:
            reasons.append(f"{fold(unreachable)} cannot vouch that it has ended")
        sharers = {host for part in parts.values() for host in part.sharers}
        if unasked := sharers.difference(parts, item.left_out):
            reasons.append(f"{fold(sorted(unasked))} shares its folder, and was not asked")
        size = sum(part.size for part in parts.values())
        idle = min((part.idle for part in parts.values()), default=0)
        return replace(item, size=size, idle=idle, kept=next(filter(None, reasons), use))


def _with_unpulled(item: RunFolder, counts: list[Unpulled]) -> RunFolder:
    files = sum(count.files for count in counts)
    if not all(count.is_known for count in counts):
        pulled = PullState.UNKNOWN
    elif not files:
        pulled = PullState.ALL
    elif any(count.has_receipts for count in counts):
        pulled = PullState.PART
    else:
        pulled = PullState.NEVER
    size = sum(count.bytes for count in counts)
    return replace(item, pulled=pulled, unpulled_files=files, unpulled_bytes=size)
