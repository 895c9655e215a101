"""When silence is a stall, and how often a wrapper must tell of it."""

from typing import NamedTuple, Optional

from orchestrator.core.model.job import Job, Role

_DEFAULT_SILENCE = 600.0
_TIMES_THE_LONGEST = 5


class StallRule(NamedTuple):
    limit: Optional[float]  # Without a limit, a stall is only reported.

    @property
    def interval(self) -> float:
        """Return the seconds between two of a wrapper's looks at its process's progress."""
        return min(10, max(0.1, (self.limit or _DEFAULT_SILENCE) / 10))

    @property
    def shortest_silence(self) -> float:
        """Return the least that a wrapper tells of. Five times this is below the default."""
        return min(60, (self.limit or _DEFAULT_SILENCE) / 4)

    def is_stall(self, silence: float, longest_so_far: float) -> bool:
        if self.limit:
            return silence >= self.limit
        return silence >= max(_DEFAULT_SILENCE, _TIMES_THE_LONGEST * longest_so_far)


def rule_for(job: Job, role: Role) -> Optional[StallRule]:
    """Return the rule for a role's processes, or None if their silence is ignored."""
    if role.service:
        return None
    group = [each for each in job.roles if is_rank(each)] if is_rank(role) else [role]
    limits = [each.stall for each in group]
    if any(limits):
        return StallRule(min(filter(None, limits)))
    return None if 0 in limits else StallRule(None)


def is_rank(role: Role) -> bool:
    """Say whether a role's processes are judged together with all other ranks of their trial."""
    return role.collective and not role.service
