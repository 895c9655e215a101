"""The hosts that one `clean` asks, and which of them have each run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from orchestrator.client.connection import Connection
from orchestrator.client.fleet import in_background, result_of
from orchestrator.core.errors import OrchestratorError
from orchestrator.ops.clean.plan import RunFolder

T = TypeVar("T")


@dataclass
class Hosts:
    connections: list[Connection] = field(default_factory=list)
    by_run: dict[str, list[Connection]] = field(default_factory=dict)
    errors: dict[str, OrchestratorError] = field(default_factory=dict)

    def answering(self, connections: Iterable[Connection]) -> list[Connection]:
        return [each for each in connections if each.host.name not in self.errors]

    def runs_by_connection(self, items: list[RunFolder]) -> dict[Connection, list[str]]:
        runs: dict[Connection, list[str]] = {}
        for item in items:
            for connection in self.by_run[item.run]:
                runs.setdefault(connection, []).append(item.run)
        return runs

    def ask(
        self, connections: Iterable[Connection], work: Callable[[Connection], T]
    ) -> dict[Connection, T]:
        """Return results by connection, since two projects may have hosts of the same name."""
        results = {}
        futures = [(connection, in_background(work, connection)) for connection in connections]
        for connection, future in futures:
            try:
                results[connection] = result_of(future)
            except OrchestratorError as error:
                self.errors[connection.host.name] = error
        return results
