"""Give the endings of many runs in one answer, where a host's records show them at a glance."""

import os
from dataclasses import dataclass, field
from typing import Dict, List, Optional

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.system import control_socket, store
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.plan import FORMAT, Plan
from orchestrator.core.model.report import State
from orchestrator.core.scheduling.progress import Progress, drop_finished, read_journal

_MOST_TRIALS = 500  # A brief status judges a larger sweep sooner.


@dataclass(frozen=True)
class Ending:
    resumes: int
    states: List[State]  # At the head of a run that came to its end, its processes have these.
    is_killed: bool  # The user killed the run before it came to its end.


@dataclass(frozen=True)
class _PlanVersion:
    """These few fields of a stored `Plan` are read much sooner than all of it."""

    resumes: int = 0
    given_up: List[str] = field(default_factory=list)
    format: int = FORMAT


@read_only
def read(session: Session, runs: List[str]) -> Dict[str, Ending]:
    """Leave out each run that is live here, or that only its whole status can judge."""
    everything = [session.folders(run) for run in runs]
    live = set(control_socket.live_among(everything))
    endings = {folders.run: _ending(folders) for folders in everything if folders not in live}
    return {run: ending for run, ending in endings.items() if ending}


def _ending(folders: Folders) -> Optional[Ending]:
    progress = store.load(Progress, folders.progress) if os.path.exists(folders.progress) else None
    states: List[State] = []
    if progress and progress.why_never_started:
        return None
    if progress and progress.ended:
        states = _final_states(folders, progress)
        if not states:
            return None
    elif store.read(folders.killed) != State.KILLED.encode():
        return None
    version = store.load(_PlanVersion, folders.plan)
    if not version or version.given_up or version.format > FORMAT:
        return None
    return Ending(version.resumes, states, is_killed=not states)


def _final_states(folders: Folders, progress: Progress) -> List[State]:
    """Return nothing unless every process of the run has a recorded end."""
    if progress.turns or progress.cancelled:
        return []
    trials = progress.trials
    if progress.next_trial:
        plan = store.load(Plan, folders.plan)
        if plan is None or plan.job.trial_count > _MOST_TRIALS:
            return []
        finished = read_journal(store.read(folders.journal) or b"")
        drop_finished(progress, finished)
        if progress.trials or len(finished) != plan.job.trial_count:
            return []
        trials = list(finished.values())
    states = {member.state for trial in trials for member in trial.members.values()}
    return list(states) if all(state.has_ended for state in states) else []
