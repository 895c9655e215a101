"""No verb changes a host in a dry run, and none can by mistake."""

import signal

import pytest

from orchestrator.agent.rpc import clock, kill
from orchestrator.agent.rpc.clean import run_folders
from orchestrator.cli.verbs import VERBS
from orchestrator.client.fleet import Fleet
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.job import Host
from tests.support.jobs import await_end, await_log, job, states, tree

# Each verb has its arguments and the exit code that it gives beside a live run.
DRY_COMMANDS = {
    "attach": (["w-0"], 0),
    "clean": (["--yes"], 0),
    "deploy": (["--replace"], 0),
    "doctor": ([], 0),
    "exec": (["--", "touch", "ran"], 0),
    "export": ([], 0),
    "forward": ([], 2),
    "free-ports": (["12222"], 0),
    "hosts": ([], 0),
    "init": ([], 0),
    "kill": ([], 0),
    "logs": ([], 0),
    "pull": ([], 0),
    "restart": (["w-0"], 0),
    "results": ([], 0),
    "resume": ([], 0),
    "runs": ([], 0),
    "show": ([], 0),
    "stack": ([], 0),
    "status": ([], 0),
    "wait": (["--timeout", "1"], 1),
}


def test_every_verb_has_a_dry_test():
    assert {*DRY_COMMANDS, "tensorboard"} == set(VERBS)


@pytest.mark.slow
def test_no_verb_changes_a_host(desk):
    desk.inventory(job("echo done", name="ended"))
    desk.orch("deploy", "--follow")
    await_end(desk)
    desk.inventory(job("echo up; sleep 600", setup="date +%N >> ~/setups", link=False))
    live = desk.json("deploy")
    await_log(desk, live, "w-0", "up")
    await_log(desk, live, "w-1", "up")

    def files():
        return {
            (name, path, hash(content))
            for name, host in desk.hosts.items()
            for path, content in tree(host.home).items()
            if not path.endswith("progress.json")  # The head saves this in its own time.
        }

    before = files()
    for verb, (arguments, code) in DRY_COMMANDS.items():
        done = desk.orch(verb, "--dry", *arguments, check=code)
        assert "a dry run refused" not in done.stdout + done.stderr
        assert files() ^ before == set(), verb

    board = desk.spawn("tensorboard", "--dry")
    assert board.stdout.readline().startswith("http://")
    board.send_signal(signal.SIGINT)
    board.wait()
    assert files() ^ before == set()
    assert states(desk.status()) == {"w-0": "running", "w-1": "running"}


def test_a_dry_connection_refuses_whatever_is_not_marked(tmp_path):
    fleet = Fleet(None, may_write=False)
    try:
        connection = fleet.one(Host("here", local=True, root=str(tmp_path / "root")))
        assert connection.call(clock.clock) > 0
        assert connection.call(run_folders.inspect, [], False) == {}
        with pytest.raises(OrchestratorError, match="a dry run refused"):
            connection.call(run_folders.inspect, [], True)
        with pytest.raises(OrchestratorError, match="a dry run refused"):
            connection.call(kill.send_signal, "a-run", None, "SIGUSR1")
    finally:
        fleet.close()
    assert not (tmp_path / "root").exists()
