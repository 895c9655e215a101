"""The judge of stalls, on a simulated clock."""

from dataclasses import replace

import pytest

from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.report import Report, State
from orchestrator.core.model.stack import ProcessStacks
from orchestrator.core.scheduling.stall_rule import StallRule, rule_for
from orchestrator.core.scheduling.stalls import StallJudge
from orchestrator.core.wire.messages import ReadStacks, Silence, Stalled


class Group:
    """Two wrappers that tell a judge of their silence as real ones do."""

    def __init__(self, limit):
        self.rule = StallRule(limit)
        self.judge = StallJudge(self.rule)
        self.now = 1000.0
        self.progress_at = {"w-0": self.now, "w-1": self.now}
        self.reports = {name: Report(name, 0, State.RUNNING) for name in self.progress_at}
        self.stalls = []

    def wait(self, seconds, printing=(), away=()):
        for _ in range(round(seconds / self.rule.interval)):
            self.now += self.rule.interval
            for name, report in self.reports.items():
                if name in printing:
                    self.progress_at[name] = self.now
                silence = self.now - self.progress_at[name]
                if name not in away:
                    told = silence if silence >= self.rule.shortest_silence else 0
                    self.judge.hear(Silence(name, report.attempt, told), self.now)
            for order in self.judge.decide(list(self.reports.values()), self.now, 0).orders:
                self.obey(order, away)

    def obey(self, order, away):
        if isinstance(order, ReadStacks) and order.process not in away:
            self.judge.take_stacks(ProcessStacks(order.process))
        elif isinstance(order, Stalled):
            report = self.reports[order.process]
            self.reports[order.process] = replace(report, stall=order.description)
            self.stalls += [order] if order.description else []


def test_by_default_ten_minutes_are_reported_once_and_the_mark_goes_with_progress():
    group = Group(None)
    group.wait(590)
    assert not group.stalls
    group.wait(3000)
    (stall,) = group.stalls
    assert stall.description.startswith("no progress for 10m") and not stall.is_failure
    group.wait(10, printing=["w-1"])
    assert not any(report.stall for report in group.reports.values())


def test_by_default_a_stall_is_five_times_the_longest_silence_of_this_attempt():
    group = Group(None)
    group.wait(300)
    group.wait(10, printing=["w-0"])
    group.wait(1480)
    assert not group.stalls
    group.wait(50)
    assert len(group.stalls) == 1

    group.reports = {name: Report(name, 1, State.RUNNING) for name in group.reports}
    group.wait(10, printing=group.reports)
    group.wait(630)
    assert len(group.stalls) == 2


@pytest.mark.parametrize("limit", [2, 1200])
def test_a_limit_counts_from_the_last_progress_of_any_rank(limit):
    group = Group(limit)
    group.wait(3 * limit, printing=["w-1"])
    group.wait(0.9 * limit)
    assert not group.stalls
    group.wait(0.4 * limit)
    assert [stall.is_failure for stall in group.stalls] == [True]


def test_the_count_begins_again_when_a_host_is_back_and_when_a_rank_ends():
    group = Group(1200)
    group.wait(1000)
    group.wait(5000, away=["w-1"])
    group.wait(1150)
    del group.reports["w-1"]
    group.wait(1150)
    assert not group.stalls
    group.wait(100)
    assert [stall.process for stall in group.stalls] == ["w-0"]


def test_ranks_share_a_rule_and_services_and_older_runs_have_none():
    roles = [
        Role("chief", "", collective=True, stall=None),
        Role("worker", "", collective=True, stall=60),
        Role("ps", "", service=True, stall=60),
        Role("evaluator", "", stall=None),
        Role("stored", ""),
    ]
    rules = [rule_for(Job("j", roles), role) for role in roles]
    assert rules == [StallRule(60), StallRule(60), None, StallRule(None), None]
