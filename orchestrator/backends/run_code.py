"""See to the code of a run that is resumed: compare it with the project, sync it, hand it on."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from orchestrator.agent.rpc import give_up as give_up_rpc
from orchestrator.agent.rpc.deploy import contents, sync
from orchestrator.agent.rpc.pull import origin
from orchestrator.agent.state.code_updates import Code
from orchestrator.agent.transfer import batches
from orchestrator.agent.transfer.batches import Batch, Span
from orchestrator.backends.base import Run
from orchestrator.backends.staging import DeployInputs, PendingHost
from orchestrator.client.connection import Connection
from orchestrator.client.delivery import deliver
from orchestrator.client.fleet import each
from orchestrator.client.snapshot import Snapshot
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan
from orchestrator.core.text import first_few


class RunCode:
    """This is the code with which a run goes on. Making it changes no host."""

    def __init__(
        self, run: Run, plan: Plan, connections: list[Connection], added: list[Host], syncs: bool
    ) -> None:
        """`connections` lead to the hosts that have the run already, and `added` are new to it."""
        self.warnings: list[str] = []
        self._hosts = [planned.host for planned in plan.current_hosts] + added
        self._run = run
        self._desk = run.desk
        self._plan = plan
        self._connections = connections
        self._old_id = plan.origin.sync_id
        self._codes = each(
            connections, lambda c: c.call(sync.code_of, plan.run, self._old_id)
        ).all()
        self.origin = plan.origin
        self._synced: DeployInputs | None = None
        if syncs:
            self._read_project()
        elif changed := self._find_changes():
            self.warnings.append(
                f"the project has changed ({first_few(changed)}), but the run keeps its old code. "
                "Add --sync to take the new."
            )

    @cached_property
    def inputs(self) -> DeployInputs:
        """Return what a host that lacks this code must be given."""
        if self._synced:
            return self._synced
        secrets = self._desk.secrets(self._plan.job)
        source = self._source
        if source is None:
            if any(map(self._has_copy, self._hosts)):
                message = f"no host has the code of {self._plan.run} to give to the others"
                raise OrchestratorError(message, "Add --sync to send the project as it is.")
            return DeployInputs(secrets, None, self.origin.commit, b"")
        diff = source.connection.call(origin.diff, self._plan.run, self._old_id)
        is_same = self._snapshot and self._snapshot.parts == source.parts
        return DeployInputs(
            secrets, self._snapshot if is_same else source, self.origin.commit, diff
        )

    def update(self, pending: dict[str, PendingHost]) -> None:
        """Give these hosts the code, and run `install` where that is a change.

        Each must hold the run's name, so that no other resume comes between.
        """
        run = self._plan.run
        connections = [c for c in self._connections if c.host.name in pending]
        each(connections, lambda c: c.call(sync.settle, run, self._old_id)).all()
        outdated = [c for c in connections if self._is_outdated(pending[c.host.name])]
        if not outdated:
            return
        inputs = self.inputs
        # Of the hosts that share a copy, one changes it.
        sharers = each(outdated, lambda c: c.call(give_up_rpc.sharers, run)).all()
        first = {min(set(names).intersection(sharers)) for names in sharers.values()}
        kept = each(outdated, lambda c: self._update_host(c, c.host.name in first)).all()
        for name, paths in kept.items():
            if paths:
                self._desk.reporter.warning(
                    f"{name}: the run has written {first_few(paths)} itself, so --sync keeps that"
                )
        if self._plan.job.installs:
            each(outdated, lambda c: pending[c.host.name].install(self._desk, inputs.secrets)).all()
        changers = [c for c in outdated if c.host.name in first]
        each(changers, lambda c: c.call(sync.finish_update)).all()

    def keep(self) -> None:
        """Drop the old code, once the run is committed. The next resume does it if this fails."""
        if self._synced:
            sync_id = self.origin.sync_id
            each(self._connections, lambda c: c.call(sync.settle, self._plan.run, sync_id))

    def undo(self) -> None:
        """Bring back the old code, once the hosts have undone a resume that failed."""
        if self._synced:
            each(self._connections, lambda c: c.call(sync.undo_unless_stored, self._plan.run))

    def _read_project(self) -> None:
        desk = self._desk
        plan = self._plan
        if self._run.entry.project != desk.project_key:
            raise BadInput(
                f"--sync would give {plan.run} the code of {desk.project}, another project",
                f"Run it in the run's own project, which was {plan.origin.project}.",
            )
        self._synced = DeployInputs.of_project(desk, desk.project, plan.job, self._hosts)
        if self._synced.snapshot is None:
            self.warnings.append("--sync has nothing to send: the run works in its `workdir`")
        self.origin = replace(
            plan.origin,
            commit=self._synced.commit,
            sync_id=os.urandom(4).hex(),
            earlier_commits=[*plan.origin.earlier_commits, plan.origin.commit],
        )

    @cached_property
    def _source(self) -> "_CodeOnHost | None":
        """Return the run's code as a host has it, if the run works in a copy."""
        for connection in self._connections:
            code = self._codes[connection.host.name]
            if code.parts and code.sync_id == self._old_id and self._has_copy(connection.host):
                return _CodeOnHost(connection, code.parts)
        return None

    @cached_property
    def _snapshot(self) -> Snapshot | None:
        """Return the project as it is now, unless this is another one, or it cannot be sent."""
        if self._run.entry.project == self._desk.project_key:
            with suppress(BadInput):
                return Snapshot(self._desk.project, self._plan.job.sync)
        return None

    def _find_changes(self) -> list[str]:
        """Return the paths at which the project differs from the run's code."""
        source = self._source
        snapshot = self._snapshot if source else None
        if not (source and snapshot):
            return []
        try:
            texts = source.read_whole([name for name in source.parts if name not in snapshot.parts])
            old = {tuple(file) for text in texts for file in json.loads(text)}
        except (OrchestratorError, ValueError):
            return ["which files is not known"]
        new_parts = [name for name in snapshot.parts if name not in source.parts]
        new = {tuple(file) for name in new_parts for file in snapshot.listing(name)}
        return sorted({path for path, _, _ in old ^ new if not path.startswith(f"{sync.GIT}/")})

    def _has_copy(self, host: Host) -> bool:
        return not (self._plan.job.workdir or host.workdir)

    def _is_outdated(self, host: PendingHost) -> bool:
        """A host that only serves files needs no code, and may never have had it or `install`."""
        name = host.connection.host.name
        if name in host.plan.source_hosts:
            return False
        return name in self._plan.source_hosts or self._codes[name].sync_id != self.origin.sync_id

    def _update_host(self, connection: Connection, changes_files: bool) -> list[str]:
        """Return the paths at which the run's own files were kept."""
        name = connection.host.name
        source = self.inputs.snapshot
        has_copy = self._has_copy(self._plan.planned_host(name).host)
        code = Code(source.parts if source and has_copy else [], self.origin.sync_id)
        kept: list[str] = []

        def try_update() -> list[str]:
            updated = connection.call(sync.update, code, self.inputs.diff, changes_files)
            kept.extend(updated.kept)
            return updated.missing

        missing = try_update()
        if source:
            progress = partial(self._desk.reporter.transfer, f"copy to {name}")
            deliver(source, connection, missing, try_update, progress)
        return kept


class _CodeOnHost:
    """This is the `CodeSource` of a host that has a run's code. The desk passes it on."""

    def __init__(self, connection: Connection, parts: list[str]) -> None:
        self.connection = connection
        self.parts = parts
        self.paths: set[str] = set()  # Only a project's own are ever looked at.

    def spans(self, names: list[str]) -> list[Span]:
        sizes = self.connection.call(contents.sizes, names)
        return [Span(name, 0, size) for name, size in zip(names, sizes, strict=True)]

    def read(self, spans: list[Span], may_deflate: bool) -> Batch:
        return self.connection.call(contents.read, spans, may_deflate)

    def explain_damage(self, host: str, names: list[str]) -> OrchestratorError:
        return OrchestratorError(
            f"{self.connection.host.name}: its cache of the run's code is damaged",
            "Add --sync to send the project as it is.",
        )

    def read_whole(self, names: list[str]) -> list[bytes]:
        found = dict.fromkeys(names, b"")
        for spans in batches.divide(self.spans(names)):
            for span, chunk in zip(spans, batches.unpack(self.read(spans, True)), strict=True):
                found[span.source] += chunk.data
        return list(found.values())
