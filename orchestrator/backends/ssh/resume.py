"""Go on with an interrupted run, or start an ended one again."""

from orchestrator.agent import launch, prepare, probe, records
from orchestrator.backends.fleet import each, folded, gather
from orchestrator.backends.ssh import start
from orchestrator.backends.ssh.layout import lay_out
from orchestrator.backends.ssh.link_key import new_link_key
from orchestrator.backends.ssh.picture import Picture
from orchestrator.backends.ssh.run import SshRun
from orchestrator.backends.ssh.summary import Summary
from orchestrator.backends.staging import send_plan
from orchestrator.core import codec
from orchestrator.core.errors import OrchestratorError, Unreachable
from orchestrator.core.facts import Facts
from orchestrator.core.job import Host
from orchestrator.core.names import trial_of
from orchestrator.core.plan import Plan
from orchestrator.core.progress import Progress, Turn, begin
from orchestrator.core.report import State
from orchestrator.core.value import replace

_Start = tuple[Plan, dict[str, prepare.Needs], dict[str, Progress]]


def resume(run: SshRun, picture: Picture, args: list[str], failed_too: bool) -> Plan:
    old, desk = picture.plan, run.desk
    state = Summary(picture).status().state
    _check(picture, state, args, failed_too)
    secrets = desk.secrets(old.job)
    hosts = [host for host in run.entry.hosts if host.name in picture.overviews]
    remotes = {remote.host.name: remote for remote in desk.fleet.reach(hosts)}
    bare = [remote for name, remote in remotes.items() if not picture.overviews[name].is_supervised]
    plan = replace(old, job=replace(old.job, args=old.job.args + args), resumes=old.resumes + 1)
    with start.all_or_nothing(bare, plan.run):
        facts = each(bare, lambda remote: remote.call(probe.look, plan.job, True)).all()
        is_over = len(bare) == len(plan.sites) and state.has_ended and state is not State.LOST
        if is_over and not plan.job.is_sweep:
            plan, needs, progress = _anew(plan, picture, hosts, facts)
        else:
            plan, needs, progress = _revived(plan, picture, facts)
        send_plan(bare, plan)
        ports = gather(
            {r.host.name: r.send(prepare.reserve, needs[r.host.name]) for r in bare}
        ).all()
        # The old key, where the head still has it, also lets back in a host that is away now.
        link = remotes[plan.head].call(records.link_of, plan.run)
        port = ports.get(plan.head, link.port)
        key = link.key if "END CERTIFICATE" in link.key else new_link_key() if port else ""
        run.note(has_ended=False, kill_is_owed=False, resumes=plan.resumes)
        launched = {}
        for name, remote in remotes.items():
            notes = codec.dumps(progress.get(name))
            orders = launch.Orders(secrets, key, port, notes, failed_too)
            if remote in bare:
                launched[name] = remote.send(launch.launch, orders)
            else:
                launched[name] = remote.send(launch.revive, plan, orders)
        gather(launched).all()  # a live head would commit at once, whatever became of the others
        await_start = start.commit(desk, plan, remotes, launched)
    run.camera.asked_ahead = await_start()
    return plan


def _anew(plan: Plan, picture: Picture, hosts: list[Host], facts: dict[str, Facts]) -> _Start:
    """Every process again, on the host that it had, with cards and ports that are free now."""
    slots = picture.active[0].slots if picture.active else []
    turns = [t for each in picture.progress.values() for t in each.turns + each.cancelled_turns]
    earlier = {slot.name: slot.host for slot in slots}
    if turns and turns[0].attempt:
        earlier = _with_file_hosts(picture, turns[0]).file_hosts
    if earlier:  # a queued run has no slots to say so
        plan = replace(plan, file_hosts={name: [host] for name, host in earlier.items()})
    layout = lay_out(plan, hosts, facts, slots)
    sites = [replace(site, host=plan.site(site.host.name).host) for site in layout.plan.sites]
    plan = replace(layout.plan, sites=sites)
    attempts = [trial.last_attempt + 1 for trial in picture.active]
    attempt = max([*attempts, *(turn.attempt for turn in turns)], default=0)
    progress = {head: begin(plan, head, attempt) for head in picture.heads}
    return plan, {name: layout.needs(name) for name in facts}, progress


