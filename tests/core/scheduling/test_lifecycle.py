import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.names import qualified, trial_of
from orchestrator.core.model.report import State
from orchestrator.core.wire import messages
from tests.core.scheduling.cluster_model import HOSTS, Cluster, room
from tests.core.scheduling.shrinking_cluster import ShrinkingCluster
from tests.core.scheduling.waiting_cluster import WaitingCluster


@st.composite
def jobs(draw):
    collective = draw(st.booleans())
    has_ps = draw(st.booleans())
    ps = Role(
        "ps",
        "x",
        count=draw(st.integers(1, 2)),
        service=True,
        stops_on_failure=True,
        restarts=draw(st.integers(0, 1)),
        port=draw(st.sampled_from([None, 9000])),
    )
    worker = Role(
        "worker",
        "x",
        count=draw(st.integers(1, 3)),
        collective=collective,
        stops_on_failure=collective,
        restarts=draw(st.integers(0, 2)),
        after=["ps"] if has_ps and draw(st.booleans()) else [],
    )
    matrix = {"k": list("abcde"[: draw(st.integers(1, 5))])} if draw(st.booleans()) else {}
    parallel = draw(st.sampled_from([None, 1, 2])) if matrix else None
    roles = [ps, worker] if has_ps else [worker]
    if draw(st.booleans()):
        roles.append(Role("eval", "x", after=["worker"], after_success=["worker"]))
    return Job(
        "j",
        roles,
        matrix=matrix,
        parallel=parallel,
        carry=draw(st.booleans()),
    )


def shake(cluster, seed, troubles, steps=400):
    rng = random.Random(seed)
    for _ in range(steps):
        host, key = rng.choice(HOSTS), rng.choice(cluster.live or [None])
        action = rng.choice(troubles) if rng.random() < 0.06 else rng.choice("ooohhhddmref")
        if action in "ohm":
            {"o": cluster.obey, "h": cluster.hear, "m": cluster.mend}[action](host)
        elif action == "f":
            cluster.fetch(host)
        elif action == "d":
            cluster.decide()
        elif action == "cut":
            cluster.cut(host)
        elif action == "reboot":
            cluster.reboot(host)
        elif action == "crash":
            cluster.revive_head()
        elif action == "clash":
            cluster.clashing.add(host)
        elif action == "bar":
            for turn in list(cluster.head.progress.queue(cluster.job))[-1:]:
                cluster.kill_unplaced(qualified(turn.number, "w-0"))
        elif key is None:
            continue
        elif action == "r":
            cluster.change(key, ready=True)
        elif action == "e" and (key in cluster.stopping or not cluster.role_of(key[0]).service):
            cluster.end(key, State.SUCCEEDED)
        elif action == "fail":
            cluster.end(key, State.FAILED)
        elif action in ("kill", "restart") and not any(
            trial.verdict for trial in cluster.head.progress.trials
        ):
            cluster.send(cluster.head.steer(messages.Control([key[0]], action == "restart")))
            cluster.decide(0)


seeds = st.integers(0, 2**32)
thorough = settings(max_examples=200)


@thorough
@given(jobs(), seeds)
def test_cuts_reboots_and_crashes_of_the_head_lose_no_work(job, seed):
    cluster = Cluster(job)
    shake(cluster, seed, ["cut", "reboot", "crash"])
    cluster.run_to_the_end()
    workers = [m for m in cluster.members.values() if m.slot.role == "worker"]
    assert len(workers) == job.trial_count * job.role("worker").count
    assert {member.state for member in workers} == {State.SUCCEEDED}
    assert cluster.live == []


@thorough
@given(jobs(), seeds)
def test_a_restart_is_finished_even_if_the_head_crashes(job, seed):
    cluster = Cluster(job)
    shake(cluster, seed, ["restart", "crash"])
    cluster.run_to_the_end()
    assert {m.state for m in cluster.members.values() if m.slot.role == "worker"} == {
        State.SUCCEEDED
    }


