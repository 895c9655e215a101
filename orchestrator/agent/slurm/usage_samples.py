"""Pass the CPU, memory and GPU use of processes from their nodes to the login node.

A desk cannot reach the nodes, and asking Slurm would load its controller. So each task measures
its own process and keeps the latest sample in a file, which `status --watch` reads.
"""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Dict, Iterable, Mapping, Optional

from orchestrator.agent.system import store
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.report import Report, ResourceUsage

_TOO_OLD = 60.0  # A sample is not shown after this many seconds, as when its node has died.


def add_samples(
    folders: Folders, reports: Iterable[Report], usage: Mapping[str, ResourceUsage]
) -> Dict[str, ResourceUsage]:
    """Return the `usage` of the running processes, with their latest samples added."""
    combined = dict(usage)
    for report in reports:
        now = usage.get(report.process)
        sample = _read_sample(folders, report) if now else None
        if now and sample and (now.uptime or 0) - (sample.uptime or 0) < _TOO_OLD:
            # The uptime stays the sample's, since a rate of CPU use is worked out from the two.
            combined[report.process] = replace(sample, quiet=now.quiet, last_line=now.last_line)
    return combined


def _read_sample(folders: Folders, report: Report) -> Optional[ResourceUsage]:
    with suppress(OSError):  # NFS may find that the file was replaced as it was being read.
        return store.load(ResourceUsage, _path(folders, report))
    return None


def _path(folders: Folders, report: Report) -> str:
    return os.path.join(folders.process(report.process), f"usage-{report.attempt}.json")
