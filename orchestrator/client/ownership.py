"""Tell which desk and folder a run was deployed from, since people may share an account."""

import getpass
import os
import socket
import uuid
from contextlib import suppress
from pathlib import Path

import platformdirs

from orchestrator.agent.system import store
from orchestrator.client.desk import Desk
from orchestrator.client.run_index import Entry
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.deployer import Deployer


def deployer(desk: Desk) -> Deployer:
    """Return what a run that is deployed now records of this desk and folder."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = str(os.getuid())
    return Deployer(user, socket.gethostname(), str(desk.project), _desk_id() or _new_desk_id())


def is_own(desk: Desk, entry: Entry) -> bool:
    """Tell whether the run was deployed from this desk and this folder."""
    if entry.made_here:
        return entry.project == desk.project_key
    return is_here(desk, entry.deployer)


def is_here(desk: Desk, recorded: Deployer) -> bool:
    """Tell whether a host's record names this desk and this folder."""
    return recorded.is_same(Deployer(folder=str(desk.project), desk=_desk_id()))


def is_of_this_desk(entry: Entry) -> bool:
    """Tell whether the run was deployed from this desk, from whichever folder."""
    return entry.made_here or (bool(entry.deployer.desk) and entry.deployer.desk == _desk_id())


def deployed_by(entry: Entry) -> str:
    """Return the words that follow "deployed by"."""
    if entry.made_here and not entry.deployer.desk:
        return f"this desk, in the project {entry.project}"
    return str(entry.deployer)


def describe_run(entry: Entry) -> str:
    return f"{entry.run}, deployed by {deployed_by(entry)}"


def _desk_id() -> str:
    """Return this desk's id, or "" if it has never deployed."""
    try:
        return _id_file().read_text(errors="replace").strip()
    except OSError:
        return ""


def _new_desk_id() -> str:
    path = _id_file()
    new_id = uuid.uuid4().hex
    draft = f"{path}.{new_id}"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        store.write(draft, f"{new_id}\n".encode(), durable=True)
        with suppress(FileExistsError):  # If two first deploys race, one id wins.
            os.link(draft, path)
        os.unlink(draft)
    except OSError as error:
        message = f"this desk's id cannot be kept in {path}: {error.strerror}"
        raise OrchestratorError(message, "Set XDG_DATA_HOME to a folder you can write.") from error
    if not _desk_id():
        raise OrchestratorError(f"{path} holds no id", "Delete it, and this desk gets a new one.")
    return _desk_id()


def _id_file() -> Path:
    """Return the id's file. It lies apart from the index, which the user may delete."""
    return platformdirs.user_data_path("orchestrator") / "desk-id"
