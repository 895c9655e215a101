"""Run TensorBoard on the desk. It and its folder end with this process, however that ends."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from orchestrator.agent.tensorboard.flags import flag_file_text, server_flags
from orchestrator.core.errors import OrchestratorError

# This script kills TensorBoard and removes its folder when its stdin closes. That is a pipe from
# us, which the kernel closes even if we are killed.
_WATCHDOG = """\
folder=$1; shift; exec 3<&0
"$@" </dev/null 3<&- & server=$!
{ read -r _ <&3; kill -9 $server; } 2>/dev/null & watcher=$!
wait $server; kill $watcher 2>/dev/null; cd /; rm -rf -- "$folder"
"""


def program() -> list[str] | None:
    """Return the command that starts TensorBoard here, or None if it is not installed."""
    if find_spec("tensorboard"):
        return [sys.executable, "-m", "tensorboard.main"]
    found = shutil.which("tensorboard")
    return [os.path.abspath(found)] if found else None


class DeskTensorBoard:
    def __init__(self, port: int, secret: str, reason: str) -> None:
        """`reason` says why the head's TensorBoard will not do."""
        argv = program()
        if argv is None:
            raise OrchestratorError(
                f"{reason}, and this machine has no TensorBoard to serve instead",
                "Install it here: pip install tensorboard",
            )
        folder = Path(tempfile.mkdtemp(prefix="orchestrator-tensorboard-"))
        self.logdir = folder / "events"
        self.logdir.mkdir()
        (folder / "flags").write_text(flag_file_text(secret))
        flags = server_flags("flags", "events", port, reload_seconds=1)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "sh", str(folder), *argv, *flags],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            cwd=folder,
            # TensorBoard leaves a note with the secret path in TMPDIR, so that must be private.
            env={**os.environ, "TMPDIR": str(folder)},
            start_new_session=True,
        )

    def check(self) -> None:
        """Raise, with its last output, if TensorBoard has ended."""
        if self._watchdog.poll() is not None:
            self._output.seek(0)
            last_output = self._output.read()[-1000:].decode(errors="replace").strip()
            hint = "Try again, or mend it: pip install --upgrade tensorboard"
            raise OrchestratorError(f"TensorBoard ended on this machine\n{last_output}", hint)

    def close(self) -> None:
        self._watchdog.communicate()
        self._output.close()
