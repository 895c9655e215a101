"""Hold cards and ports against every other user, by binding an abstract socket named after each.

Binding is atomic, and the kernel frees the name when its last holder is gone.
"""

import os
import socket
import time
from contextlib import suppress
from dataclasses import replace
from typing import Container, Dict, Hashable, Iterable, List, Optional, Set

from orchestrator.agent.state import promises, queue_line
from orchestrator.agent.system import control_socket, nvidia, ports, processes
from orchestrator.agent.system.visible_cards import Confinement
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import FIRST_PORT, Card, FreeResources
from orchestrator.core.model.job import Job
from orchestrator.core.model.placement import Placement

_PORT = "orchestrator/port/"
_CARD = "orchestrator/gpu/"
_DRAIN_INTERVAL = 5.0
_SPARE_PORTS = 64


def names_of(placement: Placement) -> List[str]:
    return [port_name(placement.port), *_card_names(placement)]


def _card_names(placement: Placement) -> List[str]:
    if placement.memory_mb:
        return [promises.name_of(placement, uuid) for uuid in placement.uuids]
    return [_CARD + uuid for uuid in placement.uuids]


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


def _untouched_mb(card: Card, sizes: Dict[str, int]) -> int:
    """Return how much of these promises of other runs does not show as used yet."""
    by_supervisor: Dict[Optional[int], List[int]] = {}
    for name, size in sizes.items():
        found = holder(name) if card.users else None
        by_supervisor.setdefault(found.pid if found else None, []).append(size)
    touched = (promises.touched_mb(card, pid, own) for pid, own in by_supervisor.items() if pid)
    return sum(sizes.values()) - sum(touched)


def _join(*reasons: str) -> str:
    return ", ".join(filter(None, reasons))


def wants_gpus(job: Job) -> bool:
    return any(role.gpus != 0 for role in job.roles)


class Reservations:
    """Methods that take a `reading` run nvidia-smi and wait if they need one and get none."""

    def __init__(self) -> None:
        self.sockets: Dict[str, socket.socket] = {}
        self.readings = nvidia.ReadingCache()
        self.confinement: Optional[Confinement] = None
        self.turn: Optional[str] = None  # A queued run has one, once it has been deployed.
        self.known_cards: List[Card] = []  # `free_resources` returned these last.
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
        cards = [self._with_reservations(card, others, were_ours) for card in reading.cards]
        if self.confinement:
            cards = self.confinement.apply(cards)
        self.known_cards = cards or self.known_cards
        if job.queue:
            cards = [self._behind_earlier_runs(card, others) for card in cards]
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
        checked = [each for each in placements if each.memory_mb or not job.share_gpus]
        cards = [name for placement in checked for name in _card_names(placement)]
        return any(name not in self.sockets and name not in inherited for name in cards)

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
                for uuid, name in zip(placement.uuids, _card_names(placement)):
                    if name not in inherited:
                        self._hold_card(key, job, placement, uuid, name, reading)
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

    def announce_holder(self) -> None:
        """Make `holder` name this process, after a fork. Others look for our processes below it."""
        for reservation in self.sockets.values():
            reservation.listen(128)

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
        self,
        key: Hashable,
        job: Job,
        placement: Placement,
        uuid: str,
        name: str,
        reading: Optional[nvidia.Reading],
    ) -> None:
        """Bind first and look second, so that of two runs that clash, at least one sees it."""
        was_ours = name in self.sockets
        is_ours = self.take(key, name)
        if was_ours or (job.share_gpus and not placement.memory_mb):
            return
        if is_ours:
            busy = self._why_no_room(placement, uuid, reading or self.measure())
        else:
            busy = _describe_holder(name)
        if busy:
            index = placement.gpus[placement.uuids.index(uuid)]
            raise Unavailable(f"card {index} is busy: {busy}", "Try again, or add --queue.")

    def _why_no_room(self, placement: Placement, uuid: str, reading: nvidia.Reading) -> str:
        card = next((card for card in reading.cards if card.uuid == uuid), None)
        if card is None:
            return reading.error or "gone"
        card = self._beside_others(card, set(control_socket.bound_names()) - set(self.sockets))
        if not placement.memory_mb:
            return card.busy
        if sum(promises.sizes_on(card, self.sockets).values()) <= card.free_mb:
            return ""
        return card.busy or f"it has no {placement.memory_mb} MiB to spare"

    def _with_reservations(self, card: Card, others: Set[str], were_ours: Container[str]) -> Card:
        name = _CARD + card.uuid
        if name in self.sockets or (name in were_ours and name not in others):
            return replace(card, busy="")
        return self._beside_others(card, others)

    def _beside_others(self, card: Card, others: Set[str]) -> Card:
        """Add what other runs hold. What our own promises have touched counts as free to us."""
        name = _CARD + card.uuid
        if name in others:
            return replace(card, busy=_join(_describe_holder(name), card.busy), free_mb=0)
        own = list(promises.sizes_on(card, self.sockets).values())
        if own:
            card = replace(card, free_mb=card.free_mb + promises.touched_mb(card, os.getpid(), own))
        sizes = promises.sizes_on(card, others)
        if not sizes:
            return card
        total = sum(sizes.values())
        return replace(
            card,
            busy=_join(f"{total} MiB {_describe_holder(min(sizes))}", card.busy),
            promised_mb=total,
            free_mb=card.free_mb - _untouched_mb(card, sizes),
        )

    def _behind_earlier_runs(self, card: Card, others: Set[str]) -> Card:
        if _CARD + card.uuid in self.sockets or not queue_line.ahead(card.uuid, self.turn, others):
            return card
        return replace(card, busy=_join(card.busy, "kept for an earlier queued run"), free_mb=0)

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
