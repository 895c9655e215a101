"""Where the checkout and the interpreters that tests use are."""

import functools
import glob
import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
VENV = Path(sys.prefix)
VENV_ALL = CHECKOUT / ".venv-all"


@functools.cache
def find_python38():
    """A Python 3.8 from PATH, pyenv or `make test-all`, or None."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    # After `su`, PYENV_ROOT may be out of reach. Path.glob would raise an error there.
    versions = [pyenv / name for name in glob.glob("versions/3.8*/bin", root_dir=pyenv)]
    folders = [*os.get_exec_path(), *versions, CHECKOUT / ".venv-py38/bin"]
    for folder in folders:
        candidate = Path(folder) / "python3.8"
        if os.access(candidate, os.X_OK):
            # A pyenv shim exists even when it refuses to run, and needs the user's HOME.
            command = [candidate, "-ISc", "import sys; print(sys.executable)"]
            answer = subprocess.run(command, capture_output=True, text=True)
            if answer.returncode == 0:
                return Path(answer.stdout.strip())
    return None


def installations():
    """The folders that must be readable to run any of these interpreters."""
    folders = {VENV, Path(sys.base_prefix), CHECKOUT / "orchestrator"}  # an editable install
    for venv in (VENV, VENV_ALL):
        if (venv / "pyvenv.cfg").exists():
            lines = (venv / "pyvenv.cfg").read_text().splitlines()
            settings = dict(line.partition(" = ")[::2] for line in lines)
            folders |= {
                venv,
                Path(settings["home"]).parent,
                (venv / "bin/python").resolve().parents[1],
            }
    if python38 := find_python38():
        folders.add(python38.resolve().parents[1])
    return sorted(folders)
