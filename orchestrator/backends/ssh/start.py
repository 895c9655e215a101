"""The last steps of a deploy or a resume: launch the supervisors, commit, and see the run start."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from orchestrator.agent import launch, records, stop
from orchestrator.backends.desk import Desk
from orchestrator.backends.fleet import each, gather
from orchestrator.backends.remote import Remote
from orchestrator.backends.ssh.picture import AskedAhead
from orchestrator.core.errors import Unreachable
from orchestrator.core.messages import Manner
from orchestrator.core.plan import Plan

_LINK_PATIENCE = 10.0
_LINK_PATIENCE_PER_HOST = 0.2
_QUIET_WAIT = 5.0


@contextmanager
def all_or_nothing(remotes: list[Remote], run: str) -> Iterator[None]:
    """Hosts undo an uncommitted run by themselves; this waits until they have."""
    try:
        yield
    except Exception:
        each(remotes, lambda remote: remote.call(launch.abandon, run))
        raise


def commit(
    desk: Desk,
    plan: Plan,
    remotes: Mapping[str, Remote],
    launched: Mapping[str, Callable[[], None]],
) -> Callable[[], AskedAhead]:
    """Takes the launches that are on their way. Returns what waits for the processes to start,
    and then gives the head's overview if that could be had in the same round trip.

    The commit need not wait for the launches: the head makes it only once every host has linked.
    """
    heads = [remote for name, remote in remotes.items() if plan.head_of(name) == name]
    patience = _LINK_PATIENCE + _LINK_PATIENCE_PER_HOST * len(remotes)
    if len(heads) > 1:  # with no link, only the desk can see that all are ready
        gather(launched).all()
    commits, starts = {}, {}
    for head in heads:
        hosts = [name for name in remotes if plan.head_of(name) == head.host.name]
        commits[head.host.name] = head.send(launch.commit, plan.run, hosts, patience)
        starts[head.host.name] = head.send(launch.await_start, plan.run, _QUIET_WAIT)
    overview = heads[0].send(records.overview, plan.run, False) if len(heads) == 1 else None
    launches = gather(launched)
    committed = gather(commits)
    for error in committed.errors.values():
        if isinstance(error, Unreachable):
            hint = f"The run may have started, whole: see `inv status {plan.run}`."
            raise Unreachable(error.message, hint) from error
    if committed.errors:
        begun = [remotes[name] for name in committed.results]  # only without the link
        each(
            begun,
            lambda head: head.call(stop.kill_run, plan.run, Manner(by_user=False), plan.job.grace),
        )
        launches.all()
        committed.all()
    for name in committed.results.get(plan.head, []):
        desk.listener.warning(
            f"{plan.head} cannot reach {name} at {plan.site(name).address}. If peers must dial "
            "a process there, set that host's `address` or `interface`."
        )

    def await_start() -> AskedAhead:
        for head in heads:
            with suppress(Unreachable):  # it shows in the status
                if not starts[head.host.name]():
                    desk.listener.step("Waiting for processes to be ready")
                    while not head.call(launch.await_start, plan.run, _QUIET_WAIT):
                        pass
                elif overview:
                    return overview
        return None

    return await_start