@thorough
@given(jobs(), seeds)
def test_without_a_reboot_or_failure_nothing_runs_twice(job, seed):
    cluster = Cluster(job)
    shake(cluster, seed, ["cut", "crash"])
    cluster.run_to_the_end()
    assert {attempt for _, attempt in cluster.attempts} == {0}


@thorough
@given(jobs(), seeds)
def test_failures_are_retried_no_more_than_allowed(job, seed):
    cluster = Cluster(job)
    shake(cluster, seed, ["fail", "fail", "cut", "crash"])
    cluster.run_to_the_end()
    tries = 1 + sum(role.restarts for role in job.roles)
    moved = cluster.head.progress.host_record.moved
    for process, attempt in cluster.attempts:
        assert attempt < (2 * tries if trial_of(process) in moved else tries)
    assert cluster.live == []


@thorough
@given(jobs(), seeds)
def test_every_run_ends_whatever_happens_to_it(job, seed):
    cluster = Cluster(job)
    shake(cluster, seed, ["fail", "kill", "restart", "cut", "reboot", "crash"])
    cluster.run_to_the_end()
    assert cluster.live == []
    assert len(cluster.members) == job.trial_count * sum(role.count for role in job.roles)


@thorough
@given(jobs(), seeds)
def test_what_the_user_killed_is_never_retried(job, seed):
    cluster = Cluster(job)
    shake(cluster, seed, ["fail", "kill", "cut", "reboot", "crash"])
    cluster.run_to_the_end()
    killed = [key for key, report in cluster.attempts.items() if report.state is State.KILLED]
    assert not any((process, attempt + 1) in cluster.attempts for process, attempt in killed)


@thorough
@given(jobs(), seeds)
def test_a_trial_that_runs_again_finds_its_files(job, seed):
    """The model checks each start."""
    cluster = Cluster(job)
    troubles = ["fail", "kill", "clash", "clash", "cut", "reboot", "crash"]
    for _ in range(2 if job.is_sweep else 1):
        cluster.requeue_failed()
        shake(cluster, seed, troubles)
        cluster.run_to_the_end()
    assert len(cluster.members) == job.trial_count * sum(role.count for role in job.roles)


@thorough
@given(jobs(), seeds)
def test_a_process_that_is_killed_before_it_has_a_place_never_runs(job, seed):
    cluster = Cluster(job)
    shake(cluster, seed, ["bar", "clash", "cut", "crash"])
    cluster.run_to_the_end()
    assert not cluster.killed.intersection(cluster.files)


@thorough
@given(jobs().filter(lambda job: job.is_sweep), seeds, st.sampled_from(HOSTS))
def test_a_sweep_goes_on_without_any_one_host_whatever_that_says_later(job, seed, host):
    """The model checks that no finished trial runs again, and that no process runs twice."""
    job = replace(job, roles=[replace(role, port=None) for role in job.roles])
    cluster = ShrinkingCluster(job)
    shake(cluster, seed, ["cut", "reboot", "crash"], steps=seed % 300)
    finished = dict(cluster.finished)

    cluster.give_up(host)
    for round in range(4):
        shake(cluster, seed + round, ["cut", "reboot", "crash"], steps=40)
        cluster.come_back()
    cluster.run_to_the_end()

    assert cluster.plan.head != host
    assert {number: cluster.finished[number] for number in finished} == finished
    workers = [m for m in cluster.members.values() if m.slot.role == "worker"]
    assert len(workers) == job.trial_count * job.role("worker").count
    assert {member.state for member in workers} == {State.SUCCEEDED}
    assert cluster.live == []


