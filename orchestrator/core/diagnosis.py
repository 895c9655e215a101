"""Read a failed process's last output: which lines matter, what happened, what to do next."""

import re
from typing import List, NamedTuple, Optional, Tuple

from orchestrator.core.model.report import Report, State
from orchestrator.core.text import screen_lines

TRACEBACK = "Traceback (most recent call last)"
OUT_OF_MEMORY = "out of memory"
STALLED = "stalled"  # The reason of a process that was ended for a stall begins with this.
TIMED_OUT = "timed out"
_CRASH = "Fatal Python error: "  # faulthandler's stacks follow, the innermost call first.
_FRAME = r"(\[rank\d+\]: )?\s"
_NOISE = r"\s*$|Extension modules: |(\[rank\d+\]: )?frame #\d+: |\s+@ +0x[0-9a-f]+ "
_CANNOT_EXECUTE = 126  # Bash exits with this code.
_LAST_LINES = 10
_STALE_AFTER = 60  # A process that printed more lines than this had outlived its traceback.
_LINE_LENGTH = 400
# Without these folders a path fits the screen, and names the same file on the desk.
_RUN_FOLDER = (
    r"""(?<![^\s"'])/[^\s"']*/runs/[^/\s]+-\d{8}-\d{6}-\w+/"""
    r"((copies/[^/\s]+/)?code/(?=[\w.])|hosts/[^/\s]+/processes/\S+/(?=cmd\.sh: ))"
)

# A rank prints one of these when a collective times out, since another rank never joined it.
_WAITED = (
    r"Watchdog caught collective operation timeout|dump signal due to a collective timeout"
    r"|Timed out waiting \d+ms for (?:recv|send) operation"
)
# A process prints one of these when it dies only because a peer did.
_PEER_LOST = (
    r"(?i)connection (closed|reset) by (remote )?peer|broken pipe|remote process exited"
    r"|ConnectionRefusedError|DistNetworkError|another task died|peer is gone|UnavailableError"
    rf"|{_WAITED}"
)
# A launcher's own traceback says only that a process beneath it has failed.
_LAUNCHER_ERROR = r"\S*\bChildFailedError\b|subprocess\.CalledProcessError"
_LAUNCHER_FRAME = r"torch/distributed/|accelerate/commands/"
# These errors leave their cause to a line further up.
_VAGUE_ERROR = r"DataLoader worker .* exited unexpectedly|nccl(System|UnhandledCuda|Internal)Error"
_LESS_MEMORY = "Use less memory, or run fewer processes on this host (`slots`)."
# The words of a more general cause often stand beside these, so these are looked for first.
_PRECISE_CAUSES = [
    (
        r"(?:/dev/shm|</torch_|shared memory ?\(shm\)).*No space left"
        r"|(?:creating shared memory segment|failed to extend) /dev/shm/"
        r"|DataLoader worker .* Bus error|bus error encountered in worker"
        r"|_multiprocessing\.SemLock\(.*\n(?:.*\^\n)?.*No space left",
        "/dev/shm is too small",
        "See `df -h /dev/shm` on that host. Free or enlarge it (in Docker, `--shm-size`), "
        "or use fewer DataLoader workers.",
    ),
    (
        r"ibv_(?:reg_\w*mr|create_cq|create_qp)\w*.* failed.*Cannot allocate memory",
        "too little locked memory",
        "InfiniBand needs `ulimit -l unlimited`. Put that in `setup`; if it is refused, an "
        "administrator must raise `memlock` in limits.conf, or `LimitMEMLOCK` for slurmd.",
    ),
    (
        r"CUDA out of memory|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY"
        r"|CUBLAS_STATUS_ALLOC_FAILED|OOM when allocating.*GPU"
        r"|RESOURCE_EXHAUSTED: Out of memory while trying to allocate"
        r"|Cuda failure (?:\d+ )?'out of memory'|Failed to CUDA calloc",
        "CUDA out of memory",
        "Lower the batch size, or give the process a card of its own.",
    ),
]
_CAUSES = [
    *_PRECISE_CAUSES,
    (
        _WAITED,
        "waited for another rank",
        "That rank hung, was slow, or skipped the collective: `orch logs` shows where each was.",
    ),
    (
        r"MemoryError|std::bad_alloc|can't allocate memory|Cannot allocate memory"
        r"|OOM when allocating|Out of memory allocating",
        OUT_OF_MEMORY,
        _LESS_MEMORY,
    ),
    (
        r"(?:Error|python[\d.]*): No module named '?([\w.]+)",
        "missing module {}",
        "Activate the right environment in `setup`, or add the package to `install`.",
    ),
    (
        r"(?i)address already in use|EADDRINUSE",
        "port in use",
        "Have the command listen on {port}, which is reserved for it, or see `orch free-ports`.",
    ),
    (
        r"Duplicate GPU detected",
        "two ranks on one card",
        "NCCL needs a card for each rank: set `gpus: 1`, or use PyTorch's gloo backend.",
    ),
    (
        r" python: (?:command )?not found$",
        "missing program python",
        "Activate your environment in `setup`, or write python3.",
    ),
    (
        r" conda: command not found$",
        "missing program conda",
        "Run `conda init` on that host, or source its conda.sh first in `setup`.",
    ),
    (
        r"([^\s:]+): command not found$|\d: (?:exec: )?([^\s:]+): not found$",
        "missing program {}",
        "Put it on PATH in `setup`, or give its full path.",
    ),
    (
        r"(?:can't open file|FileNotFoundError: .* directory:) '([^'/][^']*)'",
        "missing file {}",
        "Check the path. What git ignores is not copied, unless `sync.include` names it.",
    ),
    (
        r"(?:can't open file|FileNotFoundError: .* directory:) '(/[^']*)'",
        "missing file {}",
        "Check the path on that host: only the project is copied there.",
    ),
    (
        r"No space left on device|Disk quota exceeded",
        "disk full",
        "Free some space (`orch clean`), or move `root` or `logdir` to a larger disk.",
    ),
]


