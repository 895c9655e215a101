"""A TensorBoard on the desk. It and its folder end with this process, however that ends."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from orchestrator.core.errors import OrchestratorError

# Its stdin is a pipe from us, which the kernel closes even if we are killed.
_KEEPER = """\
folder=$1; shift; exec 3<&0
"$@" </dev/null 3<&- & board=$!
{ read -r _ <&3; kill -9 $board; } 2>/dev/null & watcher=$!
wait $board; kill $watcher 2>/dev/null; cd /; rm -rf -- "$folder"
"""


def program() -> list[str] | None:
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
                f"{reason}, and this machine has no TensorBoard to serve the curves with",
                "Install it here: pip install tensorboard",
            )
        folder = Path(tempfile.mkdtemp(prefix="orchestrator-tensorboard-"))
        self.logdir = folder / "events"
        self.logdir.mkdir()
        # `ps` would show the secret as a flag, and so would TensorBoard's note in a public TMPDIR.
        (folder / "flags").write_text(f"--path_prefix=/{secret}\n")
        flags = [
            *("--flagfile=flags", "--logdir=events", "--host=127.0.0.1", f"--port={port}"),
            "--load_fast=false",  # the fast loader opens a second port, which has no secret path
            *("--reload_multifile=true", "--reload_interval=1"),
        ]
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, "sh", str(folder), *argv, *flags],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder)},
            start_new_session=True,
        )

    def check(self) -> None:
        if self._keeper.poll() is not None:
            self._output.seek(0)
            said = self._output.read()[-1000:].decode(errors="replace").strip()
            hint = "Try again, or mend it: pip install --upgrade tensorboard"
            raise OrchestratorError(f"TensorBoard ended on this machine\n{said}", hint)

    def close(self) -> None:
        self._keeper.communicate()
        self._output.close()
