"""Decide which of a host's cards a role may have, and keep count of what one run has taken."""

import re
from dataclasses import replace
from typing import Dict, List, Optional, Set

from orchestrator.core.model.host_info import Card
from orchestrator.core.model.job import PER_GPU, Host, Job, Role
from orchestrator.core.model.placement import Placement

ROUNDING = 1e-6


def is_model(name: str, wanted: str) -> bool:
    """Say whether a card's name has every word that is wanted. So A10 does not match an A100."""
    words = _words(name)
    joined = [first + second for first, second in zip(words, words[1:])]  # RTX4090 matches too.
    return set(_words(wanted)).issubset([*words, *joined])


def _words(text: str) -> List[str]:
    return re.findall(r"[^\W_]+", text.lower())


def listed(host: Host, cards: List[Card]) -> List[Card]:
    """Return the cards that the host's `gpus` key leaves."""
    return [card for card in cards if host.gpus is None or card.is_among(host.gpus)]


def restriction(host: Host, card: Card, is_named: bool = False) -> str:
    """Say why a listed card is given to no job, or return nothing if it may be."""
    if card.forbidden or is_named or host.gpus is not None:
        return card.forbidden
    return card.withheld


def obstacle(role: Role, host: Host, card: Card) -> str:
    """Say why the role cannot have a listed card, however long it waits."""
    names = [each.rpartition(":") for each in role.cards]
    is_named = card.is_among([name for owner, _, name in names if owner in ("", host.name)])
    if reason := restriction(host, card, is_named):
        return reason
    if role.cards and not is_named:
        return "not named in `cards`"
    if role.gpu_model and not any(is_model(card.name, wanted) for wanted in role.gpu_model):
        return f"{card.name}, not {' or '.join(role.gpu_model)}"
    if card.is_exclusive and (role.gpu_memory_mb or 0 < (role.gpus or 0) < 1):
        return "in compute mode Exclusive_Process, so it cannot be shared"
    if role.gpu_memory_mb > card.capacity_mb and not card.stays_busy:
        return f"only {card.capacity_mb} MiB, even when idle"
    return ""


def usable(role: Role, host: Host, cards: List[Card]) -> List[Card]:
    return [card for card in listed(host, cards) if not obstacle(role, host, card)]


def as_if_idle(card: Card) -> Card:
    """Return the card as it would be once everybody had left it."""
    return card if card.stays_busy else replace(card, busy="", free_mb=card.capacity_mb)


class CardPool:
    """A process takes a whole card, a fraction of one, or a promise of some of its memory."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._load: Dict[str, float] = {}
        self._promised_mb: Dict[str, int] = {}
        self._of_ranks: Set[str] = set()

    def occupy(self, placement: Placement, is_of_this_trial: bool) -> None:
        role = self._job.role(placement.role)
        for uuid in placement.uuids:
            if role.gpu_memory_mb:
                self._promised_mb[uuid] = self._promised_mb.get(uuid, 0) + role.gpu_memory_mb
            else:
                self._load[uuid] = self._load.get(uuid, 0) + placement.share
            if is_of_this_trial and _needs_distinct_cards(role):
                self._of_ranks.add(uuid)

    def is_taken(self, card: Card) -> bool:
        return card.uuid in self._load or card.uuid in self._promised_mb

    def is_idle(self, card: Card) -> bool:
        return not card.busy and not self.is_taken(card)

    def places_on(self, card: Card, role: Role, need: float) -> int:
        """Return how many more of the role's processes the card holds."""
        if role.gpu_memory_mb:
            places = self._spare_mb(card) // role.gpu_memory_mb
            if _needs_distinct_cards(role):
                return 0 if card.uuid in self._of_ranks else min(places, 1)
            return places
        may_share = self._job.share_gpus and not card.is_exclusive
        if (card.busy and not may_share) or card.uuid in self._promised_mb:
            return 0
        spare = max(0, 1 - self._load.get(card.uuid, 0))
        return int(spare / min(need, 1) + ROUNDING)

    def capacity(self, cards: List[Card], role: Role, need: float) -> int:
        """Return how many more processes the cards hold. No process gets one card twice."""
        places = [self.places_on(card, role, need) for card in cards]
        each = max(1, int(need))
        count = sum(places) // each
        while sum(min(on_card, count) for on_card in places) < count * each:
            count -= 1
        return count

    def pick(self, cards: List[Card], role: Role, need: float) -> List[Card]:
        """Return the cards for one process, or fewer than it needs if there is no room."""
        fitting = [card for card in cards if self.places_on(card, role, need)]
        if role.gpu_memory_mb:
            fitting.sort(key=lambda card: (not self.is_idle(card), -self._spare_mb(card)))
        else:
            fitting.sort(key=lambda card: (card.used_mb or 0) if card.busy else -1)
        return fitting[: max(1, int(need))]

    def describe(self, card: Card, role: Optional[Role]) -> str:
        use = card.busy or ("needed by this run" if self.is_taken(card) else "free")
        if role and role.gpu_memory_mb:
            return f"{use}; {self._spare_mb(card)} MiB to spare"
        return use

    def _spare_mb(self, card: Card) -> int:
        if card.uuid in self._load:
            return 0
        return max(0, card.free_mb - self._promised_mb.get(card.uuid, 0))


def share_of(role: Role, need: float, cards: List[Card]) -> float:
    """Return the fraction of each of its cards that a process takes."""
    if role.gpu_memory_mb and cards:
        return role.gpu_memory_mb / max(card.capacity_mb for card in cards)
    return min(need, 1) or 1


def _needs_distinct_cards(role: Role) -> bool:
    """NCCL refuses two ranks on one card, and `per-gpu` means one process on each."""
    return not role.cards and (role.collective or role.count == PER_GPU)
