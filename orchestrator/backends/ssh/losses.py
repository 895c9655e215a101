"""Say what a run has only on the hosts that it gives up."""

from orchestrator.agent.rpc import give_up as give_up_rpc
from orchestrator.backends.base import Run
from orchestrator.backends.ssh.records import RunRecords
from orchestrator.core.model.names import trial_name
from orchestrator.core.scheduling import moving
from orchestrator.core.text import first_few

_MOST_NAMED = 8


def describe_losses(run: Run, records: RunRecords) -> list[str]:
    """Return a warning for each host that this command gives up, and one for what is left."""
    if not records.leaving:
        return []
    plan = records.plan
    hosts = [run.host(name) for name in records.hosts]
    answers = run.desk.fleet.ask(hosts, lambda c: c.call(give_up_rpc.sharers, plan.run))
    on_shared_disks = {name for names in answers.results.values() for name in names}
    warnings = []
    for host in records.leaving:
        if host in on_shared_disks:
            loss = "Its files are on a disk that another host shares."
        else:
            loss = _describe_loss(records, host)
        warnings.append(f"{plan.run} gives up {host}. {loss}")
    older = moving.older_files(records.history())
    if older and not on_shared_disks.issuperset(records.leaving):
        places = [f"{process} on {own[0]}" for process, own in sorted(older.items())]
        warnings.append(
            f"a resume goes on from the older files of {first_few(places, _MOST_NAMED)}"
        )
    return warnings


def _describe_loss(records: RunRecords, host: str) -> str:
    finished: list[str] = []
    unfinished: list[str] = []
    trials = {trial.number: trial for trial in [*records.finished.values(), *records.active]}
    for number, trial in sorted(trials.items(), key=lambda pair: pair[0] or 0):
        names = [name for name, member in trial.members.items() if member.slot.host == host]
        if names and not trial.is_untouched:
            has_finished = trial.is_over and not any(r.interrupted for r in trial.reports)
            group = finished if has_finished else unfinished
            group += names if number is None else [trial_name(number)]
    for progress in records.progress.values():
        for queued in progress.turns:
            names = [name for name, place in queued.file_hosts.items() if place == host]
            if names:
                unfinished += names if queued.number is None else [trial_name(queued.number)]
    parts = []
    if finished:
        parts.append(f"the logs and outputs of {first_few(finished, _MOST_NAMED)} (finished)")
    if unfinished:
        parts.append(f"the logs and checkpoints of {first_few(unfinished, _MOST_NAMED)}")
    if host == records.stored_plan.head:
        parts.append("the head's record of events")
        if not records.plan.slots:
            parts.append("the files of any unfinished trial that only it knew of")
    if not parts:
        return "No files of the run are lost with it."
    return f"Only that host has {'; '.join(parts)}."
