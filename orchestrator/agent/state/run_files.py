"""Read the files in a run's folder that tell of its supervisor and its processes."""

from dataclasses import dataclass
from typing import Callable, List

from orchestrator.agent.system import store
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.names import qualified


@dataclass(frozen=True)
class SupervisorInfo:
    """A supervisor records this about itself."""

    pid: int = 0
    birth: str = ""
    link_port: int = 0
    tmux: str = ""  # This is the folder of the tmux server's socket.


def supervisor_info(folders: Folders) -> SupervisorInfo:
    return store.load(SupervisorInfo, folders.supervisor) or SupervisorInfo()


def process_names(folder: str, wants_trial: Callable[[int], bool] = lambda _: True) -> List[str]:
    names = []
    for name in store.listing(folder):
        if not (name[0] == "t" and name[1:].isdecimal()):
            names.append(name)
        elif wants_trial(int(name[1:])):
            names += [qualified(int(name[1:]), each) for each in store.listing(f"{folder}/{name}")]
    return [name for name in names if "slots.json" not in name]


def mirror_cut_mark(folders: Folders) -> str:
    """Return the path of the file that says that the mirror of event files is incomplete."""
    return f"{folders.mirror}.cut"