class Cause(NamedTuple):
    name: str
    advice: str


def excerpt(output: bytes) -> str:
    """Return the last traceback or crash report in the output, or else its last lines."""
    lines = [line[:_LINE_LENGTH] for line in screen_lines(output) if not re.match(_NOISE, line)]
    crash = max((at for at, line in enumerate(lines) if _CRASH in line), default=len(lines))
    before = _without_launcher(lines[:crash])
    dump = lines[crash:]
    current = next((at for at, line in enumerate(dump) if line.startswith("Current thread")), 1)
    frames, rest = _last_traceback(before)
    if frames and len(rest) <= _STALE_AFTER:
        words = [*_cut(frames, 1, 12), *_cut(rest, 4, 6)]
    else:
        words = before[-_LAST_LINES:]
    if re.search(_VAGUE_ERROR, "\n".join(words)) and not _precise_cause(words):
        clues = [line for line in before if _precise_cause([line])]
        words = [*clues[-1:], *words]
    return re.sub(_RUN_FOLDER, "", "\n".join([*words, *dump[:1], *dump[current:][:_LAST_LINES]]))


def followed_a_peer(report: Report) -> bool:
    """Tell whether the process failed only because a peer did.

    After a traceback only its error counts, since a culprit too may lose its peers as it exits.
    """
    frames, rest = _last_traceback(report.excerpt.splitlines())
    words = rest[:1] if frames else rest
    if report.reason.startswith(TIMED_OUT):
        return False
    return _output_tells_why(report) and any(re.search(_PEER_LOST, line) for line in words)


def ending(report: Report) -> str:
    if report.state is State.LOST:
        return "vanished with no exit record"
    how = f"signal {report.signal}" if report.signal else f"exit code {report.exit_code}"
    if report.signal is None and report.exit_code is None:
        return report.reason
    return f"{report.reason} ({how})" if report.reason else how


