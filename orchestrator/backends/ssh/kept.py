"""Ask the hosts where a kept `logdir` has its files, so that a deploy goes to them."""

import shlex

from orchestrator.agent import kept as on_host
from orchestrator.backends import index
from orchestrator.backends.desk import Desk
from orchestrator.backends.fleet import Answers, folded
from orchestrator.config.request import Request
from orchestrator.core import kept
from orchestrator.core.job import Host
from orchestrator.core.plan import Plan, Site
from orchestrator.core.value import replace


def file_hosts(desk: Desk, request: Request, blank: Plan) -> dict[str, list[str]]:
    """Return the hosts that have a process's files, unless every host of the deploy has them."""
    if request.anywhere or not kept.is_kept(request.job):
        return {}
    plan = replace(blank, sites=[Site(host, "", "/", "/") for host in request.hosts])
    keys = list(kept.logdirs(plan, plan.sites[0]))
    latest = _latest_run(desk, plan)
    answers = _ask(desk, request, plan, keys, latest)
    unheard = _unheard(latest, answers)
    chosen = {host.name for host in request.hosts}
    found = {}
    for key in keys:
        for process, hosts in kept.holders(plan.job, key, answers.results, unheard).items():
            if not chosen.issubset(hosts):
                found[process] = hosts
    _warn_of_doubts(desk, plan, answers)
    return found


def _warn_of_doubts(desk: Desk, plan: Plan, answers: Answers[kept.Findings]) -> None:
    if answers.errors:
        why = folded(answers.errors).message
        desk.listener.warning(f"could not look for earlier files of the logdir on {why}")
    others = [(host, path) for host, own in answers.results.items() for path in own.of_others]
    if others and not any(own.files for own in answers.results.values()):
        host, folder = others[0]
        theirs = shlex.quote(f"{folder}/{plan.job.logdir}")
        desk.listener.warning(
            "the logdir starts empty, but one of another desk or project folder has files on "
            f"{host}. To go on from those, deploy with --logdir {theirs}"
        )


def _latest_run(desk: Desk, plan: Plan) -> index.Entry | None:
    """A note of release 0.1.0 has no logdir, so there the name must do."""
    logdir = kept.name_of(plan)
    for entry in index.entries(desk.project_key):
        is_alike = entry.name == plan.job.name if entry.logdir is None else entry.logdir == logdir
        if is_alike and entry.is_committed and not entry.is_slurm:
            return entry
    return None


def _ask(
    desk: Desk, request: Request, plan: Plan, keys: list[str], latest: index.Entry | None
) -> Answers[kept.Findings]:
    """The whole inventory is asked only if the deploy's hosts and the last run's leave a doubt."""
    earlier = latest.hosts if latest else []
    known = {host.name: host for host in [*earlier, *request.left_out, *request.hosts]}

    def ask(hosts: list[Host]) -> Answers[kept.Findings]:
        return desk.fleet.ask(hosts, lambda remote: remote.call(on_host.look, plan))

    first = {host.name for host in [*request.hosts, *earlier]}
    answers = ask([host for name, host in known.items() if name in first])
    findings = answers.results.values()
    named = {host for own in findings for use in own.uses.values() for host in use.hosts.values()}
    have_files = {key for own in findings for key in own.files}
    is_settled = latest and have_files.issuperset(keys) and first.issuperset(named)
    others = [host for name, host in known.items() if name not in first and host.slurm is None]
    if is_settled or not others:
        return answers
    more = ask(others)
    return Answers(answers.results | more.results, answers.errors | more.errors)


def _unheard(latest: index.Entry | None, answers: Answers[kept.Findings]) -> kept.Unheard | None:
    if latest is None:
        return None
    seen = {host for own in answers.results.values() for host in own.neighbours}
    hosts = [host.name for host in latest.hosts if host.name in answers.errors.keys() - seen]
    return kept.Unheard(latest.created, hosts) if hosts else None
