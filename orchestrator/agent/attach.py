"""Find the tmux window of a process, opening it again if it was closed."""

import shlex
from typing import List

from orchestrator.agent import doors, tmux, tools
from orchestrator.agent.records import post_of
from orchestrator.agent.session import Session
from orchestrator.core import messages
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.folders import Folders

# tmux refuses a terminal that the host has no description of, as with many new ones.
_ON_ANY_TERMINAL = 'tput cols >/dev/null 2>&1 || export TERM=xterm-256color; unset TMUX; exec "$@"'
# When the window that is shown closes, tmux moves on to another. A second Ctrl-C would end that
# process too, so we leave instead.
_NOTE_SHOWN = "set-option -gF @shown '#{window_id}'"
_SHOWN_HAS_CLOSED = "#{?#{m:*<#{@shown}>*,#{W:<#{window_id}>}},,#{W:1}}"


def command(session: Session, run: str, process: str, may_act: bool) -> List[str]:
    """Unless it `may_act`, tmux is left exactly as it is."""
    folders = session.folders(run)
    if not doors.knock(folders, process):
        raise OrchestratorError(
            f"{process} is not running", f"See `inv logs {process} --run {run}`."
        )
    argv = _attach(folders, process)
    if not argv and not may_act:
        hint = "Without --dry, `attach` opens it again."
        raise OrchestratorError(f"the window of {process} is closed", hint)
    if not argv:
        doors.ask(folders, messages.Show(process), 20)
        argv = _attach(folders, process)
    if not argv:
        raise OrchestratorError(
            f"{process} has no window", f"Use `inv logs -f {process} --run {run}`."
        )
    if may_act:
        _leave_with_the_window(post_of(folders).tmux)
    return argv


def _attach(folders: Folders, process: str) -> List[str]:
    folder = post_of(folders).tmux
    for title, window in tmux.windows(folder).items():
        if title.partition(" ")[0] == process:
            attach = [*tmux.command(folder), "attach-session", "-t", window]
            return ["sh", "-c", _ON_ANY_TERMINAL, "sh", *attach]
    return []


def _leave_with_the_window(folder: str) -> None:
    """Apart from the attach itself, which an older tmux should do without this."""
    hook = f"if-shell -F '{_SHOWN_HAS_CLOSED}' 'detach-client -s :' ; {_NOTE_SHOWN}"
    words = [*shlex.split(_NOTE_SHOWN), ";", "set-hook", "-g", "session-window-changed", hook]
    tools.run([*tmux.command(folder), *words], 10)
