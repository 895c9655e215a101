"""Ask nvidia-smi which cards a host has, and who is on them."""

import os
import re
import time
from dataclasses import replace
from typing import Callable, Dict, List, NamedTuple, Optional, Union

from orchestrator.agent.system import processes, programs
from orchestrator.core.model.host_info import Card

_CARDS = "--query-gpu=index,uuid,name,memory.used,memory.total,utilization.gpu,mig.mode.current"
_USERS = "--query-compute-apps=gpu_uuid,pid,used_memory"
_QUERIES = (_CARDS, _USERS)
_READING_LASTS = 2.0
TIMEOUT = 8
IDLE_MB = 512  # A driver and a login screen take less, and a CUDA context at work takes more.
# CUDA may skip such a card and renumber the rest, so no index of this host can be trusted.
_CARD_LOST = r"Unable to determine the device handle|GPU is lost|GPU requires reset|Unknown Error"


class Reading(NamedTuple):
    cards: List[Card]
    error: str = ""


class ReadingCache:
    """This keeps the last reading, since nvidia-smi is slow and several callers may need it."""

    def __init__(self) -> None:
        self.generation = 0  # This counts the calls of `expire`.
        self._reading = Reading([])
        self._read_at = float("-inf")

    def get(self) -> Optional[Reading]:
        is_fresh = time.monotonic() - self._read_at < _READING_LASTS
        return self._reading if is_fresh else None

    def put(self, reading: Reading) -> None:
        self._reading = reading
        self._read_at = time.monotonic()

    def expire(self) -> None:
        self.generation += 1
        self._read_at = float("-inf")


def measure() -> Reading:
    """Run nvidia-smi and wait for it. A supervisor uses its CardReader instead."""
    results: List[programs.ProgramResult] = []
    while True:
        step = next_step(results)
        if isinstance(step, Reading):
            return step
        results.append(programs.run(step, TIMEOUT))


def next_step(results: List[programs.ProgramResult]) -> Union[List[str], Reading]:
    """Return the next command to run, given the results so far, or else the finished reading."""
    if results and (error := _describe_failure(results[-1])):
        return Reading([], error)
    if len(results) == len(_QUERIES):
        return _interpret(results[0].out, results[1].out)
    program = programs.which("nvidia-smi") or programs.which("nvidia-smi", "/usr/lib/wsl/lib")
    if program is None:
        has_cards = any(re.fullmatch(r"nvidia\d+", name) for name in os.listdir("/dev"))
        return Reading([], "has NVIDIA cards, but no nvidia-smi on its PATH" if has_cards else "")
    return [program, _QUERIES[len(results)], "--format=csv,noheader,nounits"]


def _describe_failure(result: programs.ProgramResult) -> str:
    lines = f"{result.out}\n{result.err}".splitlines()
    lost = [line for line in lines if re.search(_CARD_LOST, line)]
    if result.code == 0 and not lost:
        return ""
    words = " ".join(" ".join(lost or lines).split())
    return f"nvidia-smi failed: {words or f'exit code {result.code}'}"


def _interpret(cards_text: str, users_text: str) -> Reading:
    cards, error = parse(cards_text, users_text, processes.describe)
    users = [(row[0], int(row[1])) for row in _rows(users_text, 3) if row[1].isdigit()]
    shared = {uuid for uuid, pid in users if processes.find(pid) and not processes.mark_of(pid)}
    return Reading([replace(card, has_stranger=card.uuid in shared) for card in cards], error)


def parse(cards_text: str, users_text: str, describe: Callable[[int], str]) -> Reading:
    users: Dict[str, List[str]] = {}
    for row in _rows(users_text, 3):
        users.setdefault(row[0], []).append(describe(int(row[1])) if row[1].isdigit() else row[1])
    cards = []
    for index, uuid, *name, used, total, utilisation, mig in _rows(cards_text, 7):
        if not index.isdigit():
            continue
        memory = _number(used)
        load = _number(utilisation)
        if mig == "Enabled":
            busy = "split by MIG, so its use is unknown"
        elif memory is None:
            busy = f"use unknown: nvidia-smi says {used}"
        elif uuid in users or memory > IDLE_MB:
            busy = f"{', '.join(users.get(uuid, ['a process that we cannot see']))}, {memory} MiB"
        elif load is None:  # This happens on a card that awaits a reset.
            busy = f"use unknown: nvidia-smi says {utilisation}"
        else:
            busy = ""
        cards.append(Card(int(index), uuid, ", ".join(name), memory, _number(total), load, busy))
    if not cards and cards_text.strip():
        return Reading([], f"nvidia-smi says: {' '.join(cards_text.split())}")
    return Reading(cards)


def _rows(text: str, width: int) -> List[List[str]]:
    rows = ([cell.strip() for cell in line.split(",")] for line in text.splitlines())
    return [row for row in rows if len(row) >= width]


def _number(cell: str) -> Optional[int]:
    return int(cell) if cell.isdigit() else None