@settings(max_examples=50)
@given(jobs(), seeds, st.sampled_from(HOSTS), st.sampled_from(["", "", "did not succeed"]))
def test_a_run_after_another_starts_only_with_its_success_and_its_files(job, seed, host, ending):
    """The model checks each start."""
    cluster = WaitingCluster(job, earlier_head=host)
    troubles = ["cut", "reboot", "crash", "clash"]
    shake(cluster, seed, troubles, steps=100)
    assert not cluster.head.progress.trials and not cluster.head.progress.ended

    cluster.ending = ending
    shake(cluster, seed + 1, troubles)
    cluster.run_to_the_end()

    if ending:
        assert not cluster.attempts and ending in cluster.head.progress.why_never_started
    else:
        workers = [m for m in cluster.members.values() if m.slot.role == "worker"]
        assert len(workers) == job.trial_count * job.role("worker").count
        assert {member.state for member in workers} == {State.SUCCEEDED}


@thorough
@given(jobs(), seeds)
def test_files_follow_through_restarts_moves_and_faults(job, seed):
    """The model checks each start, while transfers are cut, repeated and overtaken."""
    cluster = Cluster(replace(job, carry=True))
    troubles = ["fail", "fail", "restart", "kill", "clash", "cut", "reboot", "crash"]
    for _ in range(3 if job.is_sweep else 1):
        cluster.requeue_failed()
        shake(cluster, seed, troubles)
        cluster.run_to_the_end()
    assert not any(trial.transfers for trial in cluster.head.progress.trials)


@pytest.mark.parametrize(
    ("ranks", "shares_a_disk", "transfers"), [(1, False, 0), (2, True, 0), (2, False, 2)]
)
def test_a_restart_moves_files_only_between_separate_disks(ranks, shares_a_disk, transfers):
    role = Role("worker", "x", count=ranks, collective=True, stops_on_failure=True, restarts=1)
    cluster = Cluster(Job("j", [role], carry=True), shares_a_disk=shares_a_disk)
    while len(cluster.live) < ranks:
        for host in HOSTS:
            cluster.obey(host)
            cluster.hear(host)
        cluster.decide()
    cluster.end(("w-0", 0), State.FAILED)
    cluster.run_to_the_end()
    assert ("w-0", 1) in cluster.attempts and cluster.fetched == transfers


def sweep_with_files_on_b(**options):
    job = Job("j", [Role("worker", "x")], matrix={"k": list("abcd")}, parallel=2)
    cluster = Cluster(job, {"t0/w-0": ["b"], "t2/w-0": ["b"]}, **options)
    cluster.cut("b")
    cluster.obey("a")  # Go
    cluster.obey("a")  # Survey
    cluster.hear("a")
    cluster.decide()
    return cluster


def test_trials_that_wait_for_their_files_say_so_and_hold_up_no_other():
    cluster = sweep_with_files_on_b()
    assert [trial.number for trial in cluster.head.progress.trials] == [1, 3]
    assert cluster.head.progress.waiting_for_files == "b, where the files of t0, t2 are"
    cluster.run_to_the_end()
    assert sorted(cluster.finished) == [0, 1, 2, 3]
    assert cluster.head.progress.waiting_for_files == ""


def test_a_host_that_shares_the_disk_has_the_files():
    cluster = sweep_with_files_on_b(shares_a_disk=True)
    assert [(t.number, t.hosts) for t in cluster.head.progress.trials] == [(0, ["a"]), (1, ["a"])]


def test_trials_whose_ports_were_taken_start_in_their_order_all_the_same():
    cluster = Cluster(Job("j", [Role("worker", "x")], matrix={"k": list("abc")}, parallel=2))
    for host in HOSTS:
        cluster.head.receive(host, messages.ResourcesReported(room(host)), 0)
    cluster.decide()
    for trial in list(cluster.head.progress.trials):
        (host,) = trial.hosts
        cluster.head.receive(host, messages.ReserveFailed(trial.serial, "taken", room(host)), 0)
    assert not cluster.head.progress.trials
    cluster.decide()
    assert [trial.number for trial in cluster.head.progress.trials] == [0, 1]
