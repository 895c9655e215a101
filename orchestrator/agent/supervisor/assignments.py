"""Keep the trials that the head has assigned to this host, and reserve their cards and ports."""

import os
from dataclasses import replace
from functools import partial
from typing import Callable, Dict, List, Optional, Set

from orchestrator.agent.state import kept_files
from orchestrator.agent.state.reservations import Reservations, names_of, ports_wanted, wants_gpus
from orchestrator.agent.supervisor.card_reader import CardReader
from orchestrator.agent.supervisor.place_in_line import PlaceInLine
from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.supervisor.wrappers import WrapperHandles
from orchestrator.agent.system import store
from orchestrator.agent.system.loop import Loop
from orchestrator.agent.system.nvidia import Reading
from orchestrator.core.command.process import Group
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import FreeResources
from orchestrator.core.model.names import qualified, trial_of
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import card_pool
from orchestrator.core.wire import messages

_RETRY_INTERVAL = 1.0


class Assignments:
    """An answer that needs nvidia-smi is sent when that has run. Other orders do not wait."""

    def __init__(
        self,
        loop: Loop,
        plan: Plan,
        host: str,
        reservations: Reservations,
        wrappers: WrapperHandles,
        recorder: EventRecorder,
        tell: Callable[[messages.Message], None],
    ) -> None:
        self.groups: Dict[Optional[int], Group] = {}
        self.placements: Dict[str, Placement] = {}  # These are this host's, by process.
        self.cards = CardReader(loop, reservations.readings, recorder)
        self._loop = loop
        self._plan = plan
        self._job = plan.job
        self._host = host
        self._folders = plan.folders(host)
        self._reservations = reservations
        self._wrappers = wrappers
        self._recorder = recorder
        self._tell = tell
        self._orders: Dict[Optional[int], messages.Assign] = {}  # These are the latest, by trial.
        self._checking: Set[str] = set()  # These processes wait for a reading of their cards.
        self._is_closed = False
        self.line = PlaceInLine(loop, plan, host, self.report_resources)
        self.line.renew(reservations.known_cards)
        reservations.turn = self.line.turn
        reservations.announce_holder()

    def assign(self, order: messages.Assign) -> None:
        placements = order.slots or self._plan.slots
        own = [placement for placement in placements if placement.host == self._host]
        self._orders[order.trial] = order
        self.groups[order.trial] = Group(self._plan, order.trial, placements)
        for placement in own:
            self.placements[qualified(order.trial, placement.name)] = placement
        if self._needs_reading(own):
            self.cards.read(partial(self._reserve, order, own))
        else:
            self._reserve(order, own, None)

    def release(self, trial: Optional[int]) -> None:
        self._orders.pop(trial, None)
        self.groups.pop(trial, None)
        self._reservations.release(trial)
        for name in [name for name in self.placements if trial_of(name) == trial]:
            del self.placements[name]

    def report_resources(self) -> None:
        self._answer_with_resources([], messages.ResourcesReported)

    def reserve_for_start(self, name: str, on_reserved: Callable[[], None]) -> bool:
        """Hold what a process needs, and say whether it can start now.

        A card that an earlier supervisor's wrapper held has to be checked first. Then the answer
        is False for now, and `on_reserved` is called if the card turns out to be idle.
        """
        placement = self.placements[name]
        if not self._needs_reading([placement]):
            try:
                self._hold(trial_of(name), [placement], False, None)
            except Unavailable:
                return False
            return True

        def reserve(reading: Reading) -> None:
            self._checking.discard(name)
            if self.placements.get(name) == placement:
                try:
                    self._hold(trial_of(name), [placement], False, reading)
                except (Unavailable, OSError) as error:
                    self._recorder.record_error(f"could not reserve for {name}", error)
                else:
                    on_reserved()

        if name not in self._checking:
            self._checking.add(name)
            self.cards.read(reserve)
        return not self._needs_reading([placement])  # A cached reading has been used at once.

    def descriptors_of(self, name: str) -> List[int]:
        """Return the reservations that a process's wrapper keeps, in case the supervisor dies."""
        if name not in self.placements:
            return []
        sockets = self._reservations.sockets
        held = [each for each in names_of(self.placements[name]) if each in sockets]
        return [sockets[each].fileno() for each in held]

    def close(self) -> None:
        """Drop what is still unanswered, so that no nvidia-smi outlives the supervisor."""
        self._is_closed = True
        self.line.leave()
        self.cards.cancel()

    def _inherited(self) -> Set[str]:
        """Return the reservations that the wrappers of an earlier supervisor still hold."""
        inherited: Set[str] = set()
        for name, handle in self._wrappers.live.items():
            if handle.is_adopted and name in self.placements:
                inherited.update(names_of(self.placements[name]))
        return inherited

    def _needs_reading(self, placements: List[Placement]) -> bool:
        return self._reservations.needs_reading(self._job, placements, self._inherited())

    def _hold(
        self,
        trial: Optional[int],
        placements: List[Placement],
        fresh: bool,
        reading: Optional[Reading],
    ) -> None:
        self._reservations.hold(trial, self._job, placements, fresh, self._inherited(), reading)

    def _reserve(
        self, order: messages.Assign, own: List[Placement], reading: Optional[Reading]
    ) -> None:
        if self._orders.get(order.trial) != order:
            return  # The trial was released or placed anew while nvidia-smi ran.
        try:
            self._hold(order.trial, own, order.fresh, reading)
            os.makedirs(self._folders.process(qualified(order.trial, "")), exist_ok=True)
            store.save(self._folders.slots(order.trial), order.slots or own, durable=False)
        except Unavailable as error:
            fixed = [placement.port for placement in own if self._job.role(placement.role).port]
            why = f"{self._host}: {error.message}"
            self._answer_with_resources(fixed, partial(messages.ReserveFailed, order.serial, why))
            return
        except OSError as error:
            self._recorder.record_error("could not take on a trial", error)
            if not self._plan.slots:
                self._decline(order, f"{self._host}: {error}")
                return
        self._tell(messages.Held(order.serial, self._neighbours()))

    def _neighbours(self) -> List[str]:
        """Return the hosts from which nothing has to be fetched, as far as that is known."""
        if self._job.carry and len(self._plan.sites) > 1:
            with self._recorder.tolerate("could not find which hosts share this disk"):
                return kept_files.neighbours(self._plan, self._host)
        return []

    def _decline(self, order: messages.Assign, why: str) -> None:
        """Report that no port is free here, so that the head tries another host."""

        def answer(resources: FreeResources) -> messages.Message:
            return messages.ReserveFailed(order.serial, why, replace(resources, free_ports=[]))

        self._answer_with_resources([], answer)

    def _answer_with_resources(
        self, taken_ports: List[int], answer: Callable[[FreeResources], messages.Message]
    ) -> None:
        if self._is_closed:
            return
        were_ours = set(self._reservations.sockets)

        def send(reading: Reading) -> None:
            wanted = ports_wanted(self._job)
            try:
                free = self._reservations.free_resources(
                    self._job, wanted, 0, taken_ports, reading, were_ours
                )
                neighbours = kept_files.neighbours(self._plan, self._host)
            except OSError as error:
                self._recorder.record_error("could not list the free resources", error)
                again = partial(self._answer_with_resources, taken_ports, answer)
                self._loop.call_later(_RETRY_INTERVAL, again)
            else:
                ahead = self.line.turns_ahead(free.cards)
                self._tell(answer(replace(free, neighbours=neighbours, ahead=ahead)))

        known = self._reservations.known_cards
        self.line.renew(known)
        if self.line.is_behind_at_all(known):  # Only the first in line needs to run nvidia-smi.
            send(Reading(list(map(card_pool.as_if_idle, known))))
        elif wants_gpus(self._job):
            self.cards.read(send)
        else:
            send(Reading([]))
