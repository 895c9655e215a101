"""Turn what one host has reported into the findings of `doctor`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from orchestrator.agent.rpc.doctor import Basics, SetupResult
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Framework, Job, Mode
from orchestrator.core.text import duration, size

_LITTLE_DISK = 10**9
_NO_DISK = 10**7
_SKEW_MATTERS = 5.0


class Level(str, Enum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"  # A deploy would fail.


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    message: str = ""
    remedy: str = ""
    hosts: list[str] = field(default_factory=list)  # With none, it is about the desk or the job.


def check_any_host(basics: Basics, skew: float) -> Iterator[Finding]:
    yield Finding("ssh", Level.OK)
    yield Finding("python", Level.OK, basics.python)
    if "bash" in basics.missing_tools:
        yield Finding("shell", Level.PROBLEM, "bash is not installed", "Install bash.")
    elif basics.login_warning:
        yield Finding("shell", Level.WARNING, basics.login_warning, "See ~/.bashrc there.")
    remedy = "Free some space (`orch clean`), or set the host's `root` to a bigger disk."
    if not basics.root_is_writable:
        remedy = "Set the host's `root` to a folder of your own."
        yield Finding("disk", Level.PROBLEM, "its `root` cannot be written to", remedy)
    elif basics.disk_free < _LITTLE_DISK:
        level = Level.PROBLEM if basics.disk_free < _NO_DISK else Level.WARNING
        yield Finding("disk", level, f"only {size(basics.disk_free)} free", remedy)
    else:
        yield Finding("disk", Level.OK)
    if abs(skew) > _SKEW_MATTERS:
        message = f"{duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'} this machine's"
        remedy = "Curves by wall time will be off. Turn on NTP: timedatectl set-ntp true"
        yield Finding("clock", Level.WARNING, message, remedy)
    else:
        yield Finding("clock", Level.OK)
    for folder in basics.missing_folders:
        remedy = "Create it there, or change `workdir` or `sync.links`."
        yield Finding("folders", Level.PROBLEM, f"{folder} does not exist", remedy)


def check_worker_host(job: Job, basics: Basics, host_info: HostInfo) -> Iterator[Finding]:
    """Check a host that runs processes itself, as a login node does not."""
    lacks = {"tmux": "`orch attach` will not work", "lsof": "held ports cannot be freed"}
    for tool, loss in lacks.items():
        level = Level.PROBLEM if tool == "tmux" and job.mode is Mode.TMUX else Level.WARNING
        if tool in basics.missing_tools:
            yield Finding(tool, level, f"not installed, so {loss}", f"Install {tool} there.")
        else:
            yield Finding(tool, Level.OK)
    if host_info.room.gpu_error:
        remedy = "Mend the driver (a reboot often does), or deploy with --gpus 0."
        yield Finding("gpus", Level.PROBLEM, host_info.room.gpu_error, remedy)
    elif host_info.room.gpu_warning:
        message, _, remedy = host_info.room.gpu_warning.partition(". ")
        yield Finding("gpus", Level.WARNING, message, f"{remedy}.")
    else:
        cards = host_info.room.cards
        wanted = any(role.gpus != 0 for role in job.roles)
        free = f"{sum(not card.busy for card in cards)} of {len(cards)} free" if cards else "none"
        yield Finding("gpus", Level.OK, free if wanted else "the job needs none")
    for warning in host_info.warnings:
        yield Finding(warning.check, Level.WARNING, warning.message, warning.remedy)
    if not any(warning.check == "logind" for warning in host_info.warnings):
        yield Finding("logind", Level.OK)


def check_own_name(job: Job, basics: Basics) -> Finding:
    """Check that peers on other machines could reach the host by its own name."""
    if any(not address.startswith(("127.", "::1")) for address in basics.own_addresses):
        return Finding("name", Level.OK)
    message = f"its own name {'resolves to loopback' if basics.own_addresses else 'is unknown'}"
    if job.framework is not Framework.NONE:
        return Finding("name", Level.OK, f"{message}; peers are given its address")
    remedy = (
        "A library that tells peers its host's name will fail. Give it {address}, set "
        "`framework`, or put the host's real address in its /etc/hosts."
    )
    return Finding("name", Level.WARNING, message, remedy)


def check_setup(
    job: Job, result: SetupResult, programs: list[str], is_certain: bool
) -> Iterator[Finding]:
    """Judge a try of `setup`. Unless `is_certain`, it lacked something that a run would have."""
    level = Level.PROBLEM if is_certain else Level.WARNING
    if result.failure:
        remedy = "Mend `setup`, or what it needs there."
        caveat = "It was tried in the home folder, without the project's files or secrets."
        yield Finding("setup", level, result.failure, remedy if is_certain else caveat)
        return
    yield Finding("setup", Level.OK)
    for program in programs:
        if program not in result.missing:
            yield Finding("program", Level.OK, program)
        elif job.packages and program in ("python", "python3"):
            yield Finding("program", Level.OK, f"{program} will come with `packages`")
        elif job.installs:
            remedy = f"See that `{'packages' if job.packages else 'install'}` provides it."
            yield Finding("program", Level.WARNING, f"{program} is not found yet", remedy)
        else:
            remedy = "Install it there, or activate its environment in `setup`."
            if program == "python":
                remedy = "Write python3, set `packages`, or activate an environment in `setup`."
            yield Finding("program", level, f"{program} is not found", remedy)


def check_tensorboard(on_head: bool, on_desk: bool) -> Finding:
    if on_desk:
        return Finding("tensorboard", Level.OK, "" if on_head else "none; this machine will serve")
    remedy = "Install it on this machine: pip install tensorboard"
    message = "only while a run is live" if on_head else "not installed there, nor here"
    return Finding("tensorboard", Level.WARNING, message, remedy)
