"""Hold a process's next attempt back until the driver has freed the memory of its last."""

import time
from typing import Callable, Dict, List, Set

from orchestrator.agent.supervisor.card_reader import CardReader
from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.system import nvidia
from orchestrator.agent.system.loop import Loop


class CardMemoryWait:
    def __init__(
        self, loop: Loop, cards: CardReader, recorder: EventRecorder, on_free: Callable[[], None]
    ) -> None:
        self._loop = loop
        self._cards = cards
        self._recorder = recorder
        self._on_free = on_free
        self._waits: Dict[str, _Wait] = {}

    def is_over(self, name: str, uuids: List[str]) -> bool:
        """Say whether the process may start. If not, `on_free` is called once it may."""
        if name not in self._waits:
            self._waits[name] = _Wait(set(uuids))
            self._loop.call_later(0, self._read)  # One reading serves all that start together.
        return self._waits[name].is_over

    def forget(self, name: str) -> None:
        self._waits.pop(name, None)

    def _read(self) -> None:
        asking = {name: wait for name, wait in self._waits.items() if wait.needs_reading}
        if not asking:
            return
        for wait in asking.values():
            wait.needs_reading = False

        def on_reading(reading: nvidia.Reading) -> None:
            self._loop.cancel(timer)
            self._on_reading(asking, reading)
            asking.clear()  # A reading that comes after its time decides nothing.

        timer = self._loop.call_later(nvidia.FREEING_ANSWER, lambda: on_reading(nvidia.Reading([])))
        self._cards.read_anew(on_reading)

    def _on_reading(self, asking: Dict[str, "_Wait"], reading: nvidia.Reading) -> None:
        for name, wait in asking.items():
            full = nvidia.cards_being_freed(reading, wait.uuids)
            if full and time.monotonic() < wait.give_up_at:
                wait.needs_reading = True
                self._loop.call_later(nvidia.FREEING_POLL, self._read)
                continue
            if full:
                what = f"{name} starts again on card {full[0].index}, which is still in use"
                self._recorder.record_error(what, full[0].busy)
            wait.is_over = True
            self._on_free()


class _Wait:
    def __init__(self, uuids: Set[str]) -> None:
        self.uuids = uuids
        self.give_up_at = time.monotonic() + nvidia.FREEING_TIMEOUT
        self.needs_reading = True
        self.is_over = False
