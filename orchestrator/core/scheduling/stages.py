"""Say which roles never run at the same time, because one waits for the other's success."""

from typing import List, Sequence, Set

from orchestrator.core.model.job import Role


def earlier_roles(roles: Sequence[Role], role: Role) -> Set[str]:
    """Return the roles that have succeeded by the time that this one starts."""
    active = {each.name: each for each in roles if each.count != 0}
    earlier: Set[str] = set()
    seen: Set[str] = set()
    waiting = [role]
    while waiting:
        current = waiting.pop()
        earlier.update(name for name in current.after_success if name in active)
        waiting += [active[name] for name in current.after if name in active and name not in seen]
        seen.update(current.after)
    return earlier


def take_turns(roles: Sequence[Role], one: Role, other: Role) -> bool:
    """Say whether two roles can have the same cards. Promised memory is held throughout."""
    if one.gpu_memory or other.gpu_memory:
        return False
    return one.name in earlier_roles(roles, other) or other.name in earlier_roles(roles, one)


def chains(roles: Sequence[Role]) -> List[List[Role]]:
    """Group the roles that may use cards, so that those of a group all take turns."""
    groups: List[List[Role]] = []
    for role in roles:
        if role.gpus == 0:
            continue
        for group in groups:
            if all(take_turns(roles, role, other) for other in group):
                group.append(role)
                break
        else:
            groups.append([role])
    return groups


def awaited_roles(roles: Sequence[Role]) -> Set[str]:
    """Return the roles for whose success another waits."""
    return {name for role in roles if role.count != 0 for name in role.after_success}
