from types import SimpleNamespace

from orchestrator.agent.rpc.slurm import status
from orchestrator.agent.slurm.shared_files import SharedFiles, Submission
from orchestrator.core.slurm import batches
from orchestrator.core.slurm.group import TaskInfo, unplaced
from orchestrator.core.slurm.queue import parse_squeue
from tests.core.slurm.plans import plan_of


def test_squeue_is_asked_ever_less_often_while_the_rest_of_a_sweep_waits(tmp_path, monkeypatch):
    plan = plan_of(tmp_path, {"command": "echo {n}", "matrix": {"n": [1, 2]}}, None, False)
    files = SharedFiles(plan)
    submission = Submission(batches.divide(plan, [0, 1], 1001), is_complete=True)
    info = TaskInfo(unplaced(plan)[0], "", "", 0, 0, is_over=True)
    published = {"t0/w-0": info}
    monkeypatch.setattr(files, "task_info", published.get)
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(status, "time", SimpleNamespace(monotonic=lambda: clock.now))
    asked = []

    def jobs():
        asked.append(clock.now)
        return parse_squeue(f"7|1|PENDING|{files.job_name(submission.batches[0])}|Resources")

    cache = status.QueueCache(None)
    for clock.now in range(0, 1200, 3):
        cache.list_jobs(files, submission, SimpleNamespace(jobs=jobs))
    assert len(asked) < 35 and 60 <= asked[-1] - asked[-2] < 66

    published["t1/w-0"] = info
    cache.list_jobs(files, submission, SimpleNamespace(jobs=jobs))
    assert asked[-1] == clock.now != asked[-2]
