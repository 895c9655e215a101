"""Divide a role's processes among hosts. A share or a capacity is a number for each host."""

from typing import List, Optional


def spread(count: int, capacities: List[int]) -> List[int]:
    """Return shares that are as equal as the capacities allow. These must hold `count` in all."""
    shares = [0] * len(capacities)
    while count:
        for position, capacity in enumerate(capacities):
            if count and shares[position] < capacity:
                shares[position] += 1
                count -= 1
    return shares


def on_hosts(count: int, capacities: List[int], hosts: int) -> Optional[List[int]]:
    """Spread over exactly this many hosts, or return None if no such hosts hold `count`.

    The first hosts that hold an equal share are taken, and otherwise the largest.
    """
    equal_share = -(-count // hosts)
    by_size = sorted(range(len(capacities)), key=lambda at: -min(capacities[at], equal_share))
    if sum(capacities[at] for at in by_size[:hosts]) < count:
        by_size.sort(key=lambda at: -capacities[at])
    chosen = set(by_size[:hosts])
    usable = [capacity if at in chosen else 0 for at, capacity in enumerate(capacities)]
    if sum(usable) < count or sum(map(bool, usable)) < hosts:
        return None
    return spread(count, usable)


def on_fewest_hosts(count: int, capacities: List[int]) -> Optional[List[int]]:
    tries = (on_hosts(count, capacities, hosts) for hosts in range(1, len(capacities) + 1))
    return next(filter(None, tries), None)


def on_first_hosts(wanted: List[int], capacities: List[int], hosts: int) -> Optional[List[int]]:
    """Give each of the first hosts that can hold it the share that it wants, and the rest none."""
    fitting = [at for at, share in enumerate(wanted) if 0 < share <= capacities[at]][:hosts]
    if len(fitting) < hosts:
        return None
    return [share if at in fitting else 0 for at, share in enumerate(wanted)]
