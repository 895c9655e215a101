import pytest

from orchestrator.agent.rpc.clean import mentions
from orchestrator.core.model.job import Host, Job, Role, Sync
from orchestrator.core.model.plan import Plan, PlannedHost

OLD = "old-20260101-000000-abcd"


@pytest.fixture
def names_old(tmp_path, monkeypatch):
    """Tells whether a job names the old run, which several links in the home lead to."""
    monkeypatch.setenv("HOME", str(tmp_path))
    logdir = tmp_path / f"root/runs/{OLD}/logdir"
    code = tmp_path / "root/runs/new/code"
    for folder in (logdir, code, tmp_path / "models", tmp_path / "other"):
        folder.mkdir(parents=True)
    for link in ("best", "my best", "models/seed-2", "root/runs/new/code/start"):
        (tmp_path / link).symlink_to(logdir)
    (logdir / "w.pt").touch()
    (logdir / "out").symlink_to(tmp_path / "other")

    def ask(command="true", role=None, host=None, **keys):
        site = PlannedHost(
            Host("gpu1", **host or {}), "127.0.0.1", str(tmp_path), f"{tmp_path}/root"
        )
        job = Job("new", [Role("worker", command, **role or {})], **keys)
        return any(OLD in text for text in mentions.of_plan(Plan("new", job, [site], []), "gpu1"))

    return ask


@pytest.mark.parametrize(
    "job",
    [
        {"command": f"cat ../../{OLD}/logdir/w.pt"},
        {"command": "cat ~/root/runs/old-*/logdir"},
        {"command": ["python", "train.py", "--from=~/my best/w.pt"]},
        {"command": 'cat "$HOME/my best/w.pt"'},
        {"command": "cat ${HOME}/best/out/w.pt"},
        {"command": "cat start/w.pt"},
        {"command": "cd ~/models && cat seed-2/w.pt"},
        {"command": "cat seed-2/w.pt", "workdir": "models"},
        {"command": "cat ~/models/seed-{index}/w.pt", "role": {"count": 3}},
        {"command": "cat ~/models/seed-{n}", "matrix": {"n": ["1", "2"]}},
        {"command": "cat ~/models/seed-{n}", "role": {"values": [{"n": "1"}, {"n": "2"}]}},
        {"command": "cat $D/seed-2", "role": {"env": {"D": "{d}"}, "vars": {"d": "~/models"}}},
        {"command": "cat $D/seed-2", "host": {"setup": "export D=$HOME/models"}},
        {"args": ["+init=[~/best/w.pt,x]"]},
        {"role": {"env": {"PYTHONPATH": "/usr:~/best"}}},
        {"role": {"setup": "source ~/best/env"}},
        {"install": "cp ~/best/w.pt ."},
        {"workdir": "best"},
        {"sync": Sync(links={"weights": "~/best"})},
    ],
    ids=str,
)
def test_finds_a_run_however_a_job_names_it(names_old, job):
    assert names_old(**job)


@pytest.mark.parametrize(
    "job",
    [
        {"command": "cd ~ && cat other/w.pt 'it\\'s' \0"},
        {"command": "cat ~/models/seed-{n}", "matrix": {"n": ["1", "3"]}},
        {"command": "cat best/w.pt"},
        {"command": "train {port} {logdir}/w.pt ~/root/runs/{run}", "workdir": "~"},
    ],
    ids=str,
)
def test_finds_none_where_no_path_leads_to_it(names_old, job):
    assert not names_old(**job)
