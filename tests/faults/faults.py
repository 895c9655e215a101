"""What can go wrong. Each is a context: the fault begins on entry, and is mended on exit."""

import contextlib
import itertools
import json
import os
from contextlib import contextmanager

RECORDS = (
    "run.json",
    "progress.json",
    "trials.jsonl",
    "supervisor.json",
    "slots.json",
    "*-0.jsonl",
)


def _kill_named(host, name):
    for process in host.processes():
        if process.name == name:
            process.kill()


@contextmanager
def desk_command_killed(case):
    case.command.kill()
    yield


@contextmanager
def head_supervisor_killed(case):
    _kill_named(case.desk.hosts["gpu1"], "orch:supervisor")
    yield


@contextmanager
def supervisor_killed(case):
    _kill_named(case.desk.hosts["gpu2"], "orch:supervisor")
    yield


@contextmanager
def transfer_killed(case):
    for host in case.desk.hosts.values():
        _kill_named(host, "orch:carry")
    yield


@contextmanager
def tmux_killed(case):
    _kill_named(case.victim, "tmux: server")
    yield


@contextmanager
def host_cut_off(case):
    case.victim.cut()
    yield
    case.victim.mend()


@contextmanager
def desk_cut_off(case):
    case.desk.cut()
    yield
    case.desk.mend()


@contextmanager
def host_rebooted(case):
    """Afterwards, bystanders are given the very pids that the run's records name."""
    records = case.victim.home.glob(".orchestrator/runs/*/hosts/*/**/*.json*")
    pids = set()
    for line in (line for path in records for line in _lines(path)):
        with contextlib.suppress(ValueError, AttributeError):
            pids.add(json.loads(line).get("pid"))
    case.victim.reboot()
    case.add_bystanders(case.victim, sorted(filter(None, pids))[-6:], only=True)
    yield


@contextmanager
def disk_filled(case):
    case.victim.fill_disk()
    yield
    case.victim.free_disk()


@contextmanager
def record_truncated(case):
    runs = case.victim.home / ".orchestrator/runs"
    records = sorted(path for name in RECORDS for path in runs.glob(f"*/hosts/**/{name}"))
    if records:
        path = case.rng.choice(records)
        with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
            kept = file.read(case.rng.randrange(max(1, path.stat().st_size // 2)))
            file.truncate(len(kept))
            if os.fstat(file.fileno()).st_nlink:  # or it had just been replaced
                case.truncated = path, kept
    yield


@contextmanager
def tmp_emptied(case):
    case.victim.root("find /tmp -mindepth 1 -delete", check=None)
    yield


@contextmanager
def clock_skewed(case):
    (case.victim.folder / "var-tmp/skew").write_text(
        case.rng.choice(["+3h", "-3h", "+400d", "-9y"])
    )
    yield


@contextmanager
def second_deploy(case):
    case.rival = case.desk.spawn("deploy", *case.rng.choice([[], ["--replace"]]))
    yield


@contextmanager
def racing_kill(case):
    case.rival = case.desk.spawn("kill")
    yield


@contextmanager
def notify_fails(case):
    """The job's `notify` hangs or fails, and a lost worker gives it something to tell."""
    for process in case.victim.processes():
        if process.name == "orch:w-0":
            process.kill()
    yield


def name_of(faults):
    return "+".join(fault.__name__ for fault in faults)


def _lines(path):
    with contextlib.suppress(FileNotFoundError):
        return path.read_text().splitlines()
    return []


FAULTS = (
    *(desk_command_killed, head_supervisor_killed, supervisor_killed, tmux_killed, host_cut_off),
    *(desk_cut_off, host_rebooted, disk_filled, record_truncated, tmp_emptied, clock_skewed),
    *(second_deploy, racing_kill, transfer_killed),
    notify_fails,
)
# A reboot would mend the cut, and a case follows only one rival command.
NOT_TOGETHER = [(host_cut_off, host_rebooted), (second_deploy, racing_kill)]
PAIRS = [pair for pair in itertools.combinations(FAULTS, 2) if pair not in NOT_TOGETHER]
