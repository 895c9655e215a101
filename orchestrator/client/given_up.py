"""End what a run still has on a host that it has given up, at the desk's first contact with it.

The desk keeps a note of each such host until that is done. A note lies apart from the run's entry
in the index, so that it outlasts a `clean` of the run.
"""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import platformdirs

from orchestrator.agent.system import store
from orchestrator.client.connection import Connection
from orchestrator.client.fleet import Fleet, in_background
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.text import first_few
from orchestrator.core.wire import codec
from orchestrator.transport.threads import await_done

_LOGIN_SECONDS = 3.0  # A host that is gone for good holds up a command on its run this long.


@dataclass(frozen=True)
class _Note:
    run: str
    host: Host

    @property
    def path(self) -> Path:
        return _folder() / f"{self.run}.{self.host.name}.json"


class GivenUpHosts:
    def __init__(self, fleet: Fleet, say: Callable[[str], None], dry: bool) -> None:
        self._fleet = fleet
        self._say = say
        self._dry = dry
        self._endings: dict[Path, Future[None]] = {}
        self._contacted: set[Path] = set()

    def add(self, run: str, host: Host) -> None:
        note = _Note(run, host)
        if self._dry or note.path in self._endings or note in self._notes:
            return
        self._notes.append(note)
        with suppress(OSError):
            _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            store.write(str(note.path), codec.dumps(note))

    def on_connect(self, connection: Connection) -> None:
        """Put the request ahead of whatever the command wants of this host. Nothing waits here."""
        for note in self._notes:
            if (note.host.name, note.host.root) == (connection.host.name, connection.host.root):
                self._send(note, connection)

    def contact(self, run: str) -> None:
        """Try the hosts that this run has given up, once for each command."""
        notes = [note for note in self._notes if note.run == run]
        notes = [note for note in notes if note.path not in self._contacted]
        self._contacted.update(note.path for note in notes)
        logins = {}
        for note in notes:
            connection = self._fleet.one(note.host)
            self._send(note, connection)
            logins[note.path] = in_background(connection.await_login)
        wait(logins.values(), timeout=_LOGIN_SECONDS)
        for path, login in logins.items():
            if login.done():
                await_done(self._endings[path])

    @cached_property
    def _notes(self) -> list[_Note]:
        paths = [] if self._dry else _folder().glob("*.json")
        return list(filter(None, (store.load(_Note, str(path)) for path in paths)))

    def _send(self, note: _Note, connection: Connection) -> None:
        from orchestrator.agent.rpc import give_up as give_up_rpc

        if note.path in self._endings:
            return
        await_result = connection.send(give_up_rpc.end_given_up, note.run)

        def finish() -> None:
            with suppress(OrchestratorError):  # The note stays for the next contact.
                result = await_result()
                if not result.survivors:
                    note.path.unlink(missing_ok=True)
                if result.processes:
                    names = first_few(result.processes)
                    self._say(f"Ended {names} on {note.host.name}, which {note.run} has given up")

        self._endings[note.path] = in_background(finish)


def _folder() -> Path:
    return platformdirs.user_state_path("orchestrator") / "given-up"
