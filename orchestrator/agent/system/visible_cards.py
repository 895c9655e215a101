"""Keep to the cards that the user's own CUDA_VISIBLE_DEVICES leaves."""

from dataclasses import replace
from typing import List, NamedTuple, Set

from orchestrator.core.model.host_info import Card

VARIABLE = "CUDA_VISIBLE_DEVICES"


class Confinement(NamedTuple):
    value: str
    # What a session was started with, as by srun, is a limit. What an rc file sets is a default.
    is_limit: bool

    def apply(self, cards: List[Card]) -> List[Card]:
        if self.value.startswith("MIG-"):
            return []  # We do not manage MIG instances, so the job keeps the variable as it is.
        visible = self._visible(cards)
        reason = f"outside your {VARIABLE}={self.value}"
        marked = []
        for card in cards:
            if card.uuid in visible:
                marked.append(card)
            elif self.is_limit:
                marked.append(replace(card, forbidden=reason))
            else:
                marked.append(replace(card, withheld=f"{reason}, used only if named"))
        return marked

    def _visible(self, cards: List[Card]) -> Set[str]:
        """CUDA takes indices and the starts of UUIDs, and stops at the first that names no card."""
        visible = set()
        for name in map(str.strip, self.value.split(",")):
            if name.isdecimal():
                named = [card for card in cards if card.index == int(name)]
            else:
                named = [card for card in cards if name and card.uuid.startswith(name)]
            if len(named) != 1:
                break
            visible.add(named[0].uuid)
        return visible
