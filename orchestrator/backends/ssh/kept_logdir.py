"""Ask the hosts where a kept `logdir` has its files, so that a deploy finds them."""

import shlex
from dataclasses import replace
from typing import NamedTuple

from orchestrator.agent.rpc.deploy import logdirs
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import Answers, combine_errors
from orchestrator.config.job.request import Request
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.scheduling import carry, kept_logdir


class KeptFiles(NamedTuple):
    file_hosts: dict[str, list[str]]
    sources: list[Host]  # These are not among the deploy's hosts, but can send it their files.


def find_file_hosts(desk: Desk, request: Request, unplaced_plan: Plan) -> KeptFiles:
    """Return the hosts that have a process's files, unless every host of the deploy has them."""
    if request.anywhere or not kept_logdir.is_kept(request.job):
        return KeptFiles({}, [])
    plan = replace(unplaced_plan, sites=[PlannedHost(host, "", "/", "/") for host in request.hosts])
    keys = list(kept_logdir.logdirs(plan, plan.planned_head))
    latest = _latest_run(desk, plan)
    earlier = latest.hosts if latest else []
    known = {host.name: host for host in [*earlier, *request.left_out, *request.hosts]}
    answers = _ask(desk, request, plan, known, keys, latest)
    unheard = _find_unheard(latest, answers)
    chosen = {host.name for host in request.hosts}
    found = {}
    for key in keys:
        holders = kept_logdir.holders(plan.job, key, answers.results, unheard)
        if not all(map(chosen.issubset, holders.values())):
            found.update(holders)
    _warn_of_doubts(desk, plan, answers)
    sources = {}
    if carry.is_on(plan):
        for hosts in found.values():
            answering = [name for name in hosts if name in answers.results]
            if answering and chosen.isdisjoint(hosts):
                sources[answering[0]] = known[answering[0]]
    return KeptFiles(found, list(sources.values()))


def _warn_of_doubts(desk: Desk, plan: Plan, answers: Answers[kept_logdir.Findings]) -> None:
    if answers.errors:
        why = combine_errors(answers.errors).message
        desk.reporter.warning(f"could not look for earlier files of the logdir on {why}")
    others = [(host, path) for host, own in answers.results.items() for path in own.of_others]
    if others and not any(own.files for own in answers.results.values()):
        host, folder = others[0]
        theirs = shlex.quote(f"{folder}/{plan.job.logdir}")
        desk.reporter.warning(
            "the logdir starts empty, but one of another desk or project folder has files on "
            f"{host}. To go on from those, deploy with --logdir {theirs}"
        )


def _latest_run(desk: Desk, plan: Plan) -> run_index.Entry | None:
    """Return the last run with this logdir. An entry of release 0.1.0 is matched by its name."""
    logdir = kept_logdir.name_of(plan)
    for entry in run_index.entries(desk.project_key):
        is_alike = entry.name == plan.job.name if entry.logdir is None else entry.logdir == logdir
        if is_alike and entry.is_committed and not entry.is_slurm:
            return entry
    return None


def _ask(
    desk: Desk,
    request: Request,
    plan: Plan,
    known: dict[str, Host],
    keys: list[str],
    latest: run_index.Entry | None,
) -> Answers[kept_logdir.Findings]:
    """Ask the deploy's hosts and the last run's, and the rest only if those leave a doubt."""
    earlier = latest.hosts if latest else []

    def ask(hosts: list[Host]) -> Answers[kept_logdir.Findings]:
        return desk.fleet.ask(hosts, lambda connection: connection.call(logdirs.look, plan))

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


def _find_unheard(
    latest: run_index.Entry | None, answers: Answers[kept_logdir.Findings]
) -> kept_logdir.Unheard | None:
    if latest is None:
        return None
    seen = {host for own in answers.results.values() for host in own.neighbours}
    hosts = [host.name for host in latest.hosts if host.name in answers.errors.keys() - seen]
    return kept_logdir.Unheard(latest.created, hosts) if hosts else None
