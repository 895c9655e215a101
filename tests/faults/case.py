"""One fault, or two, at a random moment, and every promise checked afterwards."""

import json
import random
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from tests.faults import faults
from tests.support.faketime import libfaketime
from tests.support.lab_host import USERS
from tests.support.wait import until

MOMENTS = ("deploy", "run", "restart", "sweep", "kill", "transfer")
ENDED = ("succeeded", "failed", "stopped", "killed", "lost")
PATIENCE = 120
TRIALS = 10
OUTPUTS = 500
FAILING_NOTIFY = ("sleep 600", "exit 1", "yes", "kill -9 0", "no-such-program")
BYSTANDER = """
for signal in HUP INT QUIT TERM USR1 USR2 CONT; do
    trap "echo $signal >>/var/tmp/signalled" $signal
done
read -r <>/var/tmp/never
"""
SKEWED_PYTHON = """#!/bin/sh
export LD_PRELOAD={library} FAKETIME_TIMESTAMP_FILE=/var/tmp/skew FAKETIME_NO_CACHE=1
export FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1
# libfaketime breaks the call with which Python 3.11 sleeps.
mend="import select, time; time.sleep = lambda s: select.select([], [], [], s)"
exec /usr/bin/python3 "$1" "$2" "$mend; $3"
"""


