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
from orchestrator.agent.system.visible_cards import Confinement
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import FIRST_PORT, FreeResources
from orchestrator.core.model.job import Job
from orchestrator.core.model.placement import Placement

_PORT = "orchestrator/port/"
_CARD = "orchestrator/gpu/"
_DRAIN_INTERVAL = 5.0
_SPARE_PORTS = 64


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


def _describe_holder(name: str) -> str:
    found = holder(name)
    return f"reserved by a run of {processes.user_name(found.uid) if found else 'somebody'}"


def wants_gpus(job: Job) -> bool:
    return any(role.gpus != 0 for role in job.roles)


class Reservations:
    """Methods that take a `reading` run nvidia-smi and wait if they need one and get none."""

    def __init__(self) -> None:
        self.sockets: Dict[str, socket.socket] = {}
        self.readings = nvidia.ReadingCache()
        self.confinement: Optional[Confinement] = None
        self._wanted: Dict[Hashable, Set[str]] = {}
        self._drained_at = time.monotonic()

    def free_resources(
        self,
        job: Job,
        ports_tried: int,
        untried: int,
        taken: Iterable[int] = (),
        reading: Optional[nvidia.Reading] = None,
        were_ours: Container[str] = (),
    ) -> FreeResources:
        """Return the cards and ports of this host. A card that we hold counts as free.

        `were_ours` names what we held when the reading began, which may show our own processes.
        """
        others = set(control_socket.bound_names()) - set(self.sockets)
        if reading is None:
            reading = self.measure() if wants_gpus(job) else nvidia.Reading([])
        cards = []
        for card in reading.cards:
            name = _CARD + card.uuid
            if name in others:
                reasons = filter(None, [_describe_holder(name), card.busy])
                card = replace(card, busy=", ".join(reasons))
            elif name in self.sockets or name in were_ours:
                card = replace(card, busy="")
            cards.append(card)
        if self.confinement:
            cards = self.confinement.apply(cards)
        free = ports.free_from(FIRST_PORT, ports_tried, self.reserved_ports(), untried)
        machine = f"{processes.boot_id()}/{os.stat('/proc/self/ns/net').st_ino}"
        cpus = len(os.sched_getaffinity(0))
        return FreeResources(
            machine, cpus, cards, reading.error, free, list(taken), gpu_seconds=reading.seconds
        )

    def reserved_ports(self) -> Set[int]:
        numbers = (
            name[len(_PORT) :] for name in control_socket.bound_names() if name.startswith(_PORT)
        )
        return {int(number) for number in numbers if number.isdecimal()}

    def needs_reading(
        self, job: Job, placements: List[Placement], inherited: Container[str]
    ) -> bool:
        """Say whether `hold` would have to check that a card is idle."""
        cards = [_CARD + uuid for placement in placements for uuid in placement.uuids]
        has_new = any(name not in self.sockets and name not in inherited for name in cards)
        return has_new and not job.share_gpus

    def hold(
        self,
        key: Hashable,
        job: Job,
        placements: List[Placement],
        fresh: bool,
        inherited: Container[str] = (),
        reading: Optional[nvidia.Reading] = None,
    ) -> None:
        """Take all that the placements need, or nothing. Our wrappers hold what is `inherited`."""
        before = self._wanted.get(key, set())
        try:
            for placement in placements:
                if port_name(placement.port) not in inherited:
                    self._hold_port(key, job, placement, fresh)
                for index, uuid in zip(placement.gpus, placement.uuids):
                    if _CARD + uuid not in inherited:
                        self._hold_card(key, job, index, uuid, reading)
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
            reservation.listen(128)  # Others connect to learn whose it is.
            reservation.setblocking(False)
            self.sockets[name] = reservation
        self._wanted[key] = {*self._wanted.get(key, ()), name}
        return True

    def release(self, key: Hashable) -> None:
        self._wanted.pop(key, None)
        self.readings.expire()  # The last reading may show the processes that have just left.
        self._close_unwanted()

    def release_all(self) -> None:
        self._wanted.clear()
        self.readings.expire()
        self._close_unwanted()

    def drain_queues(self) -> None:
        """Close the connections that `holder` has made, or they would fill the listen queue."""
        if time.monotonic() < self._drained_at + _DRAIN_INTERVAL:
            return
        self._drained_at = time.monotonic()
        for reservation in self.sockets.values():
            with suppress(OSError):
                while True:
                    reservation.accept()[0].close()

    def _hold_port(self, key: Hashable, job: Job, placement: Placement, fresh: bool) -> None:
        port = placement.port
        name = port_name(port)
        is_new = name not in self.sockets
        if not self.take(key, name):
            raise Unavailable(f"port {port} is {_describe_holder(name)}", "Choose another `port`.")
        lingering = not fresh or job.role(placement.role).port is not None
        if is_new and not ports.can_bind(port, lingering):
            raise Unavailable(f"port {port} is in use", "Choose another `port`.")

    def _hold_card(
        self, key: Hashable, job: Job, index: int, uuid: str, reading: Optional[nvidia.Reading]
    ) -> None:
        name = _CARD + uuid
        was_ours = name in self.sockets
        is_ours = self.take(key, name)
        if was_ours or job.share_gpus:
            return
        if is_ours:
            reading = reading or self.measure()
            uses = (card.busy for card in reading.cards if card.uuid == uuid)
            busy = next(uses, reading.error or "gone")
        else:
            busy = _describe_holder(name)
        if busy:
            raise Unavailable(f"card {index} is busy: {busy}", "Try again, or add --queue.")

    def measure(self) -> nvidia.Reading:
        reading = self.readings.get()
        if reading is None:
            reading = nvidia.measure()
            self.readings.put(reading)
        return reading

    def _close_unwanted(self) -> None:
        for name in set(self.sockets).difference(*self._wanted.values()):
            self.sockets.pop(name).close()


def ports_wanted(job: Job) -> int:
    size = sum(role.count for role in job.roles if isinstance(role.count, int))
    return _SPARE_PORTS + size * min(job.trial_count, job.parallel or _SPARE_PORTS)
