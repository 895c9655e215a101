"""Hold cards and ports against every other user, by binding an abstract socket named after each.

Binding is atomic, and the kernel frees the name when its last holder is gone.
"""

import os
import socket
import time
from contextlib import suppress
from typing import Container, Dict, Hashable, Iterable, List, Optional, Set

from orchestrator.agent import doors, gpus, ports, procs
from orchestrator.core.errors import Unavailable
from orchestrator.core.facts import FIRST_PORT, Room
from orchestrator.core.job import Job
from orchestrator.core.slot import Slot
from orchestrator.core.value import replace

_PORT, _CARD = "orchestrator/port/", "orchestrator/gpu/"
_READING_LASTS = 2.0
_ASKERS_WAIT = 5.0  # they have their answer as they connect, and only fill a queue of 128


def names_of(slot: Slot) -> List[str]:
    return [port_name(slot.port), *(_CARD + uuid for uuid in slot.uuids)]


def port_name(port: int) -> str:
    return f"{_PORT}{port}"


def holder(name: str) -> Optional[doors.Credentials]:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.setblocking(False)
        probe.connect(f"\0{name}")
        return doors.credentials(probe)
    return None


def _reserver(name: str) -> str:
    found = holder(name)
    return f"reserved by a run of {procs.user_name(found.uid) if found else 'somebody'}"


class Reservations:
    def __init__(self) -> None:
        self.sockets: Dict[str, socket.socket] = {}
        self._wanted: Dict[Hashable, Set[str]] = {}
        self._reading = gpus.Reading([])
        self._read_at = float("-inf")
        self._dismissed_at = time.monotonic()

    def room(self, job: Job, ports_tried: int, untried: int, taken: Iterable[int] = ()) -> Room:
        """What is free, or ours."""
        others = set(doors.bound_names()) - set(self.sockets)
        wants_gpus = any(role.gpus != 0 for role in job.roles)
        reading = self._measure() if wants_gpus else gpus.Reading([])
        cards = []
        for card in reading.cards:
            name = _CARD + card.uuid
            if name in others:
                card = replace(card, busy=", ".join(filter(None, [_reserver(name), card.busy])))
            elif name in self.sockets:
                card = replace(card, busy="")
            cards.append(card)
        free = ports.free_from(FIRST_PORT, ports_tried, self.reserved_ports(), untried)
        machine = f"{procs.boot_id()}/{os.stat('/proc/self/ns/net').st_ino}"
        cpus = len(os.sched_getaffinity(0))
        return Room(machine, cpus, cards, reading.error, free, list(taken))

    def reserved_ports(self) -> Set[int]:
        numbers = (name[len(_PORT) :] for name in doors.bound_names() if name.startswith(_PORT))
        return {int(number) for number in numbers if number.isdecimal()}

    def hold(
        self,
        key: Hashable,
        job: Job,
        slots: List[Slot],
        fresh: bool,
        inherited: Container[str] = (),
    ) -> None:
        """Take all that the slots need, or nothing. Our own wrappers hold what is `inherited`."""
        before = self._wanted.get(key, set())
        try:
            for slot in slots:
                self._hold_slot(key, job, slot, fresh, inherited)
        except Unavailable:
            self._wanted[key] = before
            self._close_unwanted()
            raise

    def take(self, key: Hashable, name: str) -> bool:
        if name not in self.sockets:
            reservation = socket.socket(socket.AF_UNIX)
            try:
                reservation.bind(f"\0{name}")
            except OSError:
                reservation.close()
                return False
            reservation.listen(128)  # so that others can ask whose it is
            reservation.setblocking(False)
            self.sockets[name] = reservation
        self._wanted[key] = {*self._wanted.get(key, ()), name}
        return True

    def release(self, key: Hashable) -> None:
        self._wanted.pop(key, None)
        self._read_at = float("-inf")  # the last reading may show the processes that have just left
        self._close_unwanted()

    def release_all(self) -> None:
        self._wanted.clear()
        self._read_at = float("-inf")
        self._close_unwanted()

    def dismiss_askers(self) -> None:
        if time.monotonic() < self._dismissed_at + _ASKERS_WAIT:
            return
        self._dismissed_at = time.monotonic()
        for reservation in self.sockets.values():
            with suppress(OSError):
                while True:
                    reservation.accept()[0].close()

    def _hold_slot(
        self, key: Hashable, job: Job, slot: Slot, fresh: bool, inherited: Container[str]
    ) -> None:
        port, *cards = names_of(slot)
        if port not in inherited:
            is_new = port not in self.sockets
            if not self.take(key, port):
                raise Unavailable(
                    f"port {slot.port} is {_reserver(port)}", "Choose another `port`."
                )
            lingering = not fresh or job.role(slot.role).port is not None
            if is_new and not ports.can_bind(slot.port, lingering):
                raise Unavailable(f"port {slot.port} is in use", "Choose another `port`.")
        for index, uuid, name in zip(slot.gpus, slot.uuids, cards):
            if name in inherited:
                continue
            is_known = name in self.sockets or job.share_gpus
            busy = "" if self.take(key, name) else _reserver(name)
            if not busy and not is_known:
                reading = self._measure()
                now = (card.busy for card in reading.cards if card.uuid == uuid)
                busy = next(now, reading.error or "gone")
            if busy and not job.share_gpus:
                raise Unavailable(f"card {index} is busy: {busy}", "Try again, or add --queue.")

    def _measure(self) -> gpus.Reading:
        if time.monotonic() - self._read_at >= _READING_LASTS:
            self._reading, self._read_at = gpus.measure(), time.monotonic()
        return self._reading

    def _close_unwanted(self) -> None:
        for name in set(self.sockets).difference(*self._wanted.values()):
            self.sockets.pop(name).close()
