"""Write the line that parts one attempt's output from the next in a process's log."""

import time
from contextlib import suppress

from orchestrator.agent.state import attempts
from orchestrator.agent.state.log_file import LogFile
from orchestrator.core import diagnosis
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.report import Report, State


def attempt_line(folders: Folders, report: Report) -> bytes:
    """Return the line that comes before this attempt, or nothing if none ran here before it."""
    if report.attempt:
        with suppress(OSError):  # The attempt matters more than its line.
            last = attempts.read(folders, report.process, report.attempt - 1)
            if last and last.pid:
                ends_a_line = LogFile(folders.log(report.process)).tail(1) in (b"", b"\n")
                when = time.strftime("%Y-%m-%d %H:%M:%S")
                line = f"[orch: restart {report.attempt} at {when}; {_describe(last)}]\n"
                return (line if ends_a_line else f"\n{line}").encode()
    return b""


def _describe(last: Report) -> str:
    if last.state is State.FAILED:
        return f"the last attempt failed: {diagnosis.ending(last)}"
    if last.state is State.SUCCEEDED:
        return "the last attempt succeeded"
    return f"the last attempt was {last.state.value if last.state.has_ended else 'lost'}"
