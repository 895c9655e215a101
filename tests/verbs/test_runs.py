import shutil
from dataclasses import replace

from orchestrator.client.desk import Desk
from orchestrator.client.run_index import Entry
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import codec
from orchestrator.lookup.discovery import open_run
from orchestrator.lookup.endings import read_endings
from tests.records.test_format1 import STORED
from tests.support.jobs import job
from tests.support.stored_runs import copy_run


def test_lists_the_newest_and_the_live_and_counts_the_rest(local_desk):
    desk = local_desk
    desk.inventory(job(workers=1))
    live = desk.json("deploy", "--name", "live")["run"]
    ended = desk.json("deploy", "--", "true")["run"]
    desk.orch("wait")
    copies = copy_run(desk, ended, 23)
    shutil.rmtree(next(desk.folder.glob(f"**/.orchestrator/runs/{copies.pop()}")))

    *lines, last = desk.orch("runs").stdout.splitlines()[1:]

    assert [line.split()[0] for line in lines] == [*copies[:1:-1], live]
    assert last == "and 3 older; --all lists them too"
    assert len(desk.orch("runs", "--all").stdout.splitlines()) == 1 + 24
    assert [run["run"] for run in desk.json("runs")["runs"]] == [*copies[::-1], ended, live]


def test_endings_that_are_read_at_a_glance_are_those_of_the_status(tmp_path):
    hosts = [Host(name, local=True, root=str(tmp_path / name)) for name in ("gpu1", "gpu2")]
    for host in hosts:
        shutil.copytree(STORED / host.name, f"{host.root}/runs")
    plans = sorted(STORED.glob("gpu1/*/hosts/gpu1/run.json"))
    plain, sweep = (Entry.of(codec.loads(Plan, p.read_bytes()), "project", hosts) for p in plans)

    with Desk(tmp_path, dry=True) as desk:
        endings = read_endings(desk, [plain, sweep], hosts)
        assert endings == {plain.run: "failed", sweep.run: "killed"}
        assert endings == {e.run: open_run(desk, e).status().state for e in (plain, sweep)}
        # A kill that one host has missed, or a resume that the desk has, needs the whole status.
        (tmp_path / f"gpu2/runs/{sweep.run}/hosts/gpu2/killed").unlink()
        assert read_endings(desk, [replace(plain, resumes=1), sweep], hosts) == {}