class Case:
    def __init__(self, desk, moment, brought, seed):
        self.desk = desk
        self.moment = moment
        self.faults = brought
        self.rng = random.Random(f"{moment} {faults.name_of(brought)} {seed}")
        self.victim = desk.hosts[self.rng.choice(sorted(desk.hosts))]
        self.is_sweep = moment == "sweep" or (
            moment not in ("restart", "transfer") and self.rng.random() < 0.25
        )
        self.command = self.rival = self.truncated = None
        self.is_group = False
        self.bystanders = {}
        self.seen_finished = {}  # a process, and the attempt in which `status` saw it succeed

    def play(self):
        self._furnish()
        try:
            self._begin()
            with ExitStack() as mending:
                for fault in self.faults:
                    mending.enter_context(fault(self))
                self._live_with_it()
            for command in filter(None, [self.rival, self.moment != "run" and self.command]):
                self._finishes(command)
            self._recover()
            self._finishes(self.command)
            self.desk.orch("kill", "--all", "--grace", "2", timeout=PATIENCE)
            # A notification has its three tries, even after its run has ended.
            until(lambda: not self._ours(), PATIENCE if faults.notify_fails in self.faults else 5)
            self._check_history()
            self._check_files()
            self._check_bystanders()
        finally:
            self._end_bystanders()

    def add_bystanders(self, host, pids, only=False):
        user = f"--reuid={USERS['dev']} --regid={USERS['dev']} --clear-groups"
        start = f"setpriv {user} bash /var/tmp/bystander.sh &>/dev/null </dev/null & echo $!"
        lines = [f"echo {pid - 1} >/proc/sys/kernel/ns_last_pid; {start}" for pid in pids]
        started = {int(pid) for pid in host.root("\n".join(lines or [start])).stdout.split()}
        self.bystanders[host.name] = started | (
            set() if only else self.bystanders.get(host.name, set())
        )

    def _end_bystanders(self):
        for process in self.desk.processes():
            if process not in self._ours():
                process.kill()

    def _furnish(self):
        desk = self.desk
        desk.write("workload.sh", Path(__file__).with_name("workload.sh").read_text())
        trial, beats = ("{trial}", 6) if self.is_sweep else ("run", 10**6)
        roles = {
            "ps": {"command": f"bash workload.sh {trial} 1000000"},
            "worker": {
                "command": f"bash workload.sh {trial} {beats}",
                "count": 1 if self.is_sweep else 3,
                "after": "ps",
            },
        }
        job = {"name": "faulty", "tensorboard": False, "grace": 2, "roles": roles}
        if self.is_sweep:
            job |= {"matrix": {"n": f"1..{TRIALS}"}, "parallel": 3, "env": {"N": "{n}"}}
        elif self.rng.random() < 0.5 or self.moment == "transfer":
            self.is_group = True
            job["framework"] = "torch"  # so that the workers stop and start as one group
            roles["worker"]["nodes"] = 2
        if faults.notify_fails in self.faults:
            job["notify"] = self.rng.choice(FAILING_NOTIFY)
            roles["worker"]["restarts"] = 1
        python = {}
        if faults.clock_skewed in self.faults:
            library = libfaketime()
            (self.victim.bin / "skewed").write_text(SKEWED_PYTHON.format(library=library))
            (self.victim.bin / "skewed").chmod(0o755)
            (self.victim.folder / "var-tmp/skew").write_text("+0")
            python = {self.victim.name: {"python": "skewed"}}
        desk.inventory(job, python)
        for host in desk.hosts.values():
            (host.folder / "var-tmp/bystander.sh").write_text(BYSTANDER)
            host.root("mkfifo -m 666 /var/tmp/never")
            self.add_bystanders(host, [])

    def _begin(self):
        """Start the command, and return at a random moment of its work on the hosts."""
        desk = self.desk
        if self.moment != "deploy":
            desk.orch("deploy", timeout=PATIENCE)
        words = {"run": ["logs", "-f"], "sweep": ["status"], "restart": ["restart", "w-1"]}
        if self.moment == "transfer":
            return self._begin_transfer()
        before = {process.outer_pid for process in self._ours()}
        self.command = desk.spawn(*words.get(self.moment, [self.moment]))

        def has_reached_a_host():
            agents = [p for h in desk.hosts.values() for p in h.processes() if p.name == "python3"]
            return self.command.poll() is not None or {p.outer_pid for p in agents} - before

        until(has_reached_a_host, PATIENCE)
        span = {"deploy": 1.2, "sweep": 2, "run": 1}.get(self.moment, 0.25)
        time.sleep(self.rng.uniform(0, span))

    def _begin_transfer(self):
        """Restart the group, and return while its many small outputs are on their way."""
        for host in self.desk.hosts.values():
            make = f"head -c {OUTPUTS}k /dev/urandom | split -b 1k -a 3 - {host.name}-"
            host.run(f"cd .orchestrator/runs/*/logdir && {make}")
        self.command = self.desk.spawn("restart", "w-1")

        def has_begun():
            hosts = self.desk.hosts.values()
            return any(next(h.home.glob(".orchestrator/runs/*/carry"), None) for h in hosts)

        until(has_begun, PATIENCE)
        time.sleep(self.rng.uniform(0, 0.3))

    def _live_with_it(self):
        is_desk_cut = faults.desk_cut_off in self.faults
        is_cut = is_desk_cut or faults.host_cut_off in self.faults
        if is_cut and self.rng.random() < 0.3:  # long enough for every deadline to pass
            done = self.desk.orch("status", "--json", check=None, timeout=PATIENCE)
            for process in json.loads(done.stdout)["processes"] if done.returncode == 0 else []:
                is_away = is_desk_cut or process["host"] == self.victim.name
                assert not (is_away and process["state"] == "running"), process
        time.sleep(self.rng.uniform(0, 1.5))

    def _finishes(self, command):
        _, errors = command.communicate(timeout=PATIENCE)
        assert "Traceback" not in errors and "Add -v" not in errors, errors

    def _status(self):
        """None if there is no run. What it says is held against the hosts' own process tables."""
        before = self._pids()
        done = self.desk.orch("status", "--json", check=None, timeout=PATIENCE)
        if done.returncode == 2:
            return None
        assert done.returncode == 0, done.stderr
        status, after = json.loads(done.stdout), self._pids()
        for process in status["processes"]:
            place = process["host"], process["pid"]
            if process["state"] in ENDED:
                assert place not in after, f"{process} is alive"
            elif process["state"] == "running" and not self.is_sweep:
                assert place in before | after, f"{process} is not alive"
            if process["state"] == "succeeded" and self.is_sweep:
                self.seen_finished.setdefault((status["run"], process["name"]), process["restarts"])
        return status

    def _recover(self):
        """The run is whole or absent. A whole one, resumed where it asks for that, succeeds."""
        for _ in range(4):
            status = self._status()
            if status is None:
                assert self.moment == "deploy", "the run has vanished"
                until(lambda: not self._ours(), PATIENCE)
                assert not self._ledger(), "an absent run started something"
                return
            if status["state"] == "succeeded":
                assert {p["state"] for p in status["processes"] if p["role"] == "worker"} == {
                    "succeeded"
                }
                return
            was_killed = self.moment == "kill" or self.rival is not None
            may_fail = faults.disk_filled in self.faults and self.moment in (
                "deploy",
                "restart",
                "transfer",
            )
            assert status["state"] != "killed" or was_killed, status
            assert status["state"] != "failed" or may_fail, status
            if status["state"] in ENDED or any("resume" in note for note in status["notes"]):
                self.desk.orch("resume", check=None, timeout=PATIENCE)
            for host in self.desk.hosts.values():
                (host.folder / "var-tmp/finish").touch()
            self.desk.orch("wait", check=None, timeout=PATIENCE)
        raise AssertionError(f"the run does not finish: {status}")

    def _ours(self):
        return [p for p in self.desk.processes() if "bystander.sh" not in p.cmdline]

    def _pids(self):
        hosts = self.desk.hosts.values()
        return {(h.name, p.pid) for h in hosts for p in h.processes() if "workload" in p.cmdline}

    def _ledger(self):
        """The times of each attempt's beats, by run, process and then (attempt, host)."""
        beats = defaultdict(lambda: defaultdict(list))
        for host in self.desk.hosts.values():
            for path in (host.folder / "var-tmp").glob("ledger-*"):
                for name, attempt, number, at in map(str.split, path.read_text().splitlines()):
                    process = path.name.removeprefix("ledger-"), name.removeprefix("run/")
                    times = beats[process][int(attempt), host.name]
                    assert int(number) == len(times), f"{process} ran attempt {attempt} twice"
                    times.append(float(at))
        return beats

    def _check_history(self):
        for (run, name), attempts in self._ledger().items():
            spans = [(times[0], times[-1]) for _, times in sorted(attempts.items())]
            assert all(a[1] <= b[0] for a, b in pairwise(spans)), (name, spans)
            last = max(attempt for attempt, _ in attempts)
            assert self.seen_finished.get((run, name), last) == last, f"{name} was repeated"
            for (attempt, host), times in attempts.items():
                folder = self.desk.hosts[host].home / f".orchestrator/runs/{run}/hosts/{host}"
                lines = (folder / f"processes/{name}/output.log").read_text().splitlines()
                logged = [line for line in lines if line.startswith(f"{attempt} ")]
                assert logged == [f"{attempt} {n}" for n in range(len(logged))]
                # A power cut may take the line that is on its way, and a full disk any.
                spare = 3 if faults.host_rebooted in self.faults else 0
                if faults.disk_filled in self.faults:
                    spare = len(times)
                assert len(logged) >= len(times) - spare, f"the log of {name} lacks lines"
                record = (folder / f"processes/{name}/attempt-{attempt}.jsonl").read_text()
                if self.is_sweep and '"succeeded"' in record:
                    assert attempt == last, f"{name} was repeated"
        if self.truncated and self.truncated[0].parent.exists():
            path, kept = self.truncated
            copies = [each.read_bytes() for each in path.parent.glob(f"{path.name}*")]
            assert any(copy.startswith(kept) for copy in copies), f"{path} was replaced"

    def _lines(self, kind):
        """Yield the run and the words of each line that the workload wrote to such a file."""
        for host in self.desk.hosts.values():
            for path in (host.folder / "var-tmp").glob(f"{kind}-*"):
                for line in path.read_text().splitlines():
                    yield path.name.removeprefix(f"{kind}-"), *line.split()

    def _check_files(self):
        """An attempt found, whole, what it saved before, and a rank what all ranks did."""
        found = defaultdict(set)
        for run, name, attempt, file, size in self._lines("found"):
            assert size == "100000", f"{name} saw a part of {file}"
            found[run, name, attempt].add(file)
        saved = list(self._lines("saved"))
        for run, name, attempt in saved:
            expected = {
                f"{other.partition('/')[2]}.{number}.ckpt"
                for other_run, other, number in saved
                if other_run == run and int(number) < int(attempt)
                if other == name or self.is_group
            }
            assert expected <= found[run, name, attempt], f"{name} started without its files"
        if self.moment == "transfer" and any(attempt != "0" for _, _, attempt in saved):
            run = next(run for run, _, attempt in saved if attempt != "0")
            first, second = (
                {path.name: path.read_bytes() for path in host.home.glob(f"**/{run}/logdir/gpu*")}
                for host in self.desk.hosts.values()
            )
            assert len(first) == 2 * OUTPUTS and first == second

    def _check_bystanders(self):
        for host in self.desk.hosts.values():
            assert not (host.folder / "var-tmp/signalled").exists()
            assert self.bystanders[host.name] <= {process.pid for process in host.processes()}
