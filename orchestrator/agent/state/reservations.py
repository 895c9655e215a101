"""Hold cards and ports against every other user, by binding an abstract socket named after each.

Binding is atomic, and the kernel frees the name when its last holder is gone.
"""

import os
import socket
import time
from contextlib import suppress
from dataclasses import replace
from typing import Container, Dict, Hashable, Iterable, List, Optional, Set

from orchestrator.agent.system import control_socket, nvidia, ports, processes
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import FIRST_PORT, FreeResources
from orchestrator.core.model.job import Job
from orchestrator.core.model.placement import Placement

_PORT, _CARD = "orchestrator/port/", "orchestrator/gpu/"
_READING_LASTS = 2.0
_ASKERS_WAIT = 5.0  # they have their answer as they connect, and only fill a queue of 128


def names_of(placement: Placement) -> List[str]:
    return [port_name(placement.port), *(_CARD + uuid for uuid in placement.uuids)]


def port_name(port: int) -> str:
    return f"{_PORT}{port}"


def holder(name: str) -> Optional[control_socket.Credentials]:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.setblocking(False)
        probe.connect(f"\0{name}")
        return control_socket.credentials(probe)
    return None


def _reserver(name: str) -> str:
    found = holder(name)
    return f"reserved by a run of {processes.user_name(found.uid) if found else 'somebody'}"


class Reservations:
    def __init__(self) -> None:
        self.sockets: Dict[str, socket.socket] = {}
        self._wanted: Dict[Hashable, Set[str]] = {}
        self._reading = nvidia.Reading([])
        self._read_at = float("-inf")
        self._dismissed_at = time.monotonic()

    def room(
        self, job: Job, ports_tried: int, untried: int, taken: Iterable[int] = ()
    ) -> FreeResources:
        """What is free, or ours."""
        others = set(control_socket.bound_names()) - set(self.sockets)
        wants_gpus = any(role.gpus != 0 for role in job.roles)
        reading = self._measure() if wants_gpus else nvidia.Reading([])
        cards = []
        for card in reading.cards:
            name = _CARD + card.uuid
            if name in others:
                card = replace(card, busy=", ".join(filter(None, [_reserver(name), card.busy])))
            elif name in self.sockets:
                card = replace(card, busy="")
            cards.append(card)
        free = ports.free_from(FIRST_PORT, ports_tried, self.reserved_ports(), untried)
        machine = f"{processes.boot_id()}/{os.stat('/proc/self/ns/net').st_ino}"
        cpus = len(os.sched_getaffinity(0))
        return FreeResources(machine, cpus, cards, reading.error, free, list(taken))

    def reserved_ports(self) -> Set[int]:
        numbers = (
            name[len(_PORT) :] for name in control_socket.bound_names() if name.startswith(_PORT)
        )
        return {int(number) for number in numbers if number.isdecimal()}

    def hold(
        self,
        key: Hashable,
        job: Job,
        placements: List[Placement],
        fresh: bool,
        inherited: Container[str] = (),
    ) -> None:
        """Take all that the slots need, or nothing. Our own wrappers hold what is `inherited`."""
        before = self._wanted.get(key, set())
        try:
            for placement in placements:
                self._hold_slot(key, job, placement, fresh, inherited)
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
        self, key: Hashable, job: Job, placement: Placement, fresh: bool, inherited: Container[str]
    ) -> None:
        port, *cards = names_of(placement)
        if port not in inherited:
            is_new = port not in self.sockets
            if not self.take(key, port):
                raise Unavailable(
                    f"port {placement.port} is {_reserver(port)}", "Choose another `port`."
                )
            lingering = not fresh or job.role(placement.role).port is not None
            if is_new and not ports.can_bind(placement.port, lingering):
                raise Unavailable(f"port {placement.port} is in use", "Choose another `port`.")
        for index, uuid, name in zip(placement.gpus, placement.uuids, cards):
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

    def _measure(self) -> nvidia.Reading:
        if time.monotonic() - self._read_at >= _READING_LASTS:
            self._reading, self._read_at = nvidia.measure(), time.monotonic()
        return self._reading

    def _close_unwanted(self) -> None:
        for name in set(self.sockets).difference(*self._wanted.values()):
            self.sockets.pop(name).close()


_SPARE_PORTS = 64


def ports_wanted(job: Job) -> int:
    size = sum(role.count for role in job.roles if isinstance(role.count, int))
    return _SPARE_PORTS + size * min(job.trial_count, job.parallel or _SPARE_PORTS)
