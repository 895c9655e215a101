import json
import re

from tests.frameworks.clock import skew_clock
from tests.frameworks.jobs import BOTH, HEAVY, PATIENCE, follow, hosts_and_states
from tests.support.jobs import log_of
from tests.support.wait import until

pytestmark = HEAVY

EXAMPLE = ("--job", "examples/torch/job.yaml")
TORCH = ("--framework", "torch")
DUMP = "import json, os; print('ENV' + json.dumps(dict(os.environ)) + '\\n', end='')"
# Rank 3 closes its connections and then lingers, as one that uploads its logs would. So the ranks
# that follow it exit before it does.
FAULTY = """\
import atexit, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 3:
    atexit.register(time.sleep, 600)
    atexit.register(dist.destroy_process_group)
    raise ValueError("the loss is not a number")
dist.all_reduce(torch.ones(1))
"""


def norms(text):
    return re.findall(r"final weight norm (\S+)", text)


def environments(text):
    found = [json.loads(dump) for dump in re.findall(r"ENV(\{.*\})", text)]
    return sorted(found, key=lambda env: env.get("RANK", ""))


def test_hosts_with_unequal_cards_train_one_model(cluster):
    cluster.hosts["gpu1"].gpus.install(2)
    cluster.hosts["gpu2"].gpus.install(1)
    assert cluster.hosts["gpu2"].run("getent hosts gpu2").stdout.startswith("127.0.1.1")
    output = follow(cluster, *EXAMPLE, "--args", "--steps 20")
    assert sorted(re.findall(r"rank (\d) of 3", output)) == ["0", "1", "2"]
    assert len(norms(output)) == 3 and len(set(norms(output))) == 1
    assert [host for host, _ in hosts_and_states(cluster).values()] == ["gpu1", "gpu1", "gpu2"]


def test_training_goes_on_from_its_checkpoint_when_a_rank_is_killed(cluster):
    undisturbed = norms(follow(cluster, *EXAMPLE))
    status = cluster.json("deploy", *BOTH, *EXAMPLE, "--args", "--pause 0.05")
    pid = status["processes"][1]["pid"]
    (rank,) = (process for process in cluster.hosts["gpu2"].processes() if process.pid == pid)
    until(lambda: "step 40" in log_of(cluster, status, "w-1"), PATIENCE)
    rank.kill()

    cluster.orch("wait", timeout=PATIENCE)
    logs = "".join(cluster.orch("logs", name).stdout for name in ("w-0", "w-1"))
    first, second = re.findall(r"resumed after step (\d+)", logs)
    assert first == second and 20 <= int(first) < 200
    assert norms(logs) == undisturbed and len(undisturbed) == 2
    assert [each["restarts"] for each in cluster.status()["processes"]] == [1, 1]


def test_ranks_get_the_variables_that_torchrun_gives(cluster):
    cluster.write("dump.py", DUMP)
    ours = environments(follow(cluster, *TORCH, "--workers", "3", "--", "python", "dump.py"))
    gpu1, gpu2 = cluster.hosts.values()
    launchers = []
    for node, (host, ranks) in enumerate([(gpu1, 2), (gpu2, 1)]):
        host.write("dump.py", DUMP)
        torchrun = (
            f"python -m torch.distributed.run --nnodes 2 --node-rank {node} "
            f"--nproc-per-node {ranks} --master-addr {gpu1.address} "
            f"--master-port {ours[0]['MASTER_PORT']} --rdzv-id {ours[0]['ORCH_RUN']} dump.py"
        )
        launchers.append(cluster.spawn(host.name, f"bash -lc '{torchrun}'", program=["ssh"]))
    theirs = environments("".join(each.communicate(timeout=PATIENCE)[0] for each in launchers))
    (plain,) = environments(gpu1.run("bash -lc 'python dump.py'").stdout)

    assert len(theirs) == 3
    # These three are about torchrun's own agent, which is not there.
    agent = {
        f"TORCHELASTIC_{name}" for name in ("USE_AGENT_STORE", "ERROR_FILE", "SIGNALS_TO_HANDLE")
    }
    for our, their in zip(ours, theirs, strict=True):
        added = (their.keys() - plain.keys() - agent) | {"OMP_NUM_THREADS"}
        assert len(added) > 12
        assert {name: our.get(name) for name in added} == {name: their.get(name) for name in added}


def test_the_rank_that_failed_first_is_named_though_its_clock_is_an_hour_ahead(cluster):
    skew_clock(cluster.hosts["gpu2"], 3600)
    cluster.write("faulty.py", FAULTY)
    followed = follow(cluster, *TORCH, "--workers", "4", "--", "python", "faulty.py", check=1)
    for output in (followed, cluster.orch("wait", check=1).stdout, cluster.orch("status").stdout):
        verdict = output.partition("w-3 failed first on gpu2")[2]
        assert "ValueError: the loss is not a number" in verdict, output
