"""A brief status of a large sweep prints as the whole one does."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.backends.base import Brief
from orchestrator.backends.ssh.run import SshRun
from orchestrator.cli.ui import status_view
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.client.run_index import Entry
from orchestrator.core.model.goal import Summary
from orchestrator.core.model.job import Host, Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling.progress import Progress, QueuedTrial
from orchestrator.core.scheduling.trial import Trial
from orchestrator.core.wire import codec

TRIALS = 1200
PLACEMENTS = [Placement(f"w-{index}", "worker", index, "a", 9000 + index) for index in range(2)]


def finished_line(rng, number, attempt=0):
    trial = Trial.from_placements(number, PLACEMENTS, attempt)
    trial.began_at = 1
    trial.ended_at = 1 + rng.randrange(500)
    # Failures are early, so that the table has room for trials in other states.
    endings = [State.SUCCEEDED, State.PRUNED, State.FAILED, State.KILLED]
    (state,) = rng.choices(endings, [60, 5, 5, 1] if number < 600 else [1, 0, 0, 0])
    for name, member in trial.members.items():
        value = rng.choice([rng.random(), rng.random(), float("nan")])
        goal = rng.choice([Summary(value, value / 2, value * 2, 3), None])
        member.ordered = True
        member.report = Report(name, attempt, state, goal=goal, log_cut=rng.random() < 0.003)
    return b"\n" + codec.dumps(trial) + b"\n"


@pytest.mark.parametrize("seed", range(2))
def test_it_prints_as_the_whole_status_does(seed, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(status_view.time, "time", lambda: 100)
    rng = random.Random(seed)
    host = Host("a", local=True, root=str(tmp_path))
    goal = [{"minimize": "loss"}, {"maximize": "loss", "best": True}][seed]
    matrix = {"n": [str(number) for number in range(TRIALS)]}
    job = Job("j", [Role("worker", "true", count=2)], matrix=matrix, **goal)
    plan = Plan("j-1", job, [PlannedHost(host, "127.0.0.1", "/", host.root)], [])
    own = Path(plan.folders("a").own)
    own.mkdir(parents=True)
    (own / "run.json").write_bytes(codec.dumps(plan))
    progress = Progress(turns=[QueuedTrial(3, 1)], cancelled=[1100], barred=["t1190/w-1"])

    with Desk(tmp_path, dry=True) as desk, (own / "trials.jsonl").open("ab", 0) as journal:
        run = SshRun(desk, Entry.of(plan, "project", [host]))
        for begin, end in (0, 700), (700, 900):
            journal.writelines(finished_line(rng, number) for number in range(begin, end))
            journal.writelines(finished_line(rng, number, 1) for number in range(0, begin, 50))
            journal.write(finished_line(rng, 0)[:99])
            (own / "progress.json").write_bytes(codec.dumps(replace(progress, next_trial=end)))
            brief = run.status(brief=Brief(trials=(77, 1199)))
            whole = run.status()
            status_view.show(Console("orch"), brief)
            printed = capsys.readouterr().out
            status_view.show(Console("orch"), whole)

            assert printed == capsys.readouterr().out
            assert "Best: t" in printed
            assert len(brief.trials) < 600
            assert len(whole.trials) == TRIALS
            assert {"t77", "t1199"} <= {trial.name for trial in brief.trials}