def _revived(plan: Plan, picture: Picture, facts: dict[str, Facts]) -> _Start:
    """Supervisors only. They adopt what still runs, and reserve for what starts again."""
    board = plan.job.tensorboard
    if board and not board.port and not picture.overviews[plan.head].is_live:
        plan = replace(plan, tensorboard_port=facts[plan.head].tensorboard_port)
    progress = {head: _continued(picture, head) for head in picture.heads}
    return plan, dict.fromkeys(facts, prepare.Needs([])), progress


def _check(picture: Picture, state: State, args: list[str], failed_too: bool) -> None:
    plan, seen = picture.plan, picture.overviews.values()
    # A sweep can leave a host's trials where they are, and go on with the rest.
    can_spare = plan.job.is_sweep and plan.head in picture.progress and not picture.gaps()
    if picture.unreachable and not can_spare:
        error = folded({name: Unreachable(why) for name, why in picture.unreachable.items()})
        hint = "Nothing starts again until every host has said what it still runs."
        raise Unreachable(error.message, hint)
    if args and any(each.is_live for each in seen):
        raise OrchestratorError(
            f"{plan.run} is still live, so --args cannot change",
            f"End it first: `inv kill {plan.run}`.",
        )
    if picture.heard.issuperset(picture.overviews) and not (failed_too and plan.job.is_sweep):
        raise OrchestratorError(
            f"{plan.run} is still going",
            f"See `inv status {plan.run}`, or `inv restart {plan.run}`.",
        )
    head = picture.progress.get(plan.head)
    if plan.job.is_sweep and head and head.ended and (state is State.SUCCEEDED or not failed_too):
        hint = "" if state is State.SUCCEEDED else "Add --failed to run the failed ones again."
        raise OrchestratorError(
            f"every trial of {plan.run} has finished", hint or "Deploy it anew."
        )


def _continued(picture: Picture, head: str) -> Progress:
    """The head's own notes, with whatever they lack made good from the hosts' records."""
    plan = picture.plan
    progress = picture.progress.get(head) or Progress()
    recovered = [t for t in picture.recovered if plan.job.link or head in t.hosts]
    if not plan.job.link:
        recovered = [
            replace(t, members={n: m for n, m in t.members.items() if m.slot.host == head})
            for t in recovered
        ]
    trials = progress.trials + recovered
    turns = [_with_file_hosts(picture, turn) for turn in progress.turns]
    begun = [trial.number or 0 for trial in [*trials, *picture.finished.values()]]
    next_trial = max([progress.next_trial, *(number + 1 for number in begun)])
    if plan.job.is_sweep:
        known = {*begun, *progress.cancelled, *(turn.number for turn in turns)}
        turns += [Turn(number) for number in range(next_trial) if number not in known]
    elif not trials and not turns:
        turns = [Turn(None)]
    return Progress(
        trials,
        next_trial,
        turns,
        progress.cancelled,
        barred=progress.barred,
        cancelled_turns=progress.cancelled_turns,
    )


def _with_file_hosts(picture: Picture, turn: Turn) -> Turn:
    """A head of release 0.1.0 did not note where a waiting trial had run, but the hosts did."""
    if turn.file_hosts or not turn.attempt:
        return turn
    finished = None if turn.number is None else picture.finished.get(turn.number)
    file_hosts = finished.file_hosts if finished else {}
    began = [
        (report.attempt, report.process.rpartition("/")[2], host)
        for host, own in picture.attempts.items()
        for report in own.reports
        if report.pid and trial_of(report.process) == turn.number
    ]
    for attempt, process, host in sorted(began):
        if not finished or attempt > finished.last_attempt:
            file_hosts[process] = host
    return replace(turn, file_hosts=file_hosts)
