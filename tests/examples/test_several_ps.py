"""Several parameter servers, a logdir named by values, and profiles."""

import pstats
import re

from tests.support.jobs import await_log, log_of
from tests.support.wait import until

JOB = ("--job", "examples/recipes/several-ps.yaml")


def test_two_ps_share_the_weights_and_every_process_leaves_a_profile_when_killed(desk):
    desk.copy("examples/recipes")
    desk.inventory()
    values = ("--set", "optimiser=rmsprop", "--set", "network=large")
    status = desk.json("deploy", *JOB, "--ps", 2, "--workers", 8, *values, "--profile")
    names = [process["name"] for process in status["processes"]]
    assert names == ["ps-0", "ps-1", *(f"w-{index}" for index in range(8))]
    for name in names[2:]:
        await_log(desk, status, name, "episode 0")

    def shard(ps):
        return set(re.findall(r"holding (\S+)", log_of(desk, status, ps)))

    until(lambda: len(shard("ps-0")) == len(shard("ps-1")) == 16)
    assert not shard("ps-0") & shard("ps-1")

    desk.orch("kill")
    for process in desk.status(check=None)["processes"]:
        assert process["signal"] != "SIGKILL"
        profiles = f".orchestrator/projects/*/log/rmsprop_large/profiles/{process['name']}.*"
        (profile,) = desk.hosts[process["host"]].home.glob(profiles)
        functions = pstats.Stats(str(profile)).get_stats_profile().func_profiles
        # Neither of these had returned.
        assert functions["serve" if process["role"] == "ps" else "main"].ncalls == "1"


def test_quiet_prints_only_the_result_and_verbose_adds_each_hosts_folder(local_desk):
    local_desk.copy("examples/recipes")
    local_desk.inventory()
    deploy = ("deploy", *JOB, "--args", "--episodes 1", "--follow")
    quiet, verbose = local_desk.orch(*deploy, "-q"), local_desk.orch(*deploy, "-v")
    assert quiet.stderr == "" and "succeeded" in quiet.stdout
    assert re.search(r"gpu1: 127.0.0.1, tmux, /.*/hosts/gpu1\n", verbose.stderr)
    assert "Traceback" in local_desk.orch("deploy", "--hosts", "gpu9", "-v", check=2).stderr
