"""Ask nvidia-smi which cards a host has, and who is on them."""

import os
import re
from dataclasses import replace
from typing import Callable, Dict, List, NamedTuple, Optional

from orchestrator.agent.system import processes, programs
from orchestrator.core.model.host_info import Card

_CARDS = "--query-gpu=index,uuid,name,memory.used,memory.total,utilization.gpu,mig.mode.current"
_USERS = "--query-compute-apps=gpu_uuid,pid,used_memory"
_TIMEOUT = 8
IDLE_MB = 512  # a driver and a login screen take less; a CUDA context with any work takes more
# CUDA may skip such a card and renumber the rest, so no index of this host can be trusted.
_CARD_LOST = r"Unable to determine the device handle|GPU is lost|GPU requires reset|Unknown Error"


class Reading(NamedTuple):
    cards: List[Card]
    error: str = ""


def measure() -> Reading:
    program = programs.which("nvidia-smi") or programs.which("nvidia-smi", "/usr/lib/wsl/lib")
    if program is None:
        has_cards = any(re.fullmatch(r"nvidia\d+", name) for name in os.listdir("/dev"))
        return Reading([], "has NVIDIA cards, but no nvidia-smi on its PATH" if has_cards else "")
    outputs = []
    for query in (_CARDS, _USERS):
        done = programs.run([program, query, "--format=csv,noheader,nounits"], _TIMEOUT)
        lines = f"{done.out}\n{done.err}".splitlines()
        lost = [line for line in lines if re.search(_CARD_LOST, line)]
        if done.code != 0 or lost:
            words = " ".join(" ".join(lost or lines).split())
            return Reading([], f"nvidia-smi failed: {words or f'exit code {done.code}'}")
        outputs.append(done.out)
    cards, error = parse(outputs[0], outputs[1], processes.describe)
    users = [(row[0], int(row[1])) for row in _rows(outputs[1], 3) if row[1].isdigit()]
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
        memory, load = _number(used), _number(utilisation)
        if mig == "Enabled":
            busy = "split by MIG, so its use is unknown"
        elif memory is None:
            busy = f"use unknown: nvidia-smi says {used}"
        elif uuid in users or memory > IDLE_MB:
            busy = f"{', '.join(users.get(uuid, ['a process that we cannot see']))}, {memory} MiB"
        elif load is None:  # as on a card that awaits a reset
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
