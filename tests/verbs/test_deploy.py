"""Deploy's flags, its exit codes, and all or nothing."""

import json
import os
import signal

from tests.support.jobs import await_end, await_log, job, log_of, runs_on, states, tree


def test_dry_runs_change_nothing_on_any_host(desk):
    def homes():
        return [sorted(host.home.rglob("*")) for host in desk.hosts.values()]

    desk.inventory(job("touch ~/ran; sleep 600 # {process}", install="touch ~/installed"))
    fresh = homes()
    plan = desk.json("deploy", "--dry-run")
    assert (plan["state"], states(plan)) == ("planned", {"w-0": "planned", "w-1": "planned"})
    assert "w-1 on gpu2: touch ~/ran; sleep 600 # w-1" in desk.inv("deploy", "--dry").stdout
    assert homes() == fresh

    live = desk.json("deploy")
    assert "w-1" in desk.inv("kill", "--dry", "w-1").stdout
    desk.inv("--dry", "kill", "deploy", "--replace")
    assert states(desk.status()) == {"w-0": "running", "w-1": "running"}
    assert [runs_on(host) for host in desk.hosts.values()] == [[live["run"]]] * 2


def test_replace_ends_the_old_run_only_for_a_new_one_that_can_start(local_desk):
    desk = local_desk
    desk.inventory(job("echo {run}; sleep 600"))
    old = desk.json("deploy")
    assert "--replace" in desk.orch("deploy", check=1).stderr
    desk.write("broken.yaml", json.dumps(job(workdir="~/missing")))
    desk.orch("deploy", "--replace", "--job", "broken.yaml", check=1)
    kept = desk.status()
    assert (kept["run"], kept["state"]) == (old["run"], "running")

    terminal = desk.on_terminal("deploy")
    terminal.expect("Replace it? [y/N]")
    terminal.type("y\n")
    assert terminal.wait() == 0
    assert desk.status(old["run"])["state"] == "killed"
    new = desk.status("job")
    assert (new["state"], new["run"] != old["run"]) == ("running", True)
    assert log_of(desk, old, "w-1") == f"{old['run']}\n"


def test_deploy_that_fails_on_one_host_leaves_nothing_on_the_others(desk):
    good, bad = desk.hosts.values()
    desk.inventory(job("touch ~/ran"), hosts={"gpu2": {"root": "/dev/null/runs"}})
    assert "gpu2: " in desk.orch("deploy", check=1).stderr
    bad.sshd.stop()
    assert "gpu2: " in desk.orch("deploy", "--hosts", "gpu1,gpu2", check=1).stderr
    await_end(desk)
    assert runs_on(good) == []
    assert not (good.home / "ran").exists()


def test_bad_input_exits_2_before_any_host_is_touched(desk):
    desk.inventory(job())
    mistakes = {
        "gpu3": desk.inv("deploy", "--hosts", "gpu1,gpu3", check=2),
        "--workers": desk.inv("deploy", "--wrokers", "2", check=2),
        "{lr}": desk.orch("deploy", "--", "train", "{lr}", check=2),
        "nowhere.yaml": desk.orch("deploy", "--inventory", "nowhere.yaml", check=2),
    }
    for cause, done in mistakes.items():
        assert (cause in done.stderr, "Traceback" in done.stderr, done.stdout) == (True, False, "")
    assert not any("Accepted" in host.sshd.log.read_text() for host in desk.hosts.values())


def test_follow_streams_and_exits_as_the_run_did_and_ctrl_c_leaves_it_going(local_desk):
    desk = local_desk
    desk.inventory(job("echo from {host}; exit {index}"))
    failed = desk.inv("deploy", "-f", check=1).stdout
    assert all(line in failed for line in ["w-0  | from gpu1", "w-1  | from gpu2", "w-1 failed"])
    assert desk.json("wait", check=1)["first_failure"] == "w-1"

    desk.inventory(job("echo ready; sleep 600", workers=1))
    terminal = desk.on_terminal("deploy", "--follow")
    terminal.expect("| \x1b[0mready")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.wait() == 130
    desk.orch("wait", "--timeout", "0.1", check=1)
    assert desk.status()["state"] == "running"


def test_values_arrive_byte_for_byte(desk):
    values = ["x & y", "64(x2)", "", '{"a": [1, "b c"]}', "$(touch ~/ran) `id` *", "a\nb\r\n"]
    values += ["--help", "--", "x'" * 50_000, os.fsdecode(b"\xff\xfe"), "é\\"]
    named = {f"V{number}": value for number, value in enumerate(values)}
    report = (
        "import os, sys; print(ascii([sys.argv[1:], [os.getenv(f'V{{n}}') for n in range(12)]]))"
    )
    desk.inventory().rename(desk.folder / "elsewhere.yaml")
    desk.write("job.yaml", "tensorboard: false\ncommand: replaced\n")
    flags = [f"--env={name}={value}" for name, value in named.items()]
    flags += ["--inventory", desk.folder / "elsewhere.yaml", "--job", "job.yaml", "--hosts", "gpu2"]
    command = ["python", "-c", report, *values]
    done = desk.inv("deploy", "--json", "-f", *flags, "--", *command, env={"V11": "the desk's"})
    assert log_of(desk, json.loads(done.stdout), "w-0") == f"{[values, [*values, None]]!a}\n"

    line = "printf '%s|' {a} \"{a}\" '{b}' {args} > ~/words"
    desk.inventory(job(line, workers=1))
    desk.inv("deploy", "-f", "--set", f"a={values[4]}", "--set=b=", "--args", "-v --dry '64 (x2)'")
    assert tree(desk.hosts["gpu1"].home)["words"].decode().split("|")[:-1] == [
        *(values[4], values[4], ""),
        *("-v", "--dry", "64 (x2)"),
    ]


def test_workers_wait_for_a_ready_ps_and_the_run_ends_without_the_desk(lab):
    desk = lab(2)
    serve = "import socket, time\ntime.sleep(1)\ns = socket.create_server(('', {port}))\ninput()"
    work = "echo >/dev/tcp/{ps_address}/{ps_port} || exit; echo reached\n"
    work += "until [ -e ~/go ]; do sleep 0.1; done"
    roles = {
        "ps": {"command": ["python", "-c", serve], "ready": "port"},
        "worker": {"count": 2, "after": "ps"},
    }
    desk.inventory(job(work, roles=roles))
    in_tmp = [list((host.folder / "tmp").iterdir()) for host in desk.hosts.values()]
    status = desk.json("deploy")
    await_log(desk, status, "w-1", "reached")
    desk.cut()
    for host in desk.hosts.values():
        host.write("go", "")
    await_end(desk)
    desk.mend()
    assert states(desk.json("wait")) == {"ps-0": "stopped", "w-0": "succeeded", "w-1": "succeeded"}
    assert [list((host.folder / "tmp").iterdir()) for host in desk.hosts.values()] == in_tmp
