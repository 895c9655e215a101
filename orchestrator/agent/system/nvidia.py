"""Ask nvidia-smi which cards a host has, and who is on them."""

import os
import re
import time
from typing import Container, List, NamedTuple, Optional, Union

from orchestrator.agent.system import card_use, processes, programs
from orchestrator.core.model.host_info import Card

_QUERIES = (f"--query-gpu={card_use.CARD_FIELDS}", f"--query-compute-apps={card_use.USER_FIELDS}")
_READING_LASTS = 2.0
FREEING_TIMEOUT = 50.0  # A restart waits this long for the memory of the last attempt.
FREEING_POLL = 0.2
FREEING_ANSWER = 5.0  # It does not wait for an nvidia-smi that is slower than this.
TIMEOUT = 90  # Without persistence mode, a call on eight healthy cards has taken over 25 s.
# CUDA may skip such a card and renumber the rest, so no index of this host can be trusted.
_CARD_LOST = r"Unable to determine the device handle|GPU is lost|GPU requires reset|Unknown Error"


class Reading(NamedTuple):
    cards: List[Card]
    error: str = ""
    seconds: float = 0  # nvidia-smi took this long.


class ReadingCache:
    """This keeps the last reading, since nvidia-smi is slow and several callers may need it."""

    def __init__(self) -> None:
        self.generation = 0  # This counts the calls of `expire`.
        self._reading = Reading([])
        self._read_at = float("-inf")

    def get(self) -> Optional[Reading]:
        # A slow driver's next reading would be as old by the time that it came.
        is_fresh = time.monotonic() - self._read_at < max(_READING_LASTS, self._reading.seconds)
        return self._reading if is_fresh else None

    def put(self, reading: Reading) -> None:
        self._reading = reading
        self._read_at = time.monotonic()

    def expire(self) -> None:
        self.generation += 1
        self._read_at = float("-inf")


def measure(timeout: float = TIMEOUT) -> Reading:
    """Run nvidia-smi and wait for it. A supervisor uses its CardReader instead."""
    results: List[programs.ProgramResult] = []
    began_at = time.monotonic()
    while True:
        step = next_step(results)
        if isinstance(step, Reading):
            return step._replace(seconds=time.monotonic() - began_at)
        results.append(programs.run(step, timeout))


def cards_being_freed(reading: Reading, names: Container[str]) -> List[Card]:
    """Return those of these cards, by UUID or index, that still hold an ended attempt's memory.

    Waiting would not free a card on which a live process computes.
    """
    own = [card for card in reading.cards if card.is_among(names)]
    busy = [card for card in own if card.busy and not card.stays_busy]
    return [card for card in busy if not any(processes.find(user.pid) for user in card.users)]


def next_step(results: List[programs.ProgramResult]) -> Union[List[str], Reading]:
    """Return the next command to run, given the results so far, or else the finished reading."""
    if results and (error := _describe_failure(results[-1])):
        return Reading([], error)
    if len(results) == len(_QUERIES):
        return _interpret(results[0].out, results[1].out)
    path = program()
    if path is None:
        error = "has NVIDIA cards, but no nvidia-smi on its PATH"
        return Reading([], error if has_devices() else "")
    return [path, _QUERIES[len(results)], "--format=csv,noheader,nounits"]


def program() -> Optional[str]:
    return programs.which("nvidia-smi") or programs.which("nvidia-smi", "/usr/lib/wsl/lib")


def has_devices() -> bool:
    return any(re.fullmatch(r"nvidia\d+", name) for name in os.listdir("/dev"))


def _describe_failure(result: programs.ProgramResult) -> str:
    lines = f"{result.out}\n{result.err}".splitlines()
    lost = [line for line in lines if re.search(_CARD_LOST, line)]
    if result.code == 0 and not lost:
        return ""
    words = " ".join(" ".join(lost or lines).split())
    return f"nvidia-smi failed: {words or f'exit code {result.code}'}"


def _interpret(cards_text: str, users_text: str) -> Reading:
    cards = card_use.parse(cards_text, users_text)
    if not cards and cards_text.strip():
        return Reading([], f"nvidia-smi says: {' '.join(cards_text.split())}")
    return Reading(cards)
