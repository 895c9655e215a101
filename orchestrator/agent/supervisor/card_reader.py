"""Run nvidia-smi in the background, once for all who wait for a reading."""

import time
from functools import partial
from typing import Callable, List, Optional, Tuple

from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.system import nvidia
from orchestrator.agent.system.background import BackgroundProgram
from orchestrator.agent.system.loop import Loop
from orchestrator.agent.system.programs import ProgramResult
from orchestrator.core.model.host_info import Card

OnReading = Callable[[nvidia.Reading], None]

_SHOWN_FOR = 20.0  # A reading that is older than this many seconds is no use to `status`.


class CardReader:
    def __init__(self, loop: Loop, cache: nvidia.ReadingCache, recorder: EventRecorder) -> None:
        self._loop = loop
        self._cache = cache
        self._recorder = recorder
        self._program: Optional[BackgroundProgram] = None
        # Each callback waits with the cache's generation at the time of its request.
        self._waiting: List[Tuple[int, OnReading]] = []
        self._last = nvidia.Reading([])
        self._last_at = float("-inf")
        self._began_at = 0.0

    @property
    def recent_cards(self) -> List[Card]:
        """Return the last cards read, for a caller that cannot wait and decides nothing."""
        return self._last.cards if time.monotonic() - self._last_at < _SHOWN_FOR else []

    @property
    def last_seconds(self) -> float:
        """Return how long the last reading took, or zero before the first."""
        return self._last.seconds

    def read(self, on_reading: OnReading) -> None:
        """Call back, now or later, with a reading that began after the cache last expired."""
        reading = self._cache.get()
        if reading:
            self._remember(reading)
            on_reading(reading)
            return
        self._waiting.append((self._cache.generation, on_reading))
        if self._program is None:
            self._continue(self._cache.generation, [])

    def read_anew(self, on_reading: OnReading) -> None:
        """Call back with a reading that begins after now."""
        self._cache.expire()
        self.read(on_reading)

    def cancel(self) -> None:
        self._waiting.clear()
        if self._program:
            self._program.cancel()
            self._program = None

    def _continue(self, generation: int, results: List[ProgramResult]) -> None:
        if not results:
            self._began_at = time.monotonic()
        try:
            step = nvidia.next_step(results)
        except OSError as error:
            step = nvidia.Reading([], f"nvidia-smi failed: {error}")
        if isinstance(step, nvidia.Reading):
            self._deliver(generation, step._replace(seconds=time.monotonic() - self._began_at))
        else:
            on_done = partial(self._on_result, generation, results)
            self._program = BackgroundProgram(self._loop, step, nvidia.TIMEOUT, on_done)

    def _on_result(
        self, generation: int, earlier: List[ProgramResult], result: ProgramResult
    ) -> None:
        self._continue(generation, [*earlier, result])

    def _deliver(self, generation: int, reading: nvidia.Reading) -> None:
        self._program = None
        self._remember(reading)
        if generation == self._cache.generation:
            self._cache.put(reading)
        if reading.error:
            self._recorder.record_error("could not read the cards", reading.error)
        served = [callback for asked_in, callback in self._waiting if asked_in <= generation]
        self._waiting = [entry for entry in self._waiting if entry[0] > generation]
        for callback in served:
            callback(reading)
        if self._waiting and self._program is None:
            self._continue(self._cache.generation, [])

    def _remember(self, reading: nvidia.Reading) -> None:
        self._last = reading
        self._last_at = time.monotonic()
