"""Find the tmux window of a process, opening it again if it was closed."""

import shlex
from typing import List

from orchestrator.agent.session import Session, read_only_unless
from orchestrator.agent.state.run_files import supervisor_info
from orchestrator.agent.system import control_socket, programs, tmux
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders
from orchestrator.core.wire import messages

# tmux refuses a terminal that the host has no description of, as with many new ones.
_ON_ANY_TERMINAL = 'tput cols >/dev/null 2>&1 || export TERM=xterm-256color; unset TMUX; exec "$@"'
# When the window that is shown closes, tmux moves on to another. A second Ctrl-C would end that
# process too, so we leave instead.
_NOTE_SHOWN = "set-option -gF @shown '#{window_id}'"
_SHOWN_HAS_CLOSED = "#{?#{m:*<#{@shown}>*,#{W:<#{window_id}>}},,#{W:1}}"


@read_only_unless("may_act")
def command(session: Session, run: str, process: str, may_act: bool) -> List[str]:
    """Return the command that attaches. Without `may_act`, tmux is left exactly as it is."""
    folders = session.folders(run)
    if not control_socket.connect_all(folders, process):
        raise OrchestratorError(
            f"{process} is not running", f"See `orch logs {process} --run {run}`."
        )
    argv = _attach_command(folders, process)
    if not argv and not may_act:
        hint = "Without --dry, `attach` opens it again."
        raise OrchestratorError(f"the window of {process} is closed", hint)
    if not argv:
        control_socket.ask(folders, messages.Show(process), 20)
        argv = _attach_command(folders, process)
    if not argv:
        raise OrchestratorError(
            f"{process} has no window", f"Use `orch logs -f {process} --run {run}`."
        )
    if may_act:
        _leave_with_the_window(supervisor_info(folders).tmux)
    return argv


def _attach_command(folders: Folders, process: str) -> List[str]:
    folder = supervisor_info(folders).tmux
    for title, window in tmux.windows(folder).items():
        if title.partition(" ")[0] == process:
            attach = [*tmux.command(folder), "attach-session", "-t", window]
            return ["sh", "-c", _ON_ANY_TERMINAL, "sh", *attach]
    return []


def _leave_with_the_window(folder: str) -> None:
    """This is a separate call, so that a tmux too old for the hook can still attach."""
    hook = f"if-shell -F '{_SHOWN_HAS_CLOSED}' 'detach-client -s :' ; {_NOTE_SHOWN}"
    words = [*shlex.split(_NOTE_SHOWN), ";", "set-hook", "-g", "session-window-changed", hook]
    programs.run([*tmux.command(folder), *words], 10)