def cause(report: Report) -> Optional[Cause]:
    if report.state is State.LOST:
        return Cause("lost", "Its host restarted, or its wrapper was killed: `orch resume {run}`.")
    if report.reason.startswith(STALLED):
        return Cause(STALLED, "`orch stack --saved --run {run}` shows where every process was.")
    if report.reason == OUT_OF_MEMORY:
        return Cause(OUT_OF_MEMORY, _LESS_MEMORY)
    if report.reason.startswith(TIMED_OUT):
        return Cause(TIMED_OUT, "`orch resume {run}` gives it as long again; or raise `timeout`.")
    if report.signal == "SIGKILL" and not report.reason:
        return Cause("killed from outside", "If memory ran out, `dmesg` on the host says so.")
    if report.exit_code == _CANNOT_EXECUTE and report.excerpt.endswith("Permission denied"):
        return Cause("not executable", "Put its interpreter before it, or `chmod +x` it.")
    lines = report.excerpt.splitlines() if _output_tells_why(report) else []
    lines = [line for line in lines if not re.search(r"Warning: |^WARNING", line)]
    if precise := _precise_cause(lines[_start_of_last_error(lines) :]):
        return precise
    for line in reversed(lines):
        for pattern, name, advice in _CAUSES:
            if match := re.search(pattern, line):
                return Cause(name.format(*filter(None, match.groups())), advice)
    if not report.started and report.pid:
        return Cause("setup failed", "Mend `setup`, then deploy again.")
    return None


def _precise_cause(lines: List[str]) -> Optional[Cause]:
    text = "\n".join(lines)
    found = (
        Cause(name, advice) for words, name, advice in _PRECISE_CAUSES if re.search(words, text)
    )
    return next(found, None)


def _start_of_last_error(lines: List[str]) -> int:
    """Return where the lines begin that belong to the last error, with its innermost frame."""
    frames, rest = _last_traceback(lines)
    if re.search(_VAGUE_ERROR, "\n".join(rest)):
        return 0
    return max(0, len(lines) - len(rest) - 2) if frames else max(0, len(lines) - 1)


def _without_launcher(lines: List[str]) -> List[str]:
    """Cut off a launcher's tracebacks, and those of the ranks that only lost their peer."""
    errors = [at for at, line in enumerate(lines) if re.match(_LAUNCHER_ERROR, line)]
    frames, _ = _last_traceback(lines[: errors[-1]] if errors else [])
    if not any(re.search(_LAUNCHER_FRAME, frame) for frame in frames):
        return lines
    children = _without_launcher(lines[: errors[-1] - len(frames)])
    earlier = children
    while True:
        frames, rest = _last_traceback(earlier)
        if not frames:
            return children or lines
        if not (rest and re.search(_PEER_LOST, rest[0])):
            return earlier
        earlier = earlier[: -len(frames) - len(rest)]


def error_line(report: Report) -> str:
    """Return the line of a failure's output that best tells why it failed, if any does."""
    if report.reason or not _output_tells_why(report):
        return ""
    frames, rest = _last_traceback(report.excerpt.splitlines())
    lines = rest[:1] if frames else rest[-1:]
    return lines[0].strip() if lines else ""


def _output_tells_why(report: Report) -> bool:
    """Other signals come unannounced, so the last lines say nothing about them."""
    return report.signal in (None, "SIGABRT", "SIGPIPE")


def _last_traceback(lines: List[str]) -> Tuple[List[str], List[str]]:
    """Return the last traceback's heading and frames, and the lines from its error onward."""
    start = max((at for at, line in enumerate(lines) if TRACEBACK in line), default=None)
    if start is None:
        return [], lines
    after = (at for at in range(start + 1, len(lines)) if not re.match(_FRAME, lines[at]))
    error = next(after, len(lines))
    return lines[start:error], lines[error:]


def _cut(lines: List[str], first: int, last: int) -> List[str]:
    return lines if len(lines) <= first + last + 1 else [*lines[:first], "  ...", *lines[-last:]]
