"""Judge from nvidia-smi's answers who computes on each card, and whether it may be given out."""

import os
import re
from dataclasses import replace
from typing import Dict, List, NamedTuple, Optional

from orchestrator.agent.system import processes
from orchestrator.core.model.host_info import Card, CardUser

IDLE_MB = 512  # A driver and a login screen take less, and a CUDA context at work takes more.
_DESKTOP_MB = 4096  # A desktop with a browser takes less than this, or than a third of the card.
_DESKTOP_LOAD = 50  # A desktop loads a card less than this, in per cent.
_DISPLAY_CARD_MB = 4096
_DISPLAY_CARD_RATIO = 4  # A card for the screen is this many times smaller than its neighbours.
_MPS_SERVER = "nvidia-cuda-mps"  # The kernel keeps only 15 characters of a process's name.
# These open a compute context to draw or to encode video, so nvidia-smi lists them beside jobs.
_DESKTOP_PROGRAM = re.compile(
    r"(gnome|cosmic|xdg-desktop|snapd-desktop|xfce4)-.*|kwin.*|xorg|xwayland|plasmashell|krdpserver"
    r"|nautilus|ptyxis|kgx|loupe|papers|zed-editor|code|slack|discord|steamwebhelper"
    r"|chrome|chromium.*|brave|msedge|firefox.*"
    r"|sunshine|rustdesk|anydesk|teamviewer.*|nxnode\.bin|nxcodec\.bin|dcvagent|xvnc",
    re.IGNORECASE,
)


class CardRow(NamedTuple):
    """These are the cells of a card, in the order of CARD_FIELDS."""

    number: str
    uuid: str
    used: str
    free: str
    total: str
    load: str
    mig: str
    mode: str
    display: str
    name: str


class UserRow(NamedTuple):
    """These are the cells of a compute process, in the order of USER_FIELDS."""

    uuid: str
    pid: str
    used: str
    name: str


# A name may contain commas, so it comes last.
CARD_FIELDS = (
    "index,uuid,memory.used,memory.free,memory.total,utilization.gpu,mig.mode.current,"
    "compute_mode,display_active,name"
)
USER_FIELDS = "gpu_uuid,pid,used_memory,process_name"


def parse(cards_text: str, users_text: str) -> List[Card]:
    users: Dict[str, List[UserRow]] = {}
    for user in map(UserRow._make, _rows(users_text, len(UserRow._fields))):
        if _is_known(user.uuid):  # A Jetson lists no processes, and answers with a row of [N/A].
            users.setdefault(user.uuid, []).append(user)
    rows = map(CardRow._make, _rows(cards_text, len(CardRow._fields)))
    rows_of_cards = [row for row in rows if row.number.isdigit()]
    largest = max((_number(row.total) or 0 for row in rows_of_cards), default=0)
    return [_judge(row, users.get(row.uuid, []), largest) for row in rows_of_cards]


def _judge(row: CardRow, users: List[UserRow], largest_mb: int) -> Card:
    card = Card(
        index=int(row.number),
        uuid=row.uuid if _is_known(row.uuid) else f"{os.uname().nodename[:36]}-{row.number}",
        name=row.name,
        used_mb=_number(row.used),
        total_mb=_number(row.total),
        utilisation=_number(row.load),
        withheld=_why_withheld(row, largest_mb),
        is_exclusive=row.mode.startswith("Exclusive") and not any(map(_is_mps_server, users)),
    )
    # A card in exclusive mode has one context only, so even a desktop program takes it.
    jobs = [user for user in users if card.is_exclusive or not _is_service(user)]
    has_screen = row.display == "Enabled" or any(map(_is_desktop, users))
    holders = ", ".join(map(_describe, jobs))
    if not jobs and _has_hidden_job(card, has_screen):
        holders = "a process that we cannot see"
    unknown = _why_unknown(row, has_holders=bool(holders))
    if unknown:
        return replace(card, busy=unknown, stays_busy=True)
    if holders and card.used_mb is not None:
        holders += f", {card.used_mb} MiB"
    free_mb = _number(row.free) or 0
    if card.used_mb is None:  # A GB10 or a Jetson works in the host's own memory.
        used, total = processes.host_memory()
        card = replace(card, used_mb=used >> 20, total_mb=total >> 20)
        free_mb = (total - used) >> 20
    known = [CardUser(int(job.pid), _number(job.used) or 0) for job in jobs if job.pid.isdigit()]
    return replace(
        card,
        busy=holders,
        users=known,
        has_stranger=any(processes.find(u.pid) and not processes.mark_of(u.pid) for u in known),
        free_mb=free_mb,
        capacity_mb=free_mb + (card.used_mb or 0) if holders else free_mb,
    )


def _why_unknown(row: CardRow, has_holders: bool) -> str:
    """Say why the card's use cannot be told, which no waiting changes."""
    if row.mig == "Enabled":
        return "split by MIG, so its use is unknown"
    if not row.used.isdigit():
        is_unified = row.used.strip("[]") in ("N/A", "Not Supported")
        return "" if is_unified else f"use unknown: nvidia-smi says {row.used}"
    if not (has_holders or row.load.isdigit() or "Not Supported" in row.load):
        return f"use unknown: nvidia-smi says {row.load}"  # Such a card awaits a reset.
    return ""


def _why_withheld(row: CardRow, largest_mb: int) -> str:
    if row.mode == "Prohibited":
        return "in compute mode Prohibited"
    total = _number(row.total) or largest_mb
    is_small = total <= _DISPLAY_CARD_MB or row.display == "Enabled"
    if "DGX Display" in row.name or (is_small and 0 < total * _DISPLAY_CARD_RATIO <= largest_mb):
        return "a card for the screen, used only if named"
    return ""


def _has_hidden_job(card: Card, has_screen: bool) -> bool:
    """Processes in another container, or behind an MPS server, show only in memory and load."""
    is_loaded = (card.utilisation or 0) >= _DESKTOP_LOAD
    if card.used_mb is None or card.used_mb <= IDLE_MB:
        return is_loaded and card.used_mb is None
    desktop_mb = min(_DESKTOP_MB, (card.total_mb or 0) // 3)
    return is_loaded or not has_screen or card.used_mb > desktop_mb


def _is_service(user: UserRow) -> bool:
    return _is_desktop(user) or _is_mps_server(user)


def _is_desktop(user: UserRow) -> bool:
    return any(map(_DESKTOP_PROGRAM.fullmatch, _names(user)))


def _is_mps_server(user: UserRow) -> bool:
    return any(name.startswith(_MPS_SERVER) for name in _names(user))


def _names(user: UserRow) -> List[str]:
    """Return what nvidia-smi and the kernel call a process. Either may not know it."""
    proc = processes.find(int(user.pid)) if user.pid.isdigit() else None
    program = os.path.basename(user.name.partition(" -")[0])
    return [program, proc.name] if proc else [program]


def _describe(user: UserRow) -> str:
    return processes.describe(int(user.pid)) if user.pid.isdigit() else user.pid


def _rows(text: str, width: int) -> List[List[str]]:
    rows = ([cell.strip() for cell in line.split(",", width - 1)] for line in text.splitlines())
    return [row for row in rows if len(row) == width]


def _is_known(cell: str) -> bool:
    return not cell.startswith("[") and cell != "N/A"


def _number(cell: str) -> Optional[int]:
    return int(cell) if cell.isdigit() else None
