from dataclasses import replace

import pytest

from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.report import State
from tests.core.scheduling.cluster_model import HOSTS, Cluster

SWEEP = Job("j", [Role("worker", "x")], matrix={"k": list(map(str, range(30)))}, parallel=2)


def sweep(fails, job=SWEEP, seconds_to_fail=1):
    """A failure comes at once, and a success takes ten steps. The head crashes now and then."""
    cluster = Cluster(job)
    started = {}
    for step in range(2000):
        for host in HOSTS:
            while cluster.inbox[host] or cluster.outbox[host]:
                cluster.obey(host)
                cluster.hear(host)
            cluster.fetch(host)
        for key in cluster.live:
            if fails(trial_of(key[0]), cluster.where[key]):
                cluster.change(key, state=State.FAILED, began_at=1, ended_at=1 + seconds_to_fail)
            elif step >= started.setdefault(key, step) + 10:
                cluster.end(key, State.SUCCEEDED)
        cluster.decide()
        if cluster.head.progress.ended:
            return cluster
        if step % 17 == 16:
            cluster.revive_head()
    raise AssertionError("the sweep never ends")


def failed(cluster):
    return {number for number, trial in cluster.finished.items() if not trial.has_succeeded}


def notes(cluster):
    return cluster.head.progress.host_record.describe("r", has_ended=True)


@pytest.mark.parametrize("carry", [False, True])
@pytest.mark.parametrize("bad", HOSTS)
def test_a_bad_host_gets_three_trials_which_then_succeed_elsewhere(bad, carry):
    cluster = sweep(lambda _, host: host == bad, replace(SWEEP, carry=carry))
    assert (len(cluster.finished), failed(cluster)) == (30, set())
    assert list(cluster.where.values()).count(bad) == 3
    assert notes(cluster)[0].startswith(f"{bad} got no more trials: 3 in a row failed")


def test_a_sweep_that_fails_everywhere_runs_each_trial_once():
    cluster = sweep(lambda *_: True)
    assert (len(failed(cluster)), len(cluster.attempts), notes(cluster)) == (30, 30, [])


def test_bad_values_are_tried_at_most_twice_and_cost_no_host():
    cluster = sweep(lambda number, _: 4 <= number < 14)
    assert (failed(cluster), notes(cluster)) == (set(range(4, 14)), [])
    assert max(attempt for _, attempt in cluster.attempts) == 1
    assert {cluster.finished[number].hosts[0] for number in range(20, 30)} == set(HOSTS)


def test_late_failures_do_not_count_against_a_host():
    cluster = sweep(lambda _, host: host == "b", seconds_to_fail=600)
    assert len(failed(cluster)) > 3 and len(cluster.attempts) == 30


def test_the_only_host_that_a_role_may_use_is_not_avoided():
    job = replace(SWEEP, roles=[Role("worker", "x", hosts=["b"])])
    cluster = sweep(lambda number, _: 4 <= number < 14, job)
    assert (failed(cluster), len(cluster.attempts)) == (set(range(4, 14)), 30)
