"""Pass the CPU, memory and GPU use of processes from their nodes to the login node.

A desk cannot reach the nodes, and asking Slurm would load its controller. So each task measures
its own process and keeps the latest sample in a file, which `status --watch` reads.
"""

import os
import signal
from contextlib import suppress
from dataclasses import replace
from typing import Callable, Dict, Iterable, Mapping, Optional

from orchestrator.agent.state import resource_usage, strays
from orchestrator.agent.system import forks, nvidia, processes, store
from orchestrator.agent.system.loop import Loop
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.report import Report, ResourceUsage
from orchestrator.core.wire import codec

_FIRST_SAMPLE_AFTER = 2.0
_INTERVAL = 8.0  # `status --watch` reads every ten seconds, and should find a new sample each time.
_NVIDIA_TIMEOUT = 20  # With a driver that hangs, the rest of a sample must still come in time.
_TOO_OLD = 60.0  # A sample is not shown after this many seconds, as when its node has died.


class UsageSampler:
    """It samples one attempt until it is closed.

    Each sample is taken in a fork, so that a slow nvidia-smi or disk never delays a stop.
    """

    def __init__(
        self, loop: Loop, folders: Folders, placement: Placement, get_report: Callable[[], Report]
    ) -> None:
        self._loop = loop
        self._folders = folders
        self._placement = placement
        self._get_report = get_report
        self._child: Optional[int] = None
        self._timer = loop.call_later(_FIRST_SAMPLE_AFTER, self._start_sample)

    def close(self) -> None:
        self._loop.cancel(self._timer)
        if self._child:
            programs = processes.descendants([self._child])
            os.kill(self._child, signal.SIGKILL)  # We have not reaped it, so its pid is still ours.
            processes.send(programs, signal.SIGKILL)
            os.waitpid(self._child, 0)
        with suppress(OSError):
            os.remove(_path(self._folders, self._get_report()))

    def _start_sample(self) -> None:
        self._timer = self._loop.call_later(_INTERVAL, self._start_sample)
        if self._child and os.waitpid(self._child, os.WNOHANG)[0] == 0:
            return  # The last sample is still being taken.
        self._child = None
        with suppress(OSError):  # The job may be at its limit of processes or memory.
            self._child = forks.fork(self._write_sample, [], self._folders.crash_log, detach=False)

    def _write_sample(self) -> None:
        report = self._get_report()
        name = report.process
        # Slurm names a card by its UUID or by its index, and `measure` needs the UUID.
        named = self._placement.uuids
        cards = nvidia.measure(_NVIDIA_TIMEOUT).cards if named else []
        uuids = [card.uuid for card in cards if card.is_among(named)]
        placements = {name: replace(self._placement, uuids=uuids)}
        usage = resource_usage.measure(self._folders, [report], placements, True, cards)
        # The job holds all of its cards on this node, not only those of this process.
        of_job = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        held = [card.uuid for card in cards if card.is_among(of_job)]
        usage = strays.add_stray_gpus(usage, [report], cards, held)
        if name in usage:
            with suppress(OSError):  # On a full disk, `status` does without the sample.
                store.write(_path(self._folders, report), codec.dumps(usage[name]))


def add_samples(
    folders: Folders, reports: Iterable[Report], usage: Mapping[str, ResourceUsage], detail: bool
) -> Dict[str, ResourceUsage]:
    """Return the `usage` of the running processes, with their latest samples added.

    Without `detail`, only the cards that a process should not be on are added.
    """
    combined = dict(usage)
    for report in reports:
        now = usage.get(report.process)
        sample = _read_sample(folders, report) if now else None
        if not (now and sample) or (now.uptime or 0) - (sample.uptime or 0) >= _TOO_OLD:
            continue
        if not detail:
            combined[report.process] = replace(now, stray_gpus=sample.stray_gpus)
        else:
            # The uptime stays the sample's, since a rate of CPU use is worked out from the two.
            combined[report.process] = replace(sample, quiet=now.quiet, last_line=now.last_line)
    return combined


def _read_sample(folders: Folders, report: Report) -> Optional[ResourceUsage]:
    with suppress(OSError):  # NFS may find that the file was replaced as it was being read.
        return store.load(ResourceUsage, _path(folders, report))
    return None


def _path(folders: Folders, report: Report) -> str:
    return os.path.join(folders.process(report.process), f"usage-{report.attempt}.json")
